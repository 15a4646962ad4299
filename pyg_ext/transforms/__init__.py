"""Transforms for `Data` objects. Each returns a shallow copy with new attributes."""

from .clusters import AddClusters
from .degree import AddDegree
from .levi import SplitSubwords, ToLeviGraph
from .shortest_paths import AddEdgeSequences, AddShortestPaths

__all__ = ["AddClusters", "AddDegree", "AddEdgeSequences", "AddShortestPaths", "SplitSubwords", "ToLeviGraph"]
