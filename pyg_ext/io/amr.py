"""Abstract Meaning Representation, in PENMAN notation."""

import re
from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from .._extras import needs_extra
from .text_records import MAX_DEPTH, Record, RecordError, check_length, single_spaced

# An unclosed string matches too, or a line of stray quotes would take quadratic time.
_STRING_OR_BRACKET = re.compile(r'"(?:[^"\\]|\\.)*+"?|[()]')
_ALIGNMENT = re.compile(r"~(?:[a-zA-Z]\.?)?\d+(?:,\d+)*$")
_SENSE = re.compile(r"(?<=.)-\d{2,3}$")
_FIELD = re.compile(r"(?:^|\s)::(?=[a-z])")


def parse_amr_file(lines: list[str]) -> Iterator[Record]:
    """Graphs with their `# ::key value` comments. Blank lines between them are optional."""
    fields: dict[str, str] = {}
    graph: list[str] = []
    first = depth = characters = 0
    for number, line in enumerate(lines, 1):
        text = line.strip()
        if text.startswith("#"):
            found = dict(_fields(text))
            if graph and found:
                raise RecordError(first, f"the graph lacks {depth} closing bracket(s)")
            if "snt" in found and "snt" in fields:
                raise RecordError(first, "this sentence has no graph")
            first, text = number if "snt" in found else first, ""
            fields |= found
        if not graph and not text:
            continue
        if not graph:
            first, characters = number, 0
        graph.append(text)
        characters += len(text)
        check_length(first, characters)
        depth = _depth_after(text, depth, number)
        if not depth:
            record = _parse("\n".join(graph), first)
            sentence = fields.get("snt") or fields.get("tok")
            record.references, record.name = [sentence] if sentence else [], fields.get("id", "")
            yield record
            fields, graph = {}, []
    if graph:
        raise RecordError(first, f"the graph lacks {depth} closing bracket(s)")
    if "snt" in fields:
        raise RecordError(first, "this sentence has no graph")


def parse_amr(text: str, line: int) -> Record:
    """One graph, from a field of the record on `line`."""
    try:
        records = list(parse_amr_file(text.split("\n")))
    except RecordError as error:
        raise RecordError(line, error.problem) from error
    if len(records) != 1:
        raise RecordError(line, f"expected one AMR graph, not {len(records)}")
    return replace(records[0], line=line)


def _fields(comment: str) -> Iterator[tuple[str, str]]:
    for field in _FIELD.split(comment.lstrip("#"))[1:]:
        key, _, value = single_spaced(field).partition(" ")
        yield key, value


def _depth_after(text: str, depth: int, line: int) -> int:
    """Counts brackets ahead of `penman`, which recurses on them and ignores what follows a graph."""
    if not depth and not text.startswith("("):
        raise RecordError(line, f"expected a graph in brackets, not {text[:40]!r}")
    for match in _STRING_OR_BRACKET.finditer(text):
        depth += {"(": 1, ")": -1}.get(match[0], 0)
        if depth > MAX_DEPTH:
            raise RecordError(line, f"the graph is nested more than {MAX_DEPTH} deep")
        if not depth:
            rest = text[match.end() :].strip()
            if rest and not rest.startswith("#"):
                raise RecordError(line, f"unexpected {rest[:40]!r} after the graph's last bracket")
            break
    return depth


def _parse(text: str, line: int) -> Record:
    with needs_extra("train"):
        import penman
    try:
        top = penman.parse(text).node
    except penman.DecodeError as error:
        raise RecordError(line + (error.lineno or 1) - 1, f"this is not PENMAN notation ({error.message})") from error

    concepts: dict[str, str] = {}
    for variable, concept in _definitions(top, line):
        if concepts.setdefault(variable, concept) != concept:
            raise RecordError(line, f"the variable {variable} is both {concepts[variable]} and {concept}")
    record, places = Record(line, "amr", [], []), {}

    def place(atom: str) -> int:
        if atom not in concepts:
            record.nodes.append(_unquoted(atom))
            return len(record.nodes) - 1
        if atom not in places:
            places[atom] = len(record.nodes)
            record.nodes.append(_unquoted(_SENSE.sub("", concepts[atom])))
        return places[atom]

    def visit(variable: str, branches: list[tuple[str, Any]]) -> None:
        source = place(variable)
        for role, target in branches[1:]:
            role = _ALIGNMENT.sub("", role)
            if target is None:
                raise RecordError(line, f"the role {role} of {variable} has no value")
            if role == ":wiki":
                continue
            is_atom = isinstance(target, str)
            record.edges.append((source, role, place(_ALIGNMENT.sub("", target) if is_atom else target[0])))
            if not is_atom:
                visit(*target)

    visit(*top)
    return record


def _definitions(node: tuple[Any, list[tuple[str, Any]]], line: int) -> Iterator[tuple[str, str]]:
    variable, branches = node
    if not branches or branches[0][0] != "/" or branches[0][1] is None:
        raise RecordError(line, f"the node ({variable or ''} has no concept: write (variable / concept)")
    yield variable, _ALIGNMENT.sub("", branches[0][1])
    for _, target in branches[1:]:
        if isinstance(target, tuple):
            yield from _definitions(target, line)


def _unquoted(atom: str) -> str:
    return single_spaced(re.sub(r'\\(["\\])', r"\1", atom[1:-1])) or atom if atom.startswith('"') else atom
