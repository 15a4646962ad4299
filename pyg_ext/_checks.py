"""Argument checks shared across the package."""

import math
from collections.abc import Sequence
from numbers import Integral, Real

import torch
from torch import Tensor


def check_choice(name: str, value: object, choices: Sequence[object]) -> None:
    if value not in choices:
        raise ValueError(f"'{name}' must be one of {', '.join(map(repr, choices))}, not {value!r}")


def check_count(name: str, value: object, minimum: int = 1) -> None:
    if not isinstance(value, Integral) or int(value) < minimum:
        raise ValueError(f"'{name}' must be an integer of at least {minimum}, not {value!r}")


def checked_number(name: str, value: float, zero_allowed: bool = False) -> float:
    if not isinstance(value, Real) or not 0 <= value < math.inf or (value == 0 and not zero_allowed):
        raise ValueError(f"'{name}' must be a finite number {'from' if zero_allowed else 'above'} 0, not {value!r}")
    return float(value)


def check_dropout(name: str, value: float) -> None:
    if not 0 <= value < 1:
        raise ValueError(f"'{name}' must be at least 0 and below 1, not {value!r}")


def check_heads(channels: int, heads: int) -> None:
    check_count("channels", channels)
    check_count("heads", heads)
    if channels % heads:
        raise ValueError(f"The width ({channels}) must be a multiple of 'heads' ({heads})")


def is_integer(tensor: Tensor) -> bool:
    return not (tensor.is_floating_point() or tensor.is_complex() or tensor.dtype == torch.bool)


def describe(value: object) -> str:
    """What an error message says about an argument of the wrong kind."""
    if isinstance(value, Tensor):
        return f"{value.dtype} of shape {list(value.shape)}"
    return "None" if value is None else type(value).__name__
