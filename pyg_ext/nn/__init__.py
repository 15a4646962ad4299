"""Encodings, layers and models. All take and return flat `[nodes, channels]` tensors."""

from .encodings import CentralityEncoding, EdgePathEncoding, SpatialEncoding
from .graph_to_sequence import GraphToSequence
from .graphormer import Graphormer
from .graphormer_conv import GraphormerConv, GraphormerLayer
from .hetgt import HetGT, HetGTConv

__all__ = [
    "CentralityEncoding",
    "EdgePathEncoding",
    "GraphToSequence",
    "Graphormer",
    "GraphormerConv",
    "GraphormerLayer",
    "HetGT",
    "HetGTConv",
    "SpatialEncoding",
]
