import heapq
from collections.abc import Iterator, Sequence

import numpy as np
import torch.distributed as dist
from torch import Tensor
from torch.utils.data import Sampler

from .._checks import check_count


class SizeBatchSampler(Sampler[list[int]]):
    """Yields batches of graph positions whose `Σ n²` is at most `max_pairs`. Pass it as a loader's `batch_sampler`.

    No graph is dropped: one that exceeds the cap by itself gets a batch of its own.

    Under DDP each process gets its own batches, and each graph is in exactly one. Batches are halved until every
    process has as many as the others. If there are too few graphs for that, a shuffling sampler repeats some batches,
    since training would otherwise hang; one that does not shuffle leaves the counts uneven. Lightning needs
    `use_distributed_sampler=False`.

    Args:
        num_nodes: Each graph's size.
        max_pairs: The cap on a batch's node pairs.
        shuffle: Whether each pass takes a new order.
        max_graphs: A cap on a batch's graphs.
        seed: Decides the order, with the epoch. All processes need the same one.
        rank, world_size: By default those of `torch.distributed`, when iteration starts.
    """

    def __init__(
        self,
        num_nodes: Sequence[int] | np.ndarray | Tensor,
        max_pairs: int,
        shuffle: bool = False,
        *,
        max_graphs: int | None = None,
        seed: int = 0,
        rank: int | None = None,
        world_size: int | None = None,
    ) -> None:
        sizes = num_nodes.numpy(force=True) if isinstance(num_nodes, Tensor) else np.asarray(num_nodes)
        if sizes.ndim != 1 or (sizes.size and (sizes.dtype.kind not in "iu" or sizes.min() < 0)):
            raise ValueError("'num_nodes' must list each graph's number of nodes, as integers")
        check_count("max_pairs", max_pairs)
        check_count("seed", seed, minimum=0)
        if max_graphs is not None:
            check_count("max_graphs", max_graphs)
        if (rank, world_size) != (None, None) and (rank is None or world_size is None or not 0 <= rank < world_size):
            raise ValueError(f"Give 'rank' with a larger 'world_size', or neither, not {rank} and {world_size}")
        self.pairs = sizes.astype(np.int64) ** 2
        self.max_pairs, self.max_graphs, self.shuffle, self.seed = max_pairs, max_graphs, shuffle, seed
        self.rank, self.world_size = rank, world_size
        self.epoch = 0

    def set_epoch(self, epoch: int) -> None:
        """Picks the next pass's order. Without this call, each pass moves on to the next epoch's."""
        self.epoch = epoch

    def __iter__(self) -> Iterator[list[int]]:
        batches = self._own_batches()
        self.epoch += 1
        for batch in batches:
            yield batch.tolist()

    def __len__(self) -> int:
        """The number of batches in the next pass. With `shuffle`, it may differ a little from pass to pass."""
        return len(self._own_batches())

    def _own_batches(self) -> list[np.ndarray]:
        rank, world_size = self.rank or 0, self.world_size or 1
        if self.world_size is None and dist.is_available() and dist.is_initialized():
            rank, world_size = dist.get_rank(), dist.get_world_size()
        count = len(self.pairs)
        order = np.random.default_rng([self.seed, self.epoch]).permutation(count) if self.shuffle else np.arange(count)
        batches = [order[start:stop] for start, stop in _halve_to_multiple(self._spans(order), world_size)]
        if self.shuffle and batches:
            batches += [batches[index % len(batches)] for index in range(-len(batches) % world_size)]
        return batches[rank::world_size]

    def _spans(self, order: np.ndarray) -> list[tuple[int, int]]:
        totals = np.append(0, self.pairs[order].cumsum())
        spans, start = [], 0
        while start < len(order):
            stop = int(totals.searchsorted(totals[start] + self.max_pairs, side="right")) - 1
            stop = max(start + 1, min(stop, start + (self.max_graphs or len(order))))
            spans.append((start, stop))
            start = stop
        return spans


def _halve_to_multiple(spans: list[tuple[int, int]], divisor: int) -> list[tuple[int, int]]:
    longest_first = sorted((start - stop, start, stop) for start, stop in spans)
    while len(longest_first) % divisor and longest_first[0][0] < -1:
        _, start, stop = heapq.heappop(longest_first)
        middle = (start + stop) // 2
        heapq.heappush(longest_first, (start - middle, start, middle))
        heapq.heappush(longest_first, (middle - stop, middle, stop))
    return sorted((start, stop) for _, start, stop in longest_first)
