"""Streaming the rows of a molecule table, however it was saved. The SMILES show where the table is and how it is
cut."""

import codecs
import csv
import gzip
import io
import re
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple, TextIO

from .smiles import parse_smiles

Row = tuple[int, list[str]]  # the line it starts on, and its cells

_WHITESPACE = " "
_DELIMITERS = (",", ";", "\t", "|", _WHITESPACE)
_SAMPLE_ROWS = 60
_BINARY_STARTS = {
    b"PK\x03\x04": "an Excel or zip file",
    b"\xd0\xcf\x11\xe0": "an Excel file",
    b"PAR1": "a Parquet file",
}


def _as_windows_1252(error: UnicodeError) -> tuple[str, int]:
    assert isinstance(error, UnicodeDecodeError)
    return error.object[error.start : error.end].decode("cp1252", errors="replace"), error.end


codecs.register_error("pyg_ext.windows_1252", _as_windows_1252)


@contextmanager
def open_text(path: Path) -> Iterator[TextIO]:
    """Opens UTF-8, UTF-16 or Windows-1252 text, gzipped or not, whatever its name."""
    if path.exists() and not path.is_file():
        raise ValueError(f"{path} is not a regular file")
    with path.open("rb") as file:
        is_gzipped = file.read(2) == b"\x1f\x8b"
    try:
        with gzip.open(path) if is_gzipped else path.open("rb") as raw:
            start = raw.read(4)
            raw.seek(0)
            if start in _BINARY_STARTS:
                raise ValueError(f"{path} is {_BINARY_STARTS[start]}: save it as CSV")
            if start.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
                yield io.TextIOWrapper(raw, "utf-16")
            elif 0 in start:
                yield io.TextIOWrapper(raw, "utf-16-le" if start[0] else "utf-16-be")
            else:
                yield io.TextIOWrapper(raw, "utf-8-sig", errors="pyg_ext.windows_1252")
    except (EOFError, zlib.error, gzip.BadGzipFile, UnicodeDecodeError) as error:
        raise ValueError(f"{path} is damaged, or is not text: {error}") from error


def plain_name(name: str) -> str:
    """A column name without its letter case, spacing and separators."""
    return re.sub(r"[\s_.#-]+", " ", name).strip().casefold()


def find_column(name: str, columns: list[str], path: Path) -> int:
    """The position of the column `name`: as spelled, or failing that in any letter case and spacing."""
    for normalise in (str, plain_name, lambda text: plain_name(text).replace(" ", "")):
        matches = [index for index, column in enumerate(columns) if normalise(column) == normalise(name)]
        if len(matches) > 1:
            raise ValueError(f"{path} has {len(matches)} columns named {name!r}: rename all but one")
        if matches:
            return matches[0]
    raise ValueError(f"{path} has no column {name!r}. Its columns are {', '.join(map(repr, columns))}")


class _Guess(NamedTuple):
    """One reading of the sample. The greater is the likelier."""

    is_named: bool
    molecules: int
    delimiter: str
    column: int
    header: Row | None


class Table:
    """A delimited file with a column of SMILES.

    Attributes:
        columns: The names in the header; without one, `smiles` and `column_<number>`.
        smiles_index: The position of the SMILES column.
    """

    def __init__(self, path: Path, smiles_column: str | None, preferred: str | None = None) -> None:
        self.path = path
        with open_text(path) as file:
            lines = list(islice((line for line in file if line.strip(" \t\n,;")), _SAMPLE_ROWS))
        if not lines:
            raise ValueError(f"{path} is empty")
        samples = {delimiter: list(_rows(lines, delimiter, path, strict=False)) for delimiter in _DELIMITERS}
        guesses = [guess for delimiter, rows in samples.items() for guess in _guesses(rows, delimiter, smiles_column)]
        if not guesses:
            raise ValueError(f"Found no column of SMILES in {path}: name it with --smiles-column")
        best = max(guesses, key=lambda guess: guess[:2])
        self.delimiter, rows = best.delimiter, samples[best.delimiter]
        self._rows_to_skip = 0 if best.header is None else rows.index(best.header) + 1
        if best.header is not None:
            self.columns = [name.strip() for name in best.header[1]]
        elif self.delimiter == _WHITESPACE and best.column == 0:
            self.columns = ["smiles", "name"]
        else:
            width = max(len(cells) for _, cells in rows)
            self.columns = ["smiles" if index == best.column else f"column_{index + 1}" for index in range(width)]
        while len(self.columns) > best.column + 1 and not self.columns[-1]:  # a spreadsheet's trailing separators
            self.columns.pop()
        rivals = [
            guess.column
            for guess in guesses
            if (guess.delimiter, guess.is_named) == (best.delimiter, best.is_named)
            and 2 * guess.molecules >= best.molecules
        ]
        self.smiles_index = (
            self._choose(rivals, preferred or "smiles")
            if smiles_column is None
            else find_column(smiles_column, self.columns, path)
        )

    def _choose(self, candidates: list[int], preferred: str) -> int:
        exact = [index for index in candidates if plain_name(self.columns[index]) == plain_name(preferred)]
        if len(candidates) > 1 and len(exact) != 1:
            names = ", ".join(repr(self.columns[index]) for index in candidates)
            raise ValueError(f"{self.path} has SMILES in several columns ({names}): choose with --smiles-column")
        return (exact or candidates)[0]

    def __iter__(self) -> Iterator[Row]:
        """The rows below the header, each with one cell per column. Blank rows and comments are no rows."""
        width = len(self.columns)
        with open_text(self.path) as file:
            for line, cells in islice(_rows(file, self.delimiter, self.path, strict=True), self._rows_to_skip, None):
                if cells[0].startswith("#") and (self.delimiter == _WHITESPACE or not any(cells[1:])):
                    continue
                if any(cells[width:]):
                    if self.delimiter != _WHITESPACE:
                        raise ValueError(
                            f"{self.path}, line {line}: {len(cells)} cells for {width} columns. A cell that holds "
                            f"{self.delimiter!r} must be in double quotes"
                        )
                    cells[width - 1] = " ".join(cells[width - 1 :])  # a name may hold spaces
                yield line, (cells + [""] * width)[:width]


def _rows(lines: Iterable[str], delimiter: str, path: Path, strict: bool) -> Iterator[Row]:
    if delimiter == _WHITESPACE:
        # A CXSMILES extension, |...|, belongs to the SMILES before it.
        cut = (re.findall(r"\S+(?: \|[^|]*\|)?", line) for line in lines)
        yield from ((number, cells) for number, cells in enumerate(cut, 1) if cells)
        return
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True, strict=strict), 1
    try:
        for raw_cells in reader:
            cells = [cell.strip() for cell in raw_cells]
            if any(cell.strip(" \t,;") for cell in cells):
                yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        if strict:
            raise ValueError(f"{path}, line {line}: a double quote is unbalanced or misplaced ({error})") from error


def _count_atoms(text: str) -> int:
    try:
        return parse_smiles(text).GetNumAtoms()
    except ValueError:
        return 0


def _guesses(rows: list[Row], delimiter: str, smiles_column: str | None) -> Iterator[_Guess]:
    def is_wanted(name: str) -> bool:
        return "smiles" in name.casefold() if smiles_column is None else plain_name(name) == plain_name(smiles_column)

    for column in range(max((len(cells) for _, cells in rows), default=0)):
        atoms = [_count_atoms(cells[column]) if column < len(cells) else 0 for _, cells in rows]
        first = next((index for index, count in enumerate(atoms) if count), None)
        above = [row for row in rows[:first] if column < len(row[1]) and _could_be_header(row[1], column)]
        width = 0 if first is None else len(rows[first][1])
        # Of the rows above the first molecule: one that names the column, else the first of the fullest.
        header = max(
            above,
            key=lambda row: (min(sum(map(bool, row[1])), width), is_wanted(row[1][column])),
            default=None,
        )
        header = next((row for row in reversed(above) if plain_name(row[1][column]) == "smiles"), header)
        is_named = header is not None and is_wanted(header[1][column])
        if first is not None and (is_named or max(atoms) > 2):  # flags such as N and NO parse as SMILES too
            yield _Guess(is_named, sum(map(bool, atoms)), delimiter, column, header)
        elif header is not None and plain_name(header[1][column]) == plain_name(smiles_column or "smiles"):
            yield _Guess(False, 0, delimiter, column, header)
        elif first is not None and column == 0:
            yield _Guess(False, 1, delimiter, column, header)


def _could_be_header(cells: list[str], column: int) -> bool:
    """Tells a header from a first row whose SMILES is merely wrong."""
    name = cells[column]
    if "smiles" in name.casefold():
        return True
    is_word = re.fullmatch(r"[^\W\d][\w .-]*", name) and not re.fullmatch(r"([BCNOPSFIbcnops\d.]|Cl|Br)+", name)
    return bool(is_word) and not any(re.fullmatch(r"[-+]?\d+([.,]\d+)?", cell) for cell in cells)
