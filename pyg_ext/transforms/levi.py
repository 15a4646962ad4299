"""From a graph with labelled edges to the extended Levi graph that HetGT reads."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import BaseTransform

from .._checks import describe, is_integer

DEFAULT, REVERSE, FORWARD, BACKWARD = 0, 1, 3, 4  # 2 marks self-loops


class ToLeviGraph(BaseTransform):
    """Turns each labelled edge `u → v` into a node `e`, with default edges `u → e → v`.

    It reads `node_text`, `edge_index` and `edge_text`. The result has `node_text`, `is_relation` (`[N]` bool),
    `edge_index` and `edge_type`: 0 default, 1 reverse, 2 self, 3 next word and 4 previous word. Nodes are ordered edge
    by edge (source, relation, target, skipping those already placed), and isolated nodes come last.

    Args:
        word_order: For dependency trees. The original nodes come first, in their own order, and types 3 and 4 join
            each to the next.
    """

    def __init__(self, word_order: bool = False) -> None:
        self.word_order = word_order

    @property
    def edge_types(self) -> list[int]:
        """What to give the encoder."""
        return [DEFAULT, REVERSE, FORWARD, BACKWARD] if self.word_order else [DEFAULT, REVERSE]

    def forward(self, data: Data) -> Data:
        labels = _checked_labels(data)
        if "edge_text" not in data and "is_relation" in data:
            if len(labels) > 1 and self.word_order != bool((data.edge_type == FORWARD).any()):
                raise ValueError("This is already a Levi graph, made with another 'word_order'")
            return data
        edges, count = data.edge_index.T.tolist(), len(labels)
        relations = getattr(data, "edge_text", None)
        if not _is_text(relations) or len(relations or ()) != len(edges):
            raise ValueError(f"'edge_text' must be a list of {len(edges)} strings, one for each edge")
        labels += relations or []
        paths = [(source, count + number, target) for number, (source, target) in enumerate(edges)]
        words = list(range(count))
        order = list(dict.fromkeys([*words * self.word_order, *(node for path in paths for node in path), *words]))
        place = {node: position for position, node in enumerate(order)}
        default = [(place[path[hop]], place[path[hop + 1]]) for path in paths for hop in (0, 1)]
        forward = [(word, word + 1) for word in words[:-1]] if self.word_order else []

        del data.edge_text
        data.node_text, data.num_nodes = [labels[node] for node in order], len(order)
        data.is_relation = torch.tensor(order) >= count
        default_index, forward_index = (torch.tensor(pairs).long().view(-1, 2).T for pairs in (default, forward))
        data.edge_index, data.edge_type = _with_mirrors_and_loops(default_index, forward_index, len(order))
        return data

    def __repr__(self) -> str:
        return f"ToLeviGraph(word_order={self.word_order})"


class SplitSubwords(BaseTransform):
    """Replaces each node of a Levi graph by its label's pieces, chained by default edges.

    Default and next-word edges enter a label at its first piece and leave from its last. A label with no pieces stays
    as it is.

    Args:
        tokenize: Maps a label to its pieces.
    """

    def __init__(self, tokenize: Callable[[str], Sequence[str]]) -> None:
        self.tokenize = tokenize

    def forward(self, data: Data) -> Data:
        labels = _checked_labels(data)
        if "edge_type" not in data or "edge_text" in data:
            raise ValueError("SplitSubwords needs a Levi graph: apply ToLeviGraph first")
        pieces = [self.tokenize(label) or [label] for label in labels]
        if not all(map(_is_text, pieces)):
            raise ValueError("'tokenize' must return a list of strings")
        counts = torch.tensor([len(label) for label in pieces])
        data.edge_index, data.edge_type = split_nodes(data.edge_index, data.edge_type, counts)
        data.node_text, data.num_nodes = [piece for label in pieces for piece in label], int(counts.sum())
        if "is_relation" in data:
            data.is_relation = data.is_relation.repeat_interleave(counts)
        return data

    def __repr__(self) -> str:
        return f"SplitSubwords({getattr(self.tokenize, '__qualname__', type(self.tokenize).__name__).strip('<>')})"


def split_nodes(edge_index: Tensor, edge_type: Tensor, counts: Tensor) -> tuple[Tensor, Tensor]:
    """The edges and types of a Levi graph whose node i has become `counts[i]` consecutive nodes."""
    last, total = counts.cumsum(0) - 1, int(counts.sum())
    moved = torch.stack([last[edge_index[0]], (last - counts + 1)[edge_index[1]]])
    inner = torch.ones(total, dtype=torch.bool).index_fill(0, last, False).nonzero()[:, 0]
    default = torch.cat([moved[:, edge_type == DEFAULT], torch.stack([inner, inner + 1])], dim=1)
    return _with_mirrors_and_loops(default, moved[:, edge_type == FORWARD], total)


def _with_mirrors_and_loops(default: Tensor, forward: Tensor, num_nodes: int) -> tuple[Tensor, Tensor]:
    groups = [default, default.flip(0), torch.arange(num_nodes).expand(2, -1), forward, forward.flip(0)]
    return torch.cat(groups, dim=1), torch.repeat_interleave(torch.tensor([group.size(1) for group in groups]))


def _is_text(labels: object) -> bool:
    return isinstance(labels, list | tuple) and all(isinstance(label, str) for label in labels)


def _checked_labels(data: Data) -> list[str]:
    if isinstance(data, Batch) or not isinstance(data, Data):
        raise ValueError(f"Expected one Data, not {type(data).__name__}: transform text graphs before batching them")
    labels, edge_index = getattr(data, "node_text", None), data.edge_index
    if not _is_text(labels) or not labels:
        raise ValueError("'node_text' must be a list of strings, one for each node, and not empty")
    if not (isinstance(edge_index, Tensor) and is_integer(edge_index) and edge_index.shape[:-1] == (2,)):
        raise ValueError(f"'edge_index' must be integers of shape [2, num_edges], not {describe(edge_index)}")
    if edge_index.numel() and not 0 <= int(edge_index.min()) <= int(edge_index.max()) < len(labels):
        raise ValueError(f"'edge_index' must name nodes from 0 to {len(labels) - 1}, those of 'node_text'")
    for name in ("x", "edge_attr", "pos"):
        if name in data:
            raise ValueError(f"'{name}' would not fit the new nodes and edges: set it after this transform")
    return list(labels)
