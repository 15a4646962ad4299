"""Choosing between the fused Numba kernels and plain PyTorch."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from .._checks import check_choice

_backend = "auto"


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Forces a back end, for the whole process, within a `with` block.

    Args:
        name: `"fused"` (Numba; float32 and float64 on CPU), `"portable"` (PyTorch; any device and dtype), or `"auto"`,
            which takes the fused one wherever it applies.
    """
    global _backend
    check_choice("name", name, ("auto", "fused", "portable"))
    previous, _backend = _backend, name
    try:
        yield
    finally:
        _backend = previous


def is_fused(tensor: Tensor) -> bool:
    """Whether an operation on `tensor` takes the fused kernel."""
    supported = tensor.device.type == "cpu" and tensor.dtype in (torch.float32, torch.float64)
    if _backend == "fused" and not supported:
        raise ValueError(f"The fused back end needs float32 or float64 on CPU, not {tensor.dtype} on {tensor.device}")
    return supported and _backend != "portable"
