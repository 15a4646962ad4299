"""Writing and scoring sentences with a trained graph-to-text run."""

import warnings
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any, TextIO

from torch_geometric.data import Data

from .._checks import check_count
from ..io.models import load_model
from ..io.text import read_text_graphs
from ..nn import GraphToSequence
from .runs import model_folder, read_run
from .text_batches import TextBatches, to_examples
from .text_scores import TOKENISATION, text_scores
from .vocabulary import Vocabulary

VOCABULARY_FILE = "vocabulary.model"
_SEARCH_PAIRS, _SEARCH_ROWS = 500_000, 320


class TextRun:
    """A finished run of `pyg-ext train text`. Move `model` to another device to search there."""

    def __init__(self, folder: str | Path) -> None:
        folder = Path(folder)
        self.settings = read_run(folder)["settings"]
        self.vocabulary = Vocabulary.load(folder / VOCABULARY_FILE)
        model = load_model(model_folder(folder))
        if not isinstance(model, GraphToSequence) or model.vocab_size != len(self.vocabulary):
            raise ValueError(f"The model in {folder} does not fit its {VOCABULARY_FILE}")
        self.model = model

    def predict(
        self, inputs: Sequence[Data], *, beam_size: int | None = None, max_length: int | None = None
    ) -> list[str]:
        """One sentence for each graph of `inputs`, which are as :func:`~pyg_ext.io.read_text_graphs` returns them.

        Args:
            beam_size: By default the run's.
            max_length: In subwords; by default twice the longest training sentence.
        """
        if isinstance(inputs, str | Path | Data):
            raise ValueError("'inputs' must be a list of graphs, such as read_text_graphs(path) returns")
        search = self._search_settings(beam_size, max_length)
        other = next((graph for graph in inputs if getattr(graph, "kind", None) not in (None, *self.kinds)), None)
        if other is not None:
            raise ValueError(
                f"{getattr(other, 'origin', 'inputs')}: this graph is of kind '{other.kind}', but the run was trained "
                f"on {' and '.join(map(repr, self.kinds))}"
            )
        batches = TextBatches(to_examples(inputs, "dependency" in self.kinds), self.vocabulary)
        found: dict[int, list[int]] = {}
        for positions in search_batches(batches, search["beam_size"]):
            found.update(zip(positions, generate(self.model, batches(positions), search), strict=True))
        return to_sentences([found[position] for position in range(len(found))], batches, search["max_length"])

    def predict_file(
        self, path: str | Path, out: TextIO, *, beam_size: int | None = None, max_length: int | None = None
    ) -> None:
        """Writes a line for each graph of `path`. The options are those of :meth:`predict`."""
        sentences = self.predict(read_text_graphs(path), beam_size=beam_size, max_length=max_length)
        out.writelines(f"{sentence}\n" for sentence in sentences)

    def evaluate_file(
        self,
        path: str | Path,
        *,
        targets: str | Path | None = None,
        beam_size: int | None = None,
        max_length: int | None = None,
    ) -> dict[str, Any]:
        """Scores the graphs of `path` against their references, or against the sentences of `targets`."""
        graphs, search = read_text_graphs(path, targets=targets), self._search_settings(beam_size, max_length)
        if self.settings["translates"] and targets is None and "dependency" in self.kinds:
            raise ValueError("This run translates: give the translations with --targets")
        check_references(graphs)
        sentences = self.predict(graphs, beam_size=beam_size, max_length=max_length)
        return {**score_report(sentences, graphs, self.settings["categories"]), "tokenisation": TOKENISATION, **search}

    @property
    def kinds(self) -> list[str]:
        """The kinds of graph that the run was trained on."""
        return self.settings["graph_kinds"]

    def _search_settings(self, beam_size: int | None, max_length: int | None) -> dict[str, Any]:
        given = {"beam_size": beam_size, "max_length": max_length, "length_penalty": None}
        search = {name: self.settings[name] if value is None else value for name, value in given.items()}
        for name in ("beam_size", "max_length"):
            check_count(name, search[name])
        return search


def check_references(graphs: Sequence[Data]) -> None:
    missing = [graph for graph in graphs if not graph.references]
    if missing:
        raise ValueError(
            f"{missing[0].origin}: the graph has no sentence ({len(missing)} of {len(graphs)} have none). Give it as "
            f"'text' in JSON Lines, '# ::snt' in AMR, '# text =' in CoNLL-U or <lex> in XML, or use --targets"
        )


def search_batches(batches: TextBatches, beam_size: int) -> list[list[int]]:
    return batches.by_size(_SEARCH_PAIRS, max(1, _SEARCH_ROWS // beam_size))


def generate(model: GraphToSequence, data: Data, search: dict[str, Any]) -> list[list[int]]:
    data = data.to(model.output_bias.device)
    node_type = data.node_type if model.node_types else None
    return model.generate(data.x, data.edge_index, data.edge_type, data.batch, node_type=node_type, **search)


def to_sentences(found: list[list[int]], batches: TextBatches, max_length: int) -> list[str]:
    cut = [example.origin for ids, example in zip(found, batches.examples, strict=True) if len(ids) == max_length]
    if cut:
        warnings.warn(
            f"{len(cut)} sentence(s) reached the limit of {max_length} subwords, the first for {cut[0]}", stacklevel=2
        )
    return [batches.vocabulary.decode(ids) for ids in found]


def score_report(sentences: Sequence[str], graphs: Sequence[Data], categories: Collection[str]) -> dict[str, Any]:
    """The scores of all the graphs. Where they differ, also those of each `split`, and of the categories that were
    `seen` and `unseen` in training."""

    def scores(positions: Sequence[int]) -> dict[str, Any]:
        return text_scores([sentences[at] for at in positions], [graphs[at].references for at in positions])

    def by_group(names: list[str]) -> dict[str, Any]:
        groups = {name: [at for at, own in enumerate(names) if own == name] for name in dict.fromkeys(names)}
        return {name: scores(positions) for name, positions in groups.items() if name and len(groups) > 1}

    report = scores(range(len(graphs)))
    if categories:
        report |= by_group(
            [graph.category and ("seen" if graph.category in categories else "unseen") for graph in graphs]
        )
    splits = by_group([graph.split for graph in graphs])
    return report | {"splits": splits} if splits else report
