"""Molecules and their measurements, from a chemist's own file."""

import re
import warnings
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch_geometric.data import Data

from .sdf import SdfTable, is_sdf
from .smiles import from_smiles
from .tables import Table, find_column, plain_name
from .values import decimal_mark, is_gap, is_value, parse_value, relation_sign

_IDENTIFIER = re.compile(r"(^| )(c?id|sid|idx|index|name|no|nr|num|number|row|unnamed.*)$|^$")
_RELATION_WORDS = re.compile(r"\b(relation|operator|qualifier|modifier|value)\b")
_SAMPLE_ROWS = 1000


class Record(NamedTuple):
    line: int
    cells: list[str]
    graph: Data | None  # None if the molecule could not be read


class MoleculeFile:
    """A CSV, TSV, .smi or SD file, gzipped or not. Iterating streams its records, and warns of each bad molecule.

    `preferred` names the SMILES column only if the file has several.
    """

    def __init__(self, path: str | Path, smiles_column: str | None = None, preferred: str | None = None) -> None:
        self.path = Path(path)
        self._table = SdfTable(self.path) if is_sdf(self.path) else Table(self.path, smiles_column, preferred)
        self.columns = self._table.columns
        self.smiles_index = self._table.smiles_index
        if isinstance(self._table, SdfTable) and smiles_column is not None:
            self.smiles_index = self.index(smiles_column)
        # Spreadsheets choose semicolons where the comma is the decimal mark. A point in a number says otherwise.
        cells = [cell for _, row in islice(self._table, _SAMPLE_ROWS) for cell in row]
        assumed = (
            "," if self._table.delimiter == ";" and any("," in cell and is_value(cell) for cell in cells) else None
        )
        self.decimal_mark = decimal_mark(cells) or assumed

    def index(self, column: str) -> int:
        return find_column(column, self.columns, self.path)

    def __iter__(self) -> Iterator[Record]:
        for line, cells in self._table:
            try:
                if not cells[self.smiles_index]:
                    raise ValueError("the structure is missing or cannot be read")
                graph = from_smiles(cells[self.smiles_index])
            except ValueError as error:
                graph = None
                warnings.warn(f"{self.path}, line {line}: {error}", stacklevel=2)
            yield Record(line, cells, graph)

    def molecules(self) -> list[Record]:
        """The records whose molecule could be read."""
        records = [record for record in self if record.graph is not None]
        if not records:
            raise ValueError(f"{self.path} holds no readable molecule")
        return records

    def only_target(self, records: list[Record]) -> str:
        """The one column that holds measurements; if there is not exactly one, an error lists the candidates."""
        candidates = [
            name
            for index, name in enumerate(self.columns)
            if index != self.smiles_index and _could_be_target(name, _column(records, index))
        ]
        if not candidates:
            names = ", ".join(map(repr, self.columns))
            raise ValueError(f"{self.path} has no column of measurements: choose one of {names} with --target")
        if len(candidates) > 1:
            names = ", ".join(map(repr, candidates))
            raise ValueError(f"{self.path} has several possible targets: choose among {names} with --target")
        return candidates[0]

    def labelled(self, records: list[Record], targets: Sequence[str]) -> list[Data]:
        """The records' graphs with `line`, and if there are targets `y` and `y_bound`, `[1, targets]` each."""
        indices = [self.index(target) for target in targets]
        if len(set(indices)) < len(indices):
            raise ValueError(f"A target is named twice in {', '.join(map(repr, targets))}")
        relations = self._relation_columns(records, indices) if indices else {}
        labels = np.zeros((len(records), 2, len(indices)))
        for task, index in enumerate(indices):
            labels[:, :, task] = self._measurements(records, index, relations.get(index))
        graphs = []
        for record, (y, bound) in zip(records, torch.from_numpy(labels).float(), strict=True):
            assert record.graph is not None
            graphs.append(record.graph.update({"line": record.line}))
            if indices:
                graphs[-1].y, graphs[-1].y_bound = y[None], bound[None]
        return graphs

    def _measurements(self, records: list[Record], index: int, relation_index: int | None) -> list[tuple[float, int]]:
        name, cells = self.columns[index], _column(records, index)
        mark, values = decimal_mark(cells), []
        if mark is None:
            mark = self.decimal_mark
            if mark == "," and (dotted := next((cell for cell in cells if "." in cell and is_value(cell)), None)):
                mark = "."
                warnings.warn(
                    f"{self.path} has decimal commas, but the point in {name!r}, as in {dotted}, is read as a decimal "
                    f"point too. If it marks thousands, remove it",
                    stacklevel=4,
                )
        for record, cell in zip(records, cells, strict=True):
            try:
                value, sign = parse_value(cell, mark)
            except ValueError as error:
                raise ValueError(f"{self.path}, line {record.line}, column {name!r}: {error}") from None
            if relation_index is not None and not is_gap(cell):
                sign = sign or relation_sign(record.cells[relation_index]) or 0
            values.append((value, sign))
        if bounds := [record.line for record, (_, sign) in zip(records, values, strict=True) if sign]:
            source = "" if relation_index is None else f", going by {self.columns[relation_index]!r}"
            warnings.warn(
                f"{self.path}: {len(bounds)} values of {name!r} are bounds{source} (the first is on line {bounds[0]}). "
                f"A prediction past its bound counts as no error",
                stacklevel=4,
            )
        self._check_units(records, name)
        return values

    def _check_units(self, records: list[Record], target: str) -> None:
        for index, name in enumerate(self.columns):
            rest, is_unit = re.subn(r"\bunits?\b", "", plain_name(name))
            if is_unit and _stem(rest) in ("", _stem(target)) and len(units := set(_column(records, index)) - {""}) > 1:
                listed = ", ".join(sorted(units))
                warnings.warn(f"{self.path}: {name!r} mixes {listed}, but {target!r} is used as it is", stacklevel=5)

    def _relation_columns(self, records: list[Record], targets: list[int]) -> dict[int, int]:
        """Maps a column to the one that holds its `>` and `<`. A relation is never moved to a column derived from its
        own, such as a pIC50, for which it would point the wrong way."""
        owners = {}
        for index, name in enumerate(self.columns):
            signs = [relation_sign(cell) for cell in _column(records, index)]
            if not any(signs) or 2 * signs.count(None) > len(signs):
                continue
            if None in signs:
                record = records[signs.index(None)]
                raise ValueError(f"{self.path}, line {record.line}: {record.cells[index]!r} in {name!r} is no relation")
            others = [other for other in range(len(self.columns)) if other not in (index, self.smiles_index)]
            numeric = [other for other in others if _could_be_target(self.columns[other], _column(records, other))]
            namesakes = [other for other in numeric if _stem(self.columns[other]) == _stem(name)]
            beside = [other for other in (index + 1, index - 1) if other in numeric]
            if found := namesakes or beside or (numeric if len(numeric) == 1 else []):
                owners[found[0]] = index
            if not found or (not namesakes and found[0] not in targets):
                warnings.warn(
                    f"{self.path}: the bounds in {name!r} are not used. If they belong to a target, name that column "
                    f"'{self.columns[targets[0]]} relation'",
                    stacklevel=4,
                )
        return owners


def _stem(name: str) -> str:
    """What `Standard Relation` and `Standard Value` share."""
    return " ".join(_RELATION_WORDS.sub("", plain_name(name)).split())


def _column(records: list[Record], index: int) -> list[str]:
    return [record.cells[index] for record in records]


def _could_be_target(name: str, cells: list[str]) -> bool:
    filled = [cell for cell in cells if not is_gap(cell)]
    is_identifier = _IDENTIFIER.search(plain_name(name)) and all(cell.isdigit() for cell in filled)
    return not is_identifier and 2 * sum(map(is_value, filled)) > len(filled)


def read_molecules(path: str | Path, targets: Sequence[str] = (), *, smiles_column: str | None = None) -> list[Data]:
    """Reads a CSV, TSV, .smi or SD file, gzipped or not.

    Args:
        path: The file.
        targets: The columns (in an SD file, the data fields) to read as labels.
        smiles_column: Needed only if several columns hold SMILES.

    Returns:
        The graphs in file order, as :func:`from_smiles` makes them, each with its `line`. With targets, `y` is
        `[1, targets]` with NaN for gaps, and `y_bound` is 1 for a value like `>10`, -1 for one like `<10`, else 0.
        A molecule that cannot be read is left out, with a warning that gives its line.
    """
    file = MoleculeFile(path, smiles_column)
    return file.labelled(file.molecules(), [targets] if isinstance(targets, str) else targets)
