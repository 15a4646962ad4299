"""Transforms for `Data` objects. Each returns a shallow copy with new attributes."""

from .degree import AddDegree
from .shortest_paths import AddEdgeSequences, AddShortestPaths

__all__ = ["AddDegree", "AddEdgeSequences", "AddShortestPaths"]
