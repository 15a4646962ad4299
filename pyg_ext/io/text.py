"""Reading labelled graphs and their sentences."""

import re
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

import torch
from torch_geometric.data import Data

from .._checks import check_count
from .amr import parse_amr_file
from .text_files import contents, decode_lines
from .text_formats import parse_conllu, parse_json_lines, parse_webnlg
from .text_records import Record, RecordError, single_spaced

Parser = Callable[[list[str]], Iterable[Record]]

_FORMATS = "AMR, CoNLL-U, WebNLG XML or JSON Lines"
_OPENINGS: dict[str, Parser] = {
    r"\(": parse_amr_file,
    r"[\d.-]+\t": parse_conllu,
    "<(?!!DOCTYPE html|html)": parse_webnlg,
    r"[{\[]": parse_json_lines,
}
_SUFFIXES: dict[str, Parser] = {
    ".amr": parse_amr_file,
    ".conllu": parse_conllu,
    ".xml": parse_webnlg,
    ".jsonl": parse_json_lines,
}


def read_text_graphs(path: str | Path, *, targets: str | Path | None = None, max_nodes: int = 2000) -> list[Data]:
    """Reads AMR in PENMAN notation, CoNLL-U, WebNLG XML or JSON Lines, telling them apart by their content.

    Args:
        path: A file, which may be gzipped; a tar archive; or a folder of these.
        targets: Sentences that replace the references, as for translation: a text file with a line for each graph, or
            CoNLL-U, which is paired by `sent_id`.
        max_nodes: A graph with more nodes and edges than this, together, is refused.

    Returns:
        For each record, in order, a `Data` with `node_text` (a string per node), `edge_index`, `edge_text` (a string
        per edge) and `references` (maybe empty). It also has the strings `kind` (`"amr"`, `"triples"` or
        `"dependency"`), `origin` (file and line), and `name`, `category` and `split`, which may be empty.
    """
    check_count("max_nodes", max_nodes)
    graphs: list[Data] = []
    skipped = []
    for name, data in contents(Path(path)):
        is_alone = name == str(Path(path))
        parse = _parser(name, data)
        if parse is None and is_alone and data.strip():
            raise ValueError(f"{name} does not begin like {_FORMATS}")
        found = [] if parse is None else _graphs(name, parse, decode_lines(name, data), max_nodes)
        graphs += found
        skipped += [] if found else [name]
    if not graphs:
        raise ValueError(f"{path} holds no graphs in {_FORMATS}")
    if skipped:
        warnings.warn(f"Skipped {len(skipped)} file(s) without graphs: {', '.join(skipped[:5])}", stacklevel=2)
    if targets is not None:
        for graph, sentence in zip(graphs, _target_sentences(graphs, Path(targets)), strict=True):
            graph.references = [sentence]
    return graphs


def _parser(name: str, data: bytes) -> Parser | None:
    """Goes by the first line that is not a comment, and failing that by the name or the comments."""
    start = data[: 2**20].replace(b"\0", b"").decode("ascii", "ignore")  # the openings are ASCII in any encoding
    lines = [line.strip() for line in start.splitlines()]
    opening = next((line for line in lines if line and not line.startswith("#")), "")
    for pattern, parse in _OPENINGS.items():
        if re.match(pattern, opening):
            return parse
    if "# ::snt" in start:
        return parse_amr_file
    return _SUFFIXES.get(Path(name.removesuffix(".gz")).suffix.lower()) if opening else None


def _graphs(name: str, parse: Parser, lines: list[str], max_nodes: int) -> list[Data]:
    try:
        return [_graph(name, record, max_nodes) for record in parse(lines)]
    except RecordError as error:
        raise ValueError(f"{name}, {error}") from error


def _graph(file: str, record: Record, max_nodes: int) -> Data:
    size = len(record.nodes) + len(record.edges)
    if size > max_nodes:
        raise RecordError(record.line, f"the graph has {size:,} nodes and edges, and the limit is {max_nodes:,}")
    return Data(
        num_nodes=len(record.nodes),
        node_text=record.nodes,
        edge_index=torch.tensor([[edge[end] for edge in record.edges] for end in (0, 2)], dtype=torch.long),
        edge_text=[label for _, label, _ in record.edges],
        references=record.references,
        kind=record.kind,
        origin=f"{file}, line {record.line}",
        name=record.name,
        category=record.category,
        split=record.split,
    )


def _target_sentences(graphs: Sequence[Data], path: Path) -> list[str]:
    files = list(contents(path))
    if any(re.search(rb"(?m)^1(\t[^\t\n]*){9}$", data.replace(b"\0", b"")) for _, data in files):
        return _paired_by_name(graphs, read_text_graphs(path), path)
    sentences = []
    for name, data in files:
        lines = [single_spaced(line) for line in decode_lines(name, data)]
        while lines and not lines[-1]:
            lines.pop()
        if "" in lines:
            raise ValueError(f"{name}, line {lines.index('') + 1}: the sentence is empty")
        sentences += lines
    if len(sentences) != len(graphs):
        raise ValueError(f"{path} has {len(sentences)} sentences for {len(graphs)} graphs")
    return sentences


def _paired_by_name(graphs: Sequence[Data], trees: Sequence[Data], path: Path) -> list[str]:
    names = [graph.name for graph in graphs]
    # Equal lists cover files without ids, and folders whose files each count from 1.
    if names != [tree.name for tree in trees]:
        by_name: dict[str, Data] = {}
        for tree in trees:
            if not tree.name or by_name.setdefault(tree.name, tree) is not tree:
                raise ValueError(f"{tree.origin}: each target needs a '# sent_id' of its own, to be paired by")
        for graph in graphs:
            if graph.name not in by_name:
                raise ValueError(f"{graph.origin}: {path} has no sentence with the sent_id {graph.name!r}")
        trees = [by_name[name] for name in names]
    for tree in trees:
        if not tree.references:
            raise ValueError(f"{tree.origin}: the target has no '# text' comment")
    return [tree.references[0] for tree in trees]
