from collections.abc import Iterator

import torch
from torch import Tensor
from torch.utils.data import Sampler

from .._checks import check_count, describe, is_integer


class PositivePairSampler(Sampler[list[int]]):
    """Yields batches of positions in `y`: up to `batch_size` anchors, then a partner of the same class for each.

    In each pass every labelled position is an anchor once, in a new order. Its partner is drawn uniformly from the
    other members of its class; the only member of a class is its own partner.

    Args:
        y: Integer labels, `[N]`. Positions with a negative label are unlabelled and never drawn.
        batch_size: Anchors per batch, so a batch has up to twice as many entries.
        generator: A CPU generator to draw from, in place of torch's global one.
    """

    def __init__(self, y: Tensor, batch_size: int, *, generator: torch.Generator | None = None) -> None:
        if not isinstance(y, Tensor) or not is_integer(y) or y.dim() != 1:
            raise ValueError(f"'y' must be integers of shape [nodes], not {describe(y)}")
        check_count("batch_size", batch_size)
        self.batch_size, self.generator = batch_size, generator
        labels, positions = y.cpu().long().sort(stable=True)
        labels, self._positions = labels[labels >= 0], positions[labels >= 0]
        self._class_start = torch.searchsorted(labels, labels)
        self._class_size = torch.searchsorted(labels, labels, right=True) - self._class_start

    def __iter__(self) -> Iterator[list[int]]:
        anchors = torch.randperm(len(self._positions), generator=self.generator)
        start, size = self._class_start[anchors], self._class_size[anchors]
        # Going 1 to size - 1 places round the class reaches every member but the anchor.
        places = 1 + torch.randint(2**62, anchors.shape, generator=self.generator) % (size - 1).clamp(min=1)
        pairs = self._positions[torch.stack([anchors, start + (anchors - start + places) % size])]
        for first in range(0, len(anchors), self.batch_size):
            yield pairs[:, first : first + self.batch_size].flatten().tolist()

    def __len__(self) -> int:
        return -(-len(self._positions) // self.batch_size)
