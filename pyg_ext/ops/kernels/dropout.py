"""Dropout from a hash, which is many times faster than drawing from torch's CPU generator."""

import numpy as np

from .jit import kernel
from .simd import LANES, drop, load_first, splat, store_first


@kernel
def dropout(values: np.ndarray, seed: int, threshold: int, out: np.ndarray) -> None:
    rescale = splat(values, 1 / (1 - threshold / 2.0**31))
    for at in range(0, len(values), LANES):
        lanes = len(values) - at
        store_first(out, at, lanes, drop(load_first(values, at, lanes) * rescale, at, seed, threshold))
