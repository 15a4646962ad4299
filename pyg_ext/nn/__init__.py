"""Encodings, layers and models. All take and return flat `[nodes, channels]` tensors."""

from .encodings import CentralityEncoding, EdgePathEncoding, SpatialEncoding
from .graphormer import Graphormer
from .graphormer_conv import GraphormerConv, GraphormerLayer

__all__ = [
    "CentralityEncoding",
    "EdgePathEncoding",
    "Graphormer",
    "GraphormerConv",
    "GraphormerLayer",
    "SpatialEncoding",
]
