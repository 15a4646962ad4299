"""Breadth-first path search, and checks that stored results still fit a graph. All serial, for loader workers.

Edges come as :func:`group_edges` returns them: node v's are `starts[v] : starts[v + 1]`, in listed order.
"""

import numpy as np

from .jit import kernel

Array = np.ndarray

UNREACHABLE = -1
NO_EDGE = -1


@kernel
def group_edges(edge_index: Array, ptr: Array) -> tuple[int, Array, Array, Array, Array]:
    """Groups edges by source.

    Returns the first column that is out of range or joins two graphs (else `NO_EDGE`), `starts`, and for each edge:
    its target, counted within its graph; its column in `edge_index`; and its rank among its graph's columns.
    """
    num_nodes, num_edges = ptr[-1], edge_index.shape[1]
    graph_of = np.empty(num_nodes, np.int64)
    for graph in range(len(ptr) - 1):
        for node in range(ptr[graph], ptr[graph + 1]):
            graph_of[node] = graph
    starts = np.zeros(num_nodes + 2, np.int64)
    targets, columns, ranks = (
        np.empty(num_edges, np.int64),
        np.empty(num_edges, np.int64),
        np.empty(num_edges, np.int64),
    )
    for column in range(num_edges):
        source, target = edge_index[0, column], edge_index[1, column]
        if not (0 <= source < num_nodes and 0 <= target < num_nodes and graph_of[source] == graph_of[target]):
            return column, starts, targets, columns, ranks
        starts[source + 2] += 1
    for node in range(num_nodes):
        starts[node + 2] += starts[node + 1]
    seen = np.zeros(len(ptr), np.int64)
    for column in range(num_edges):
        source = edge_index[0, column]
        graph, slot = graph_of[source], starts[source + 1]
        targets[slot], columns[slot], ranks[slot] = edge_index[1, column] - ptr[graph], column, seen[graph]
        starts[source + 1] += 1
        seen[graph] += 1
    return NO_EDGE, starts[:-1], targets, columns, ranks


@kernel
def count_pairs(ptr: Array) -> int:
    total = 0
    for graph in range(len(ptr) - 1):
        total += (ptr[graph + 1] - ptr[graph]) ** 2
    return total


@kernel
def distances(ptr: Array, starts: Array, targets: Array) -> Array:
    spd = np.full(count_pairs(ptr), UNREACHABLE, np.int16)
    queue = np.empty(ptr[-1], np.uint64)
    # Unsigned indices spare Numba its test for negative ones, which is a large share of so small a loop.
    row, one = np.uint64(0), np.uint64(1)
    for graph in range(len(ptr) - 1):
        first, n = np.uint64(ptr[graph]), np.uint64(ptr[graph + 1] - ptr[graph])
        for source in range(n):
            spd[row + source] = 0
            queue[0] = source
            head, tail = np.uint64(0), one
            while head < tail < n:
                node = queue[head]
                head += one
                further = spd[row + node] + 1
                for edge in range(np.uint64(starts[first + node]), np.uint64(starts[first + node + one])):
                    target = np.uint64(targets[edge])
                    if spd[row + target] == UNREACHABLE:
                        spd[row + target] = further
                        queue[tail] = target
                        tail += one
            row += n
    return spd


@kernel
def distances_from_edges(edge_index: Array, ptr: Array) -> tuple[int, Array]:
    """The bad column, as from :func:`group_edges`, and if there is none the distances."""
    column, starts, targets, _, _ = group_edges(edge_index, ptr)
    return column, distances(ptr, starts, targets) if column == NO_EDGE else np.empty(0, np.int16)


@kernel
def _wins_tie(challenger: int, holder: int, parent: Array) -> bool:
    """Whether the path to `challenger` has the lesser Σ 2^v. The two share every node before their branches meet and
    none after, so the branches' largest nodes decide. Of parallel edges, the later wins."""
    challenger_top = holder_top = -1
    while challenger != holder:
        challenger_top, holder_top = max(challenger_top, challenger), max(holder_top, holder)
        challenger, holder = parent[challenger], parent[holder]
    return challenger_top <= holder_top


@kernel
def paths(ptr: Array, starts: Array, targets: Array, ranks: Array, max_hops: int) -> tuple[Array, Array]:
    spd = np.full(count_pairs(ptr), UNREACHABLE, np.int16)
    hops = np.full((len(spd), max_hops), NO_EDGE, np.int32)
    queue, parent, last_edge = np.empty(ptr[-1], np.int64), np.empty(ptr[-1], np.int64), np.empty(ptr[-1], np.int64)
    row = 0
    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        for source in range(n):
            spd[row + source] = 0
            queue[0] = source
            head, tail = 0, 1
            while head < tail:
                node = queue[head]
                head += 1
                distance = spd[row + node]
                if distance > 0:  # the level before is done, so this node's parent is final
                    for hop in range(min(distance - 1, max_hops)):
                        hops[row + node, hop] = hops[row + parent[node], hop]
                    if distance <= max_hops:
                        hops[row + node, distance - 1] = ranks[last_edge[node]]
                for edge in range(starts[first + node], starts[first + node + 1]):
                    target = targets[edge]
                    if spd[row + target] == UNREACHABLE:
                        spd[row + target] = distance + 1
                        queue[tail] = target
                        tail += 1
                    elif spd[row + target] != distance + 1 or not _wins_tie(node, parent[target], parent):
                        continue
                    parent[target], last_edge[target] = node, edge
            row += n
    return spd, hops


@kernel
def distances_fit(ptr: Array, starts: Array, targets: Array, spd: Array) -> bool:
    """Only the true distances satisfy d(i, i) = 0 and d(i, j) = 1 + the least d(k, j) over the edges i→k."""
    unsigned = spd.view(np.uint16)  # unreachable becomes the largest value
    nearest = np.empty(ptr[-1], np.uint16)
    block = 0
    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        for i in range(n):
            for j in range(n):
                nearest[j] = 0xFFFE
            for edge in range(starts[first + i], starts[first + i + 1]):
                row = np.uint64(block + targets[edge] * n)
                for j in range(np.uint64(n)):
                    nearest[j] = min(nearest[j], unsigned[row + j])
            nearest[i] = 0xFFFF  # wraps round to 0 below
            row, fits = np.uint64(block + i * n), True
            for j in range(np.uint64(n)):
                fits &= unsigned[row + j] == np.uint16(nearest[j] + 1)
            if not fits:
                return False
        block += n * n
    return True


@kernel
def paths_fit(ptr: Array, starts: Array, targets: Array, ranks: Array, spd: Array, hops: Array) -> bool:
    """Whether each row of `hops` starts a shortest path and takes the last of parallel edges. `spd` must fit."""
    sources, ends = np.empty(len(targets), np.int64), np.empty(len(targets), np.int64)
    block = 0
    for graph in range(len(ptr) - 1):
        first, n = ptr[graph], ptr[graph + 1] - ptr[graph]
        num_edges = starts[first + n] - starts[first]
        for i in range(n):
            for edge in range(starts[first + i], starts[first + i + 1]):
                sources[ranks[edge]], ends[ranks[edge]] = i, targets[edge]
                if targets[edge] != i and hops[block + i * n + targets[edge], 0] < ranks[edge]:
                    return False
        for i in range(n):
            for j in range(n):
                node, distance = i, spd[block + i * n + j]
                for hop in range(hops.shape[1]):
                    edge = hops[block + i * n + j, hop]
                    if hop >= distance:
                        if edge != NO_EDGE:
                            return False
                        continue
                    if not 0 <= edge < num_edges or sources[edge] != node:
                        return False
                    node = ends[edge]
                    if spd[block + node * n + j] != distance - hop - 1:
                        return False
        block += n * n
    return True
