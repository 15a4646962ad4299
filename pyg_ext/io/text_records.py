"""What the parsers of text graphs share."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, field

MAX_DEPTH = 100
MAX_RECORD_CHARACTERS = 1_000_000


class RecordError(ValueError):
    """A malformed record. The reader adds the file's name."""

    def __init__(self, line: int, problem: str) -> None:
        super().__init__(f"line {line}: {problem}")
        self.problem = problem


@dataclass
class Record:
    """One graph, as a parser found it."""

    line: int
    kind: str  # "amr", "triples" or "dependency"
    nodes: list[str]
    edges: list[tuple[int, str, int]]
    references: list[str] = field(default_factory=list)
    name: str = ""
    category: str = ""
    split: str = ""


def check_length(line: int, characters: int) -> None:
    if characters > MAX_RECORD_CHARACTERS:
        raise RecordError(line, f"the record has more than {MAX_RECORD_CHARACTERS:,} characters")


def single_spaced(text: str) -> str:
    return " ".join(text.split())


def from_triples(line: int, triples: Iterable[Sequence[str]]) -> Record:
    """One node per distinct subject or object, compared before cleaning."""
    nodes: dict[str, int] = {}
    edges = []
    for triple in triples:
        parts = [part.strip() for part in triple]
        if len(parts) != 3 or not all(parts):
            raise RecordError(line, f"a triple needs a subject, a predicate and an object, not {list(triple)!r:.200}")
        source, target = (nodes.setdefault(entity, len(nodes)) for entity in parts[::2])
        edges.append((source, _cleaned(re.sub("(?<=[a-z])(?=[A-Z])", " ", parts[1])), target))
    if not edges:
        raise RecordError(line, "the record has no triples")
    return Record(line, "triples", [_cleaned(entity) for entity in nodes], edges)


def _cleaned(label: str) -> str:
    return single_spaced(label.replace("_", " ").replace('"', "")) or label
