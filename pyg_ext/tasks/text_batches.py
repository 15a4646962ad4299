"""From text graphs to batches of token ids."""

import random
from collections.abc import Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import Data

from ..loader import SizeBatchSampler
from ..transforms.levi import ToLeviGraph, split_nodes
from .name_swap import NameSwapper
from .vocabulary import END, PAD, Vocabulary

MAX_PIECES = 4096
# Whether a piece belongs to a relation, begins its label and ends its label.
NUM_NODE_TYPES = 8
# Graphs are sorted by size times a random factor in this range, so that batches differ from epoch to epoch.
_SIZE_JITTER = 0.8, 1.2


class Example(NamedTuple):
    """A Levi graph before its labels are split, and its sentences."""

    labels: list[str]
    is_relation: list[bool]
    edge_index: Tensor
    edge_type: Tensor
    references: list[str]
    origin: str


def to_examples(graphs: Sequence[Data], word_order: bool) -> list[Example]:
    to_levi, examples = ToLeviGraph(word_order), []
    for position, graph in enumerate(graphs):
        origin = getattr(graph, "origin", f"inputs[{position}]")
        try:
            levi = to_levi(graph)
        except ValueError as error:
            raise ValueError(f"{origin}: {error}") from error
        is_relation = levi.is_relation.tolist()
        labels = [_as_words(text) if flag else text for text, flag in zip(levi.node_text, is_relation, strict=True)]
        references = list(getattr(graph, "references", ()))
        examples.append(Example(labels, is_relation, levi.edge_index, levi.edge_type, references, origin))
    return examples


def _as_words(relation: str) -> str:
    """`birth Place` as a sentence would have it, so that it can be copied. Acronyms keep their case."""
    return " ".join(word.lower() if word.istitle() and word.isalpha() else word for word in relation.split(" "))


class TextBatches:
    """Collates examples by position, splitting their labels into pieces as it goes.

    Attributes:
        sizes: Each graph's number of pieces.
        lengths: For each graph, its sentences' numbers of tokens; filled only `with_targets`.
    """

    def __init__(self, examples: list[Example], vocabulary: Vocabulary, with_targets: bool = False) -> None:
        self.examples, self.vocabulary = examples, vocabulary
        self.sizes = np.array([sum(map(len, self._pieces(example))) for example in examples], np.int64)
        sentences = [example.references if with_targets else [] for example in examples]
        self.lengths = [[len(vocabulary.encode(sentence)) + 1 for sentence in own] for own in sentences]
        for example, size, lengths in zip(examples, self.sizes, self.lengths, strict=True):
            if (longest := max([size, *lengths])) > MAX_PIECES:
                raise ValueError(f"{example.origin}: {longest:,} subwords are too many; the limit is {MAX_PIECES:,}")

    def __call__(self, positions: list[int]) -> Data:
        """`x`, `node_type`, `edge_index`, `edge_type` and `batch`."""
        return self._collate([self.examples[position] for position in positions])

    def for_training(self, positions: list[int], swapper: NameSwapper | None, share: float, seed: str) -> Data:
        """Adds `target` and `target_graph`, with the names of about `share` of the graphs swapped."""
        rng, examples = random.Random(f"{seed} {positions[0]}"), []
        for position in positions:
            example = self.examples[position]
            if swapper is not None and rng.random() < share:
                labels, references = swapper(example.labels, example.references, rng)
                example = example._replace(labels=labels, references=references)
            examples.append(example)
        data = self._collate(examples)
        rows = [[*self.vocabulary.encode(sentence), END] for example in examples for sentence in example.references]
        length = max(map(len, rows))
        data.target = torch.from_numpy(np.array([row + [PAD] * (length - len(row)) for row in rows], np.int64))
        data.target_graph = torch.repeat_interleave(torch.tensor([len(example.references) for example in examples]))
        return data

    def training_order(self, count: int, max_pairs: int, seed: Sequence[int]) -> list[list[int]]:
        """About `count` batches in random order, each of graphs of like size, and with like numbers of tokens."""
        rng, tokens = np.random.default_rng(seed), np.array([sum(lengths) for lengths in self.lengths])
        order = np.argsort(self.sizes * rng.uniform(*_SIZE_JITTER, len(tokens)))
        before = tokens[order].cumsum() - tokens[order]
        groups = np.split(order, np.flatnonzero(np.diff(before * count // tokens.sum())) + 1)
        batches = [batch for group in groups for batch in _capped(group, self.sizes, max_pairs, None)]
        return [batches[index] for index in rng.permutation(len(batches))]

    def by_size(self, max_pairs: int, max_graphs: int) -> list[list[int]]:
        return _capped(np.argsort(self.sizes, kind="stable"), self.sizes, max_pairs, max_graphs)

    def _pieces(self, example: Example) -> list[list[int]]:
        encoders = self.vocabulary.encode, self.vocabulary.encode_relation
        return [encoders[flag](label) for label, flag in zip(example.labels, example.is_relation, strict=True)]

    def _collate(self, examples: list[Example]) -> Data:
        pieces = [label for example in examples for label in self._pieces(example)]
        counts, sizes = torch.tensor([len(label) for label in pieces]), [len(example.labels) for example in examples]
        firsts = np.cumsum([0, *sizes[:-1]]).tolist()
        edge_index, edge_type = split_nodes(
            torch.cat([example.edge_index + first for example, first in zip(examples, firsts, strict=True)], dim=1),
            torch.cat([example.edge_type for example in examples]),
            counts,
        )
        is_relation = torch.tensor([flag for example in examples for flag in example.is_relation])
        node_type, ends = (4 * is_relation).repeat_interleave(counts), counts.cumsum(0)
        node_type[ends - counts] += 2
        node_type[ends - 1] += 1
        return Data(
            x=torch.tensor(list(chain.from_iterable(pieces))),
            node_type=node_type,
            edge_index=edge_index,
            edge_type=edge_type,
            batch=torch.repeat_interleave(torch.tensor(sizes)).repeat_interleave(counts),
        )


def _capped(positions: np.ndarray, sizes: np.ndarray, max_pairs: int, max_graphs: int | None) -> list[list[int]]:
    sampler = SizeBatchSampler(sizes[positions], max_pairs, max_graphs=max_graphs, rank=0, world_size=1)
    return [positions[batch].tolist() for batch in sampler]
