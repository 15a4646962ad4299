"""Attention within each graph, block by block with a running softmax, so that no n×n weights are ever stored.

All arrays are flat. Their shapes: `qkv` [N, 3, width, heads], `out` [N, width, heads], `bias` [P, heads] or empty, and
`stats` [N, 2, heads], holding each row's largest logit and the reciprocal of its sum, from which backward recomputes
the weights. `seed` and `threshold` are the dropout's, as :func:`simd.drop` takes them.
"""

import numpy as np
from numba import prange

from .jit import kernel, threaded_kernel
from .simd import (
    LANES,
    TILE_ROWS,
    drop,
    exp,
    load,
    load_first,
    maximum,
    reciprocal_or_zero,
    splat,
    store,
    store_first,
    tile_product,
)

Array = np.ndarray
Matrix = tuple[int, int, int]  # start, row stride and column stride in the scratch memory

# A block of logits is QUERIES × KEYS vectors. Both are multiples of TILE_ROWS.
QUERIES = 32
KEYS = 48

_tile_of_1, _tile_of_2, _tile_of_3 = (tile_product(columns) for columns in (1, 2, 3))


@kernel
def _matmul(memory: Array, out: Matrix, left: Matrix, right: Matrix, shape: Matrix, accumulate: bool) -> None:
    """`out (+)= left @ right`, for `shape` (rows, depth, columns). Rows are rounded up to whole tiles."""
    rows, depth, columns = shape
    column = 0
    while column < columns:
        remaining = columns - column
        step = 2 if remaining == 4 else min(remaining, 3)  # a tile of one column leaves the multipliers half idle
        right_tile = (right[0] + column * right[2], right[1], right[2])
        for row in range(0, rows, TILE_ROWS):
            out_tile = (out[0] + row * out[1] + column * LANES, out[1], LANES)
            left_tile = (left[0] + row * left[1], left[1], left[2])
            if step == 3:
                _tile_of_3(memory, out_tile, left_tile, right_tile, depth, accumulate)
            elif step == 2:
                _tile_of_2(memory, out_tile, left_tile, right_tile, depth, accumulate)
            else:
                _tile_of_1(memory, out_tile, left_tile, right_tile, depth, accumulate)
        column += step


@kernel
def _matrix_after(previous: Matrix, previous_rows: int, columns: int) -> Matrix:
    return previous[0] + previous_rows * previous[1], columns * LANES, LANES


@kernel
def _transposed(matrix: Matrix) -> Matrix:
    return matrix[0], matrix[2], matrix[1]


@kernel
def _from_row(matrix: Matrix, row: int) -> Matrix:
    return matrix[0] + row * matrix[1], matrix[1], matrix[2]


@kernel
def _read(memory: Array, matrix: Matrix, array: Array, view: Matrix, rows: int, lanes: int, scale: float) -> None:
    """Copies `rows` rows of `view`, a matrix in `array`, into the scratch memory."""
    factor = splat(memory, scale)
    for row in range(rows):
        for column in range(matrix[1] // LANES):
            value = load_first(array, view[0] + row * view[1] + column * view[2], lanes)
            store(memory, matrix[0] + row * matrix[1] + column * LANES, value * factor)


@kernel
def _write(memory: Array, matrix: Matrix, array: Array, view: Matrix, rows: int, lanes: int, scale: float) -> None:
    """The reverse of :func:`_read`."""
    factor = splat(memory, scale)
    for row in range(rows):
        for column in range(matrix[1] // LANES):
            value = load(memory, matrix[0] + row * matrix[1] + column * LANES)
            store_first(array, view[0] + row * view[1] + column * view[2], lanes, value * factor)


@kernel
def _padded_size(ptr: Array) -> int:
    largest = 0
    for graph in range(len(ptr) - 1):
        largest = max(largest, ptr[graph + 1] - ptr[graph])
    return largest + TILE_ROWS


@kernel
def forward(
    part: int,
    bounds: Array,
    ptr: Array,
    pair_ptr: Array,
    heads: int,
    width: int,
    seed: int,
    threshold: int,
    qkv: Array,
    bias: Array,
    out: Array,
    stats: Array,
) -> None:
    channels, size, has_bias, scale = heads * width, _padded_size(ptr), len(bias) > 0, width**-0.5
    keys = (np.intp(0), width * LANES, np.intp(LANES))
    values = _matrix_after(keys, size, width)
    queries = _matrix_after(values, size, width)
    sums = _matrix_after(queries, QUERIES, width)
    logits = _matrix_after(sums, QUERIES, KEYS)
    running = _matrix_after(logits, QUERIES, 2)  # the largest logit so far, and the sum of weights
    memory = np.zeros(_from_row(running, QUERIES)[0], qkv.dtype)
    zero, lowest = splat(memory, 0.0), splat(memory, np.finfo(qkv.dtype).min)
    rescale = splat(memory, 1 / (1 - threshold / 2.0**31))

    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        start, stop = max(bounds[part] - first, 0), min(bounds[part + 1] - first, n)
        if start >= stop:
            continue
        for head in range(0, heads, LANES):
            lanes, at = heads - head, first * 3 * channels + head
            _read(memory, keys, qkv, (at + channels, 3 * channels, heads), n, lanes, 1.0)
            _read(memory, values, qkv, (at + 2 * channels, 3 * channels, heads), n, lanes, 1.0)
            for i0 in range(start, stop, QUERIES):
                rows = min(QUERIES, stop - i0)
                _read(memory, queries, qkv, _from_row((at, 3 * channels, heads), i0), rows, lanes, scale)
                for j0 in range(0, n, KEYS):
                    columns = min(KEYS, n - j0)
                    _matmul(memory, logits, queries, _transposed(_from_row(keys, j0)), (rows, width, columns), False)
                    for i in range(rows):
                        row, state = _from_row(logits, i)[0], _from_row(running, i)[0]
                        pair = (pair_ptr[graph] + (i0 + i) * n + j0) * heads + head
                        previous = load(memory, state) if j0 else lowest
                        top, total = previous, zero
                        for j in range(columns):
                            logit = load(memory, row + j * LANES)
                            if has_bias:
                                logit = logit + load_first(bias, pair + j * heads, lanes)
                                store(memory, row + j * LANES, logit)
                            top = maximum(logit, top)
                        for j in range(columns):
                            weight = exp(load(memory, row + j * LANES) - top)
                            total = total + weight
                            if threshold:
                                weight = drop(weight, pair + j * heads, seed, threshold)
                            store(memory, row + j * LANES, weight)
                        if j0:
                            shrink = exp(previous - top)
                            total = total + shrink * load(memory, state + LANES)
                            for cell in range(_from_row(sums, i)[0], _from_row(sums, i + 1)[0], LANES):
                                store(memory, cell, shrink * load(memory, cell))
                        store(memory, state, top)
                        store(memory, state + LANES, total)
                    _matmul(memory, sums, logits, _from_row(values, j0), (rows, columns, width), j0 > 0)
                for i in range(rows):
                    node, state = first + i0 + i, _from_row(running, i)[0]
                    inverse = reciprocal_or_zero(load(memory, state + LANES))  # a fully masked row gives zeros
                    store_first(stats, node * 2 * heads + head, lanes, load(memory, state))
                    store_first(stats, (node * 2 + 1) * heads + head, lanes, inverse)
                    for column in range(width):
                        value = load(memory, _from_row(sums, i)[0] + column * LANES) * (inverse * rescale)
                        store_first(out, node * channels + column * heads + head, lanes, value)


@kernel
def backward(
    part: int,
    bounds: Array,
    ptr: Array,
    pair_ptr: Array,
    heads: int,
    width: int,
    seed: int,
    threshold: int,
    qkv: Array,
    bias: Array,
    out: Array,
    stats: Array,
    grad_out: Array,
    grad_qkv: Array,
    grad_bias: Array,
    spill: Array,
) -> None:
    """`grad_bias` may be empty. A part that starts inside a graph shares that graph's keys and values with the part
    before, so it leaves their gradients in `spill[part - 1]`, [n, 2, width, heads], for the caller to add."""
    channels, size, has_bias, scale = heads * width, _padded_size(ptr), len(bias) > 0, width**-0.5
    wants_bias = len(grad_bias) > 0
    keys = (np.intp(0), width * LANES, np.intp(LANES))
    values = _matrix_after(keys, size, width)
    grad_keys = _matrix_after(values, size, width)
    grad_values = _matrix_after(grad_keys, size, width)
    queries = _matrix_after(grad_values, size, width)
    grad_queries = _matrix_after(queries, QUERIES, width)
    grad_sums = _matrix_after(grad_queries, QUERIES, width)
    weights = _matrix_after(grad_sums, QUERIES, KEYS)
    grad_logits = _matrix_after(weights, QUERIES, KEYS)
    means = _matrix_after(grad_logits, QUERIES, 1)  # each row's weighted mean of the weights' gradients
    memory = np.zeros(_from_row(means, QUERIES)[0], qkv.dtype)
    rescale = 1 / (1 - threshold / 2.0**31)

    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        start, stop = max(bounds[part] - first, 0), min(bounds[part + 1] - first, n)
        if start >= stop:
            continue
        for head in range(0, heads, LANES):
            lanes, at = heads - head, first * 3 * channels + head
            key_view, value_view = (at + channels, 3 * channels, heads), (at + 2 * channels, 3 * channels, heads)
            _read(memory, keys, qkv, key_view, n, lanes, 1.0)
            _read(memory, values, qkv, value_view, n, lanes, 1.0)
            for i0 in range(start, stop, QUERIES):
                rows = min(QUERIES, stop - i0)
                query_view = _from_row((at, 3 * channels, heads), i0)
                out_view = _from_row((head, channels, heads), first + i0)
                _read(memory, queries, qkv, query_view, rows, lanes, scale)
                _read(memory, grad_sums, grad_out, out_view, rows, lanes, rescale)
                for i in range(rows):
                    mean, row = splat(memory, 0.0), _from_row(out_view, i)[0]
                    for cell in range(row, row + channels, heads):
                        mean = mean + load_first(out, cell, lanes) * load_first(grad_out, cell, lanes)
                    store(memory, _from_row(means, i)[0], mean)
                for j0 in range(0, n, KEYS):
                    columns = min(KEYS, n - j0)
                    shape = (rows, width, columns)
                    _matmul(memory, weights, queries, _transposed(_from_row(keys, j0)), shape, False)
                    _matmul(memory, grad_logits, grad_sums, _transposed(_from_row(values, j0)), shape, False)
                    for i in range(rows):
                        row, grad_row = _from_row(weights, i)[0], _from_row(grad_logits, i)[0]
                        pair = (pair_ptr[graph] + (i0 + i) * n + j0) * heads + head
                        state = (first + i0 + i) * 2 * heads + head
                        top, inverse = load_first(stats, state, lanes), load_first(stats, state + heads, lanes)
                        mean = load(memory, _from_row(means, i)[0])
                        for j in range(columns):
                            logit = load(memory, row + j * LANES)
                            if has_bias:
                                logit = logit + load_first(bias, pair + j * heads, lanes)
                            weight = exp(logit - top) * inverse
                            kept = drop(weight, pair + j * heads, seed, threshold) if threshold else weight
                            grad = kept * load(memory, grad_row + j * LANES) - weight * mean
                            store(memory, row + j * LANES, kept)
                            store(memory, grad_row + j * LANES, grad)
                            if wants_bias:
                                store_first(grad_bias, pair + j * heads, lanes, grad)
                    _matmul(memory, grad_queries, grad_logits, _from_row(keys, j0), (rows, columns, width), j0 > 0)
                    shape = (columns, rows, width)
                    _matmul(memory, _from_row(grad_keys, j0), _transposed(grad_logits), queries, shape, i0 > start)
                    _matmul(memory, _from_row(grad_values, j0), _transposed(weights), grad_sums, shape, i0 > start)
                _write(memory, grad_queries, grad_qkv, query_view, rows, lanes, scale)
            if start == 0:
                _write(memory, grad_keys, grad_qkv, key_view, n, lanes, 1.0)
                _write(memory, grad_values, grad_qkv, value_view, n, lanes, 1.0)
            else:
                _write(memory, grad_keys, spill[part - 1], (head, 2 * channels, heads), n, lanes, 1.0)
                _write(memory, grad_values, spill[part - 1], (head + channels, 2 * channels, heads), n, lanes, 1.0)


@threaded_kernel
def forward_threaded(bounds: Array, args: tuple) -> None:
    for part in prange(len(bounds) - 1):
        forward(np.int64(part), bounds, *args)


@threaded_kernel
def backward_threaded(bounds: Array, args: tuple) -> None:
    for part in prange(len(bounds) - 1):
        backward(np.int64(part), bounds, *args)
