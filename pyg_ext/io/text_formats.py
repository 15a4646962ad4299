"""Parsers for CoNLL-U, WebNLG's XML and JSON Lines."""

import json
from collections.abc import Iterator
from itertools import groupby
from typing import Any, NoReturn
from xml.parsers import expat

from .._extras import needs_extra
from .amr import parse_amr
from .text_records import MAX_DEPTH, Record, RecordError, check_length, from_triples, single_spaced

_GRAPH_KEYS = ("triples", "amr", "raw_amr")
_SENTENCE_KEYS = ("text", "references", "sentence", "utt")


def parse_conllu(lines: list[str]) -> Iterator[Record]:
    """Dependency trees: the words in order, and an edge from each head, in the dependents' order."""
    for is_blank, block in groupby(enumerate(lines, 1), key=lambda entry: not entry[1].strip()):
        if not is_blank:
            yield from _tree(list(block))


def _tree(block: list[tuple[int, str]]) -> Iterator[Record]:
    with needs_extra("train"):
        from conllu.exceptions import ParseException
        from conllu.parser import parse_comment_line, parse_id_value

    record, word_lines = Record(block[0][0], "dependency", [], []), []
    comments: dict[str, str | None] = {}
    check_length(record.line, sum(len(line) for _, line in block))
    for number, line in block:
        if line.lstrip().startswith("#"):
            comments.update(parse_comment_line(line))
            continue
        columns = line.strip().split("\t")  # conllu.parse would also split a form at two spaces
        if len(columns) != 10:
            raise RecordError(number, f"expected 10 columns separated by tabs, not {len(columns)}")
        try:
            position = parse_id_value(columns[0])
        except ParseException as error:
            raise RecordError(number, str(error)) from error
        if isinstance(position, tuple):  # a multiword token or an empty node
            continue
        if position != len(record.nodes) + 1:
            raise RecordError(number, f"expected word {len(record.nodes) + 1}, not {columns[0]}")
        form, head, relation = (columns[index].strip() for index in (1, 6, 7))
        if not (form and head.isdecimal() and len(head) < 10 and relation):
            raise RecordError(number, f"the word needs a form, a head and a relation, not {[form, head, relation]}")
        if int(head):
            record.edges.append((int(head) - 1, relation, len(record.nodes)))
        record.nodes.append(form)
        word_lines.append(number)
    if not record.nodes:
        if "text" in comments:
            raise RecordError(record.line, "this sentence has no words")
        return
    _check_heads(record, word_lines)
    record.name = comments.get("sent_id") or ""
    record.references = [single_spaced(text)] if (text := comments.get("text")) else []
    yield record


def _check_heads(record: Record, word_lines: list[int]) -> None:
    heads = {word: head for head, _, word in record.edges}
    for word, head in heads.items():
        if head >= len(word_lines):
            raise RecordError(word_lines[word], f"the head is {head + 1}, but there are {len(word_lines)} words")
    while heads:
        word, path = next(iter(heads)), set()
        while word in heads:
            path.add(word)
            word = heads.pop(word)
        if word in path:
            raise RecordError(word_lines[word], "this word's heads lead back to it, and not to the root")


def parse_webnlg(lines: list[str]) -> list[Record]:
    """Each `entry`, from its `mtriple` and `lex` elements."""
    reader = _WebNLG()
    first = next(number for number, line in enumerate(lines) if line.strip())
    reader.skipped = first  # XML allows nothing before its declaration
    try:
        reader.parser.Parse("\n".join(lines[first:]).lstrip(), True)
    except expat.ExpatError as error:
        raise RecordError(first + error.lineno, f"this is not valid XML ({expat.ErrorString(error.code)})") from error
    return reader.records


class _WebNLG:
    """Reads with expat itself, which gives line numbers and lets entities be refused before any is expanded."""

    def __init__(self) -> None:
        self.parser = parser = expat.ParserCreate()
        parser.StartElementHandler, parser.EndElementHandler = self.start, self.end
        parser.CharacterDataHandler = self.characters
        parser.EntityDeclHandler = parser.SkippedEntityHandler = self.refuse_entity
        self.records: list[Record] = []
        self.open: list[tuple[str, dict[str, str], int, list[str]]] = []  # tag, attributes, line, text
        self.triples: list[list[str]] = []
        self.references: list[str] = []
        self.skipped = self.length = 0

    @property
    def line(self) -> int:
        return self.skipped + self.parser.CurrentLineNumber

    def refuse_entity(self, name: str, *_: Any) -> NoReturn:
        raise RecordError(self.line, f"XML entities are not expanded: write out the text of {name!r}")

    def start(self, tag: str, attributes: dict[str, str]) -> None:
        if len(self.open) == MAX_DEPTH:
            raise RecordError(self.line, f"elements are nested more than {MAX_DEPTH} deep")
        tag = tag.rpartition(":")[2]
        if tag == "entry":
            self.triples, self.references, self.length = [], [], 0
        self.open.append((tag, attributes, self.line, []))

    def characters(self, text: str) -> None:
        self.length += len(text)
        check_length(self.line, self.length)
        self.open[-1][3].append(text)

    def end(self, _: str) -> None:
        tag, attributes, line, parts = self.open.pop()
        text, parent = single_spaced("".join(parts)), self.open[-1][0] if self.open else None
        if tag == "mtriple":
            self.triples.append(text.split(" | "))
            from_triples(line, self.triples[-1:])  # reports a bad one at its own line
        elif text and (tag == "lex" or (tag, parent) == ("text", "lex")):
            self.references.append(text)
        elif tag == "entry":
            record = from_triples(line, self.triples)
            record.references, record.name = self.references, attributes.get("eid", "")
            record.category = attributes.get("category", "")
            self.records.append(record)


def parse_json_lines(lines: list[str]) -> Iterator[Record]:
    """One object a line, with `triples` or `amr`, and perhaps `text`, `id`, `category` and `split`."""
    for number, line in enumerate(lines, 1):
        if not line.strip():
            continue
        check_length(number, len(line))
        try:
            entry = json.loads(line)
        except RecursionError:
            raise RecordError(number, "the record is nested too deeply") from None
        except ValueError as error:
            problem = getattr(error, "msg", error)
            raise RecordError(number, f"expected one whole JSON object on each line ({problem})") from error
        yield _json_record(number, entry)


def _json_record(line: int, entry: object) -> Record:
    if not isinstance(entry, dict):
        raise RecordError(line, "expected one JSON object on each line")
    given = {key.strip().lower(): value for key, value in entry.items() if value is not None}
    graph_keys = [key for key in _GRAPH_KEYS if key in given]
    if len(graph_keys) != 1:
        raise RecordError(line, f"the record needs either 'triples' or 'amr', and has the keys {list(entry)!r:.200}")
    graph = given[graph_keys[0]]
    if graph_keys != ["triples"]:
        if not isinstance(graph, str):
            raise RecordError(line, f"'{graph_keys[0]}' must be a string in PENMAN notation")
        record = parse_amr(graph, line)
    elif isinstance(graph, list):
        record = from_triples(line, [_json_triple(line, triple) for triple in graph])
    else:
        raise RecordError(line, "'triples' must be a list of [subject, predicate, object]")

    references: list[str] = []
    for key in _SENTENCE_KEYS:
        sentences = [given[key]] if isinstance(given.get(key), str) else given.get(key, [])
        if not isinstance(sentences, list) or not all(isinstance(sentence, str) for sentence in sentences):
            raise RecordError(line, f"'{key}' must be a string or a list of strings")
        references += [single_spaced(sentence) for sentence in sentences if sentence.strip()]
    record.references = references or record.references
    record.name, record.category = str(given.get("id", record.name)), str(given.get("category", ""))
    record.split = str(given.get("split", given.get("partition", "")))
    try:
        "".join([*record.nodes, *(label for _, label, _ in record.edges), *references]).encode()
    except UnicodeEncodeError:
        raise RecordError(line, "a \\u escape is half of a surrogate pair") from None
    return record


def _json_triple(line: int, triple: object) -> list[str]:
    if isinstance(triple, str):
        return triple.split(" | ")
    if isinstance(triple, dict):
        triple = [triple.get("subject"), triple.get("predicate", triple.get("property")), triple.get("object")]
    if not isinstance(triple, list) or not all(isinstance(part, str | int | float) for part in triple):
        raise RecordError(line, f"a triple must be [subject, predicate, object], not {triple!r:.200}")
    return [part if isinstance(part, str) else json.dumps(part) for part in triple]
