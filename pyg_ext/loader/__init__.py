"""Batch samplers."""

from .size_sampler import SizeBatchSampler

__all__ = ["SizeBatchSampler"]
