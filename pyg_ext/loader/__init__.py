"""Batch samplers."""

from .pair_sampler import PositivePairSampler
from .size_sampler import SizeBatchSampler

__all__ = ["PositivePairSampler", "SizeBatchSampler"]
