"""Choosing the training, validation and test graphs."""

import random
import warnings
from collections.abc import Hashable, Mapping
from pathlib import Path

from torch_geometric.data import Data

from ..io.text import read_text_graphs
from .text import check_references

_PARTS = {
    **dict.fromkeys(("train", "training"), "train"),
    **dict.fromkeys(("dev", "val", "valid", "validation"), "valid"),
    "test": "test",
}
_HELD_OUT_SHARE, _MAX_HELD_OUT = 0.1, 1000


def read_parts(
    paths: Mapping[str, str | Path | None], targets: Mapping[str, str | Path | None], seed: int
) -> dict[str, list[Data]]:
    """`train`, `valid` and maybe `test`. A part without a path comes from the training records' own `split`; failing
    that, a tenth of the training graphs is held out for validation."""
    parts: dict[str, list[Data]] = {}
    for part, path in paths.items():
        if path is None and targets[part] is not None:
            raise ValueError(f"--{part}-targets needs --{part}")
        if path is None:
            continue
        graphs = read_text_graphs(path, targets=targets[part])
        if graphs[0].kind == "dependency" and targets["train"] is not None and targets[part] is None:
            raise ValueError(f"With --targets, --{part} needs --{part}-targets")
        marked = _by_split(graphs)
        # A file that marks only one split is all for the part that it was given for.
        parts |= marked if part == "train" and len(marked) > 1 else {part: marked.get(part, graphs)}
    if "train" not in parts:
        raise ValueError(f"No record of {paths['train']} has the split 'train'")
    for graphs in parts.values():
        check_references(graphs)
    _check_kinds(parts, translates=targets["train"] is not None)
    if "valid" not in parts:
        parts["train"], parts["valid"] = _hold_out(parts["train"], seed)
    known = set(map(graph_key, parts["train"]))
    for part, name in (("valid", "validation"), ("test", "test")):
        shared = [graph for graph in parts.get(part, ()) if graph_key(graph) in known]
        if shared:
            warnings.warn(
                f"The training and {name} data overlap, which flatters the score: {len(shared)} of {len(parts[part])} "
                f"{name} graphs are in both, the first at {shared[0].origin}",
                stacklevel=2,
            )
    return parts


def graph_key(graph: Data) -> Hashable:
    """The same for graphs that differ only in the order of their edges."""
    labels, edges = graph.node_text, zip(*graph.edge_index.tolist(), graph.edge_text, strict=True)
    return tuple(sorted(labels)), tuple(sorted((labels[u], relation, labels[v]) for u, v, relation in edges))


def _by_split(graphs: list[Data]) -> dict[str, list[Data]]:
    parts: dict[str, list[Data]] = {}
    for graph in graphs if any(graph.split for graph in graphs) else ():
        if graph.split.strip().lower() not in _PARTS:
            raise ValueError(f"{graph.origin}: the split must be train, dev or test, not {graph.split!r}")
        parts.setdefault(_PARTS[graph.split.strip().lower()], []).append(graph)
    return parts


def _check_kinds(parts: dict[str, list[Data]], translates: bool) -> None:
    kinds = {graph.kind for graph in parts["train"]}
    if "dependency" in kinds and len(kinds) > 1:
        raise ValueError("The training data mixes dependency trees with other graphs")
    for graph in (graph for graphs in parts.values() for graph in graphs if graph.kind not in kinds):
        raise ValueError(f"{graph.origin}: this graph is of kind '{graph.kind}', which no training graph is")
    if "dependency" in kinds and not translates:
        warnings.warn("Without --targets, the model learns to write each tree's own sentence", stacklevel=3)


def _hold_out(graphs: list[Data], seed: int) -> tuple[list[Data], list[Data]]:
    """Keeps the copies of a graph on one side."""
    keys = [graph_key(graph) for graph in graphs]
    distinct = list(dict.fromkeys(keys))
    if len(distinct) < 2:
        raise ValueError("There are too few graphs to hold some out for validation: give --valid")
    count = min(max(1, round(_HELD_OUT_SHARE * len(distinct))), _MAX_HELD_OUT)
    held = set(random.Random(seed).sample(distinct, count))
    sides: tuple[list[Data], list[Data]] = [], []
    for graph, key in zip(graphs, keys, strict=True):
        sides[key in held].append(graph)
    return sides
