"""Sums of table rows. torch's CPU embeddings spend most of their time per row, which is slow for rows this narrow."""

import numpy as np

from .jit import kernel
from .simd import LANES, load_first, splat, store_first


@kernel
def gather(rows: np.ndarray, width: int, table: np.ndarray, sums: np.ndarray) -> None:
    """`sums[i] = Σ_c table[rows[i, c]]`. Both are flat, with rows of `width`."""
    for i in range(rows.shape[0]):
        for at in range(0, width, LANES):
            total = splat(table, 0.0)
            for column in range(rows.shape[1]):
                total = total + load_first(table, rows[i, column] * width + at, width - at)
            store_first(sums, i * width + at, width - at, total)


@kernel
def scatter(rows: np.ndarray, width: int, sums: np.ndarray, table: np.ndarray) -> None:
    """The transpose of :func:`gather`, added into `table`."""
    for i in range(rows.shape[0]):
        for at in range(0, width, LANES):
            value = load_first(sums, i * width + at, width - at)
            for column in range(rows.shape[1]):
                cell = rows[i, column] * width + at
                store_first(table, cell, width - at, load_first(table, cell, width - at) + value)
