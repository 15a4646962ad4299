"""Means of per-edge terms along shortest paths, and their transposes, which are their gradients.

`terms` is a flat [E, max_hops, heads] and `pairs` a flat [P, heads]. Forward reads `terms[0]` and writes `pairs`. With
`transpose`, each part reads `pairs` and adds into its own `terms[part]`.
"""

import math

import numpy as np
from numba import prange

from .jit import kernel, threaded_kernel
from .search import NO_EDGE, UNREACHABLE
from .simd import LANES, load, load_first, splat, store, store_first

Array = np.ndarray


@kernel
def _trace(
    source: int, n: int, starts: Array, targets: Array, distance: Array, log_count: Array, queue: Array, steps: Array
) -> int:
    """Lists in `steps` the (node, edge) of each edge on a shortest path from `source`, nearest first, and returns their
    number. Paths are counted in logarithms, because the counts grow exponentially on grids."""
    for node in range(n):
        distance[node] = UNREACHABLE
    distance[source], log_count[source], queue[0] = 0, 0.0, source
    head, tail, found = 0, 1, 0
    while head < tail:
        node = queue[head]
        head += 1
        for edge in range(np.uint64(starts[node]), np.uint64(starts[node + np.uint64(1)])):
            target = np.uint64(targets[edge])
            if distance[target] == UNREACHABLE:
                distance[target], log_count[target], queue[tail] = distance[node] + 1, log_count[node], target
                tail += 1
            elif distance[target] == distance[node] + 1:
                gap = abs(log_count[target] - log_count[node])
                log_count[target] = max(log_count[target], log_count[node]) + math.log1p(math.exp(-gap))
            else:
                continue
            steps[found, 0], steps[found, 1] = node, edge
            found += 1
    return found


@kernel
def all_paths(
    part: int,
    bounds: Array,
    ptr: Array,
    pair_ptr: Array,
    starts: Array,
    targets: Array,
    columns: Array,
    max_hops: int,
    heads: int,
    terms: Array,
    pairs: Array,
    transpose: bool,
) -> None:
    own_terms = terms[part if transpose else 0]
    distance, log_count, queue = np.empty(ptr[-1], np.int64), np.empty(ptr[-1]), np.empty(ptr[-1], np.uint64)
    steps, shares = np.empty((len(targets), 2), np.uint64), np.empty(len(targets))
    sums = np.empty(ptr[-1] * LANES, pairs.dtype)
    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        own_starts = starts[first:]
        for source in range(max(bounds[part] - first, 0), min(bounds[part + 1] - first, n)):
            found = _trace(source, n, own_starts, targets, distance, log_count, queue, steps)
            for step in range(found):
                gap = log_count[steps[step, 0]] - log_count[targets[steps[step, 1]]]
                shares[step] = math.exp(gap) if gap else 1.0
            for head in range(0, heads, LANES):
                lanes, row = heads - head, (pair_ptr[graph] + source * n) * heads + head
                for node in range(n):
                    value = splat(sums, 0.0)
                    if transpose and distance[node] > 0:
                        scale = splat(sums, 1 / min(distance[node], max_hops))
                        value = load_first(pairs, row + node * heads, lanes) * scale
                    store(sums, node * LANES, value)
                for index in range(found):
                    step = found - 1 - index if transpose else index
                    before, edge, share = np.int64(steps[step, 0]), steps[step, 1], splat(sums, shares[step])
                    near, far, hop = before * LANES, targets[edge] * LANES, distance[before]
                    term = (columns[edge] * max_hops + hop) * heads + head
                    if transpose:
                        value = share * load(sums, far)
                        store(sums, near, load(sums, near) + value)
                        if hop < max_hops:
                            store_first(own_terms, term, lanes, load_first(own_terms, term, lanes) + value)
                    else:
                        value = load(sums, near)
                        if hop < max_hops:
                            value = value + load_first(own_terms, term, lanes)
                        store(sums, far, load(sums, far) + share * value)
                if not transpose:
                    for node in range(n):
                        scale = splat(sums, 1 / max(1, min(distance[node], max_hops)))
                        store_first(pairs, row + node * heads, lanes, load(sums, node * LANES) * scale)


@kernel
def one_path(
    part: int,
    bounds: Array,
    hops: Array,
    heads: int,
    terms: Array,
    pairs: Array,
    transpose: bool,
) -> None:
    """Here `bounds` cuts the pairs, and `hops` holds batch-wide columns."""
    own_terms, max_hops = terms[part if transpose else 0], hops.shape[1]
    for pair in range(bounds[part], bounds[part + 1]):
        length = 0
        while length < max_hops and hops[pair, length] != NO_EDGE:
            length += 1
        scale = splat(pairs, 1 / max(1, length))
        for head in range(0, heads, LANES):
            lanes = heads - head
            value = load_first(pairs, pair * heads + head, lanes) * scale if transpose else splat(pairs, 0.0)
            for hop in range(length):
                term = (hops[pair, hop] * max_hops + hop) * heads + head
                if transpose:
                    store_first(own_terms, term, lanes, load_first(own_terms, term, lanes) + value)
                else:
                    value = value + load_first(own_terms, term, lanes)
            if not transpose:
                store_first(pairs, pair * heads + head, lanes, value * scale)


@threaded_kernel
def all_paths_threaded(bounds: Array, args: tuple) -> None:
    for part in prange(len(bounds) - 1):
        all_paths(np.int64(part), bounds, *args)


@threaded_kernel
def one_path_threaded(bounds: Array, args: tuple) -> None:
    for part in prange(len(bounds) - 1):
        one_path(np.int64(part), bounds, *args)
