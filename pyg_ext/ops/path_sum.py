"""The mean of per-edge terms along the shortest paths between each pair."""

import torch
from torch import Tensor
from torch_geometric.utils import scatter

from . import fused
from .backend import is_fused
from .kernels.search import NO_EDGE
from .layout import ranges
from .structure import Structure


def path_sum(terms: Tensor, structure: Structure) -> Tensor:
    """For each pair, `Σ_p terms[e_p, p] / min(distance, max_hops)` over the first edges `e_p` of its shortest path.

    The path is the one in `structure.hops` if there is one; otherwise the result is the mean over all shortest paths.

    Args:
        terms: `[E, max_hops, heads]`.

    Returns:
        `[P, heads]`, zero where a pair has no path or an empty one.
    """
    layout, hops = structure.layout, structure.hops
    if terms.size(0) != structure.edge_index.size(1):
        raise ValueError(f"'edge_attr' has {terms.size(0)} rows for {structure.edge_index.size(1)} edges")
    if is_fused(terms):
        graph = [layout.ptr, *(structure.edge_groups if hops is None else [hops])]
        return fused.path_mean(terms, graph, [layout.num_pairs, terms.size(2)], False)
    # Sums over many hops lose too much in half precision.
    wide = terms.to(torch.promote_types(terms.dtype, torch.float32))
    sums = _sum_all_paths(wide, structure) if hops is None else _sum_one_path(wide, hops)
    return (sums / structure.spd.clamp(1, terms.size(1))[:, None]).to(terms.dtype)


def _sum_one_path(terms: Tensor, hops: Tensor) -> Tensor:
    padded = torch.cat([terms, terms.new_zeros(1, *terms.shape[1:])])
    hops = hops.masked_fill(hops == NO_EDGE, len(terms))
    sums = terms.new_zeros(len(hops), terms.size(2))
    for hop in range(terms.size(1)):
        sums = sums + padded[:, hop].index_select(0, hops[:, hop])
    return sums


@torch.compiler.disable
def _shortest_steps(structure: Structure) -> tuple[Tensor, Tensor, Tensor, list[int]]:
    """Each edge k→j on a shortest path from some i: the pairs (i, k) and (i, j) and the edge, sorted by d(i, k); and
    the number of them at each distance."""
    layout, spd, (sources, targets) = structure.layout, structure.spd, structure.edge_index
    firsts, sizes = layout.per_node(layout.ptr[:-1])[sources], layout.row_lengths()[sources]
    edges = torch.repeat_interleave(sizes)
    near = layout.row_starts()[ranges(firsts, sizes, len(edges))] + (sources - firsts)[edges]
    far = near + (targets - sources)[edges]
    on_path = ((spd[near] >= 0) & (spd[far] == spd[near] + 1)).nonzero()[:, 0]
    levels, order = spd[near[on_path]].sort(stable=True)
    on_path = on_path[order]
    return near[on_path], far[on_path], edges[on_path], torch.bincount(levels).tolist()


@torch.compiler.disable
def _sum_all_paths(terms: Tensor, structure: Structure) -> Tensor:
    near, far, edges, steps_per_level = _shortest_steps(structure)
    # Each distance has a compact tensor of its own, so that autograd keeps O(P) values and not O(P · diameter).
    levels, order = structure.spd.clamp(min=0).long().sort(stable=True)
    counts = torch.bincount(levels, minlength=1)
    position = torch.empty_like(order).scatter_(0, order, torch.arange(len(order), device=order.device))
    rank = position - (counts.cumsum(0) - counts)[levels[position]]
    sizes = counts.tolist()

    # The empty sum ties the result to `terms` even if no pair has a path.
    sums = [terms.new_zeros(sizes[0], terms.size(2)) + terms[:0].sum()]
    log_count = terms.new_zeros(sizes[0])  # in logarithms, because path counts grow exponentially on grids
    steps = zip(*(index.split(steps_per_level) for index in (rank[near], rank[far], edges)), strict=True)
    for hop, (before, after, edge) in enumerate(steps if steps_per_level else ()):
        size = sizes[hop + 1]
        top = scatter(log_count[before], after, dim_size=size, reduce="max")
        share = (log_count[before] - top[after]).exp()
        total = scatter(share, after, dim_size=size)
        log_count = top + total.log()
        value = sums[-1].index_select(0, before)
        if hop < terms.size(1):
            value = value + terms[:, hop].index_select(0, edge)
        sums.append(value.new_zeros(size, terms.size(2)).index_add(0, after, value * (share / total[after])[:, None]))
    return torch.cat(sums).index_select(0, position)
