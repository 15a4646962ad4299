"""Operations on the node pairs of a batch, without padding."""

from .attention import attention
from .backend import use_backend
from .layout import PairLayout
from .path_search import batch_wide_hops

__all__ = ["PairLayout", "attention", "batch_wide_hops", "use_backend"]
