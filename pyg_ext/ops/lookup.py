import torch.nn.functional as F
from torch import Tensor

from . import fused
from .backend import is_fused


def lookup(table: Tensor, rows: Tensor) -> Tensor:
    """Sums the rows of `table`, `[R, width]`, that each row of `rows`, `[n, columns]` int64, names: `[n, width]`."""
    if is_fused(table):
        return fused.lookup(table, rows, table.size(0), False)
    return F.embedding(rows, table).sum(1, dtype=table.dtype)
