import torch.nn.functional as F
from torch import Tensor

from . import fused
from .backend import is_fused


def dropout(x: Tensor, probability: float, training: bool) -> Tensor:
    """`F.dropout`, on a faster kernel where the fused back end applies. It follows torch's seed."""
    if not training or not probability:
        return x
    return fused.dropout(x, fused.draw_seed(), probability) if is_fused(x) else F.dropout(x, probability)
