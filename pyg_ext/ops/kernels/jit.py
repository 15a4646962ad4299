"""Compiling kernels, and running them on torch's threads."""

import os
import threading
from collections.abc import Callable
from typing import Any

import numba
import numpy as np
import torch

# Below this many pairs, waking one more thread costs more than it saves.
_MIN_PAIRS_PER_THREAD = 2048
# Per-node work (packing, queues), in units of one pair's work.
_NODE_COST = 8

# Numba's fallback pool aborts the process if two Python threads enter it at once.
_pool_lock = threading.Lock()
_pool_owner: int | None = None


def _compile(function: Callable[..., Any], **options: Any) -> Any:
    options.update(nogil=True, error_model="numpy")
    try:
        return numba.njit(cache=True, **options)(function)
    except RuntimeError:  # no writable cache folder: compile in every process
        return numba.njit(**options)(function)


def kernel(function: Callable[..., Any]) -> Any:
    """Compiles a serial kernel, which is safe in forked loader workers."""
    return _compile(function)


def threaded_kernel(function: Callable[..., Any]) -> Any:
    """Compiles a `prange` over the parts of a serial kernel, for :func:`launch`."""
    return _compile(function, parallel=True)


@kernel
def _balance(ptr: np.ndarray, threads: int) -> np.ndarray:
    sizes = ptr[1:] - ptr[:-1]
    total = 0
    for size in sizes:
        total += size * (size + _NODE_COST)
    parts = max(1, min(threads, total // _MIN_PAIRS_PER_THREAD))
    bounds = np.full(parts + 1, ptr[-1])
    part, done = 0, 0
    for graph, size in enumerate(sizes):
        cost = size * (size + _NODE_COST)
        while part < parts and total * part // parts < done + cost:
            bounds[part] = ptr[graph] + (total * part // parts - done) // (size + _NODE_COST)
            part += 1
        done += cost
    return bounds


def split_rows(ptr: np.ndarray) -> np.ndarray:
    """Cuts the nodes into one run per thread, of about equal work. A cut may fall inside a graph."""
    threads = min(torch.get_num_threads(), numba.config.NUMBA_NUM_THREADS)
    if _pool_owner not in (None, os.getpid()):  # OpenMP's pool does not survive a fork
        threads = 1
    return _balance(ptr, threads)


def launch(serial: Any, threaded: Any, bounds: np.ndarray, *args: Any) -> None:
    """Runs `serial(part, bounds, *args)` for each run of `bounds`, through `threaded` if there are several."""
    global _pool_owner
    if len(bounds) == 2:
        serial(0, bounds, *args)
        return
    with _pool_lock:
        _pool_owner = os.getpid()
        torch_threads = torch.get_num_threads()
        numba_threads = numba.get_num_threads()
        numba.set_num_threads(min(torch_threads, numba.config.NUMBA_NUM_THREADS))
        try:
            threaded(bounds, args)
        finally:
            numba.set_num_threads(numba_threads)
            # Numba shares OpenMP with torch, and starting its pool overwrites the count.
            if torch.get_num_threads() != torch_threads:
                torch.set_num_threads(torch_threads)


def flat(tensor: torch.Tensor) -> np.ndarray:
    """A one-dimensional array of `tensor`'s values, sharing its memory if it is contiguous."""
    return tensor.detach().contiguous().numpy().reshape(-1)
