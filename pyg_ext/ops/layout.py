"""Where each pair of nodes lives in a flat pair tensor."""

from functools import cached_property
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from .._checks import describe, is_integer

MAX_BUCKETS = 4
# The search for bucket limits is quadratic in the sizes it considers.
_MAX_BUCKET_CANDIDATES = 128


class Bucket(NamedTuple):
    """B graphs of similar size, padded to m nodes. Padding repeats a graph's last node."""

    nodes: Tensor  # [B, m]
    is_real: Tensor  # [B, m]
    row_starts: Tensor  # [B, m], the position of each node's first pair


class TokenLayout(NamedTuple):
    """A layout with one more node at the front of each graph, and where its entries come from."""

    layout: "PairLayout"
    tokens: Tensor  # [graphs]
    nodes: Tensor  # for each of its nodes, the original one, or N for a token
    pairs: Tensor  # for each of its pairs, the original one, or P for a token's link


def offsets(counts: np.ndarray) -> np.ndarray:
    """`[0, c0, c0 + c1, ...]`."""
    result = np.zeros(len(counts) + 1, np.int64)
    np.cumsum(counts, out=result[1:])
    return result


def ranges(starts: Tensor, counts: Tensor, total: int) -> Tensor:
    """The ranges `starts[k] : starts[k] + counts[k]`, joined. `total` is `counts.sum()`, given to spare a GPU a
    wait."""
    shifts = starts - (counts.cumsum(0) - counts)
    return shifts.repeat_interleave(counts, output_size=total) + torch.arange(total, device=starts.device)


class PairLayout:
    """The order of the `P = Σ n²` node pairs of a batch: graph after graph, pair `(i, j)` at `i * n + j`.

    Build it with :meth:`from_batch`, once per forward, and pass it to every layer.

    Attributes:
        ptr: `[graphs + 1]`, each graph's first node.
        pair_ptr: `[graphs + 1]`, each graph's first pair.
    """

    def __init__(self, sizes: np.ndarray, device: torch.device | None = None) -> None:
        self.sizes = np.array(sizes, np.int64)
        if self.sizes.ndim != 1 or (self.sizes < 0).any():
            raise ValueError("'sizes' must list each graph's number of nodes")
        self.host_ptr = offsets(self.sizes)
        pair_ptr = offsets(self.sizes**2)
        self.num_graphs, self.num_nodes, self.num_pairs = len(self.sizes), int(self.host_ptr[-1]), int(pair_ptr[-1])
        self.ptr = torch.as_tensor(self.host_ptr, device=device)
        self.pair_ptr = torch.as_tensor(pair_ptr, device=device)

    @staticmethod
    @torch.compiler.disable
    def from_batch(batch: Tensor, batch_size: int | None = None) -> "PairLayout":
        """Args:
        batch: `[N]`, each node's graph, in ascending order.
        batch_size: The number of graphs, needed only if the last ones are empty.
        """
        if not isinstance(batch, Tensor) or batch.dim() != 1 or not is_integer(batch):
            raise ValueError(f"'batch' must be an integer tensor of shape [num_nodes], not {describe(batch)}")
        graphs = batch.cpu().numpy()
        if (graphs[1:] < graphs[:-1]).any() or (graphs[:1] < 0).any():
            raise ValueError("'batch' must be sorted and not negative: list the nodes graph by graph")
        sizes = np.bincount(graphs, minlength=batch_size or 0)
        if batch_size is not None and len(sizes) > batch_size:
            raise ValueError(f"'batch' names graph {len(sizes) - 1}, but 'batch_size' is {batch_size}")
        return PairLayout(sizes, batch.device)

    def __repr__(self) -> str:
        return f"PairLayout(num_graphs={self.num_graphs}, num_nodes={self.num_nodes}, num_pairs={self.num_pairs})"

    def per_node(self, values: Tensor) -> Tensor:
        """Repeats `values`, `[graphs]`, for each node: `[N]`."""
        return values.repeat_interleave(self.ptr.diff(), output_size=self.num_nodes)

    def row_lengths(self) -> Tensor:
        """`[N]`, the size of each node's graph."""
        return self.per_node(self.ptr.diff())

    def row_starts(self) -> Tensor:
        """`[N]`, the position of each node's first pair."""
        lengths = self.row_lengths()
        return lengths.cumsum(0) - lengths

    @torch.compiler.disable
    def pair_index(self) -> Tensor:
        """`[2, P]`: the `(i, j)` of every pair, in batch-wide node numbers. `i` is the query and `j` the key."""
        lengths = self.row_lengths()
        queries = torch.repeat_interleave(lengths, output_size=self.num_pairs)
        return torch.stack([queries, ranges(self.per_node(self.ptr[:-1]), lengths, self.num_pairs)])

    @torch.compiler.disable
    def with_tokens(self) -> TokenLayout:
        wider = PairLayout(self.sizes + 1, self.ptr.device)
        tokens, token_rows = wider.ptr[:-1], ranges(wider.pair_ptr[:-1], wider.ptr.diff(), wider.num_nodes)
        nodes = _origins(wider.num_nodes, tokens, self.num_nodes)
        pairs = _origins(wider.num_pairs, torch.cat([token_rows, wider.row_starts()]), self.num_pairs)
        return TokenLayout(wider, tokens, nodes, pairs)

    @cached_property
    def buckets(self) -> tuple[list[Bucket], Tensor]:
        """At most `MAX_BUCKETS` padded groups of graphs, and each node's position, `[N]`, in their joined rows."""
        buckets, positions, used, smaller = [], np.empty(self.num_nodes, np.int64), 0, 0
        pair_ptr = offsets(self.sizes**2)
        for limit in _bucket_limits(self.sizes[self.sizes > 0]):
            graphs = np.flatnonzero((self.sizes > smaller) & (self.sizes <= limit))
            sizes = self.sizes[graphs, None]
            is_real, local = np.arange(limit) < sizes, np.minimum(np.arange(limit), sizes - 1)
            nodes = self.host_ptr[graphs, None] + local
            positions[nodes[is_real]] = used + np.flatnonzero(is_real)
            arrays = nodes, is_real, pair_ptr[graphs, None] + local * sizes
            buckets.append(Bucket(*(torch.as_tensor(array, device=self.ptr.device) for array in arrays)))
            used, smaller = used + nodes.size, limit
        return buckets, torch.as_tensor(positions, device=self.ptr.device)


def _origins(length: int, inserted: Tensor, num_original: int) -> Tensor:
    """`[length, 1]`: 0, 1, 2 and so on, but `num_original` at the positions `inserted`."""
    counts = inserted.new_ones(length).index_fill_(0, inserted, 0).cumsum_(0)
    return counts.sub_(1).index_fill_(0, inserted, num_original)[:, None]


def _bucket_limits(sizes: np.ndarray) -> list[int]:
    """The ascending bucket sizes that pad the fewest pairs."""
    if not len(sizes):
        return []
    limits = np.unique(sizes)
    limits = np.append(0, limits[:: -(1 + len(limits) // _MAX_BUCKET_CANDIDATES)][::-1])
    covered = np.searchsorted(np.sort(sizes), limits, side="right")
    # cost[a, b] is that of one bucket for the graphs above limit a, up to limit b.
    cost = ((covered - covered[:, None]) * limits**2).astype(float)
    cost[np.tril_indices(len(limits), -1)] = np.inf
    best, choices = cost[0], []
    for _ in range(MAX_BUCKETS - 1):
        totals = best[:, None] + cost
        best = totals.min(0)
        choices.append(totals.argmin(0))
    chosen = [len(limits) - 1]
    for choice in reversed(choices):
        chosen.append(choice[chosen[-1]])
    return sorted({int(limits[index]) for index in chosen} - {0})


@torch.compiler.disable
def resolve_layout(x: Tensor, batch: Tensor | None, layout: PairLayout | None = None) -> PairLayout:
    """The layout of the nodes `x`: the one given, else that of `batch`, else one graph."""
    if layout is None:
        layout = PairLayout(np.array([len(x)]), x.device) if batch is None else PairLayout.from_batch(batch)
    if layout.num_nodes != len(x):
        raise ValueError(f"'x' has {len(x)} nodes, but 'batch' (or 'layout') has {layout.num_nodes}")
    return layout
