"""Streaming the records of an SD file, with their line numbers, which RDKit's own reader does not give."""

import re
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

from .._extras import needs_extra
from .tables import Row, open_text, plain_name


class _Entry(NamedTuple):
    line: int
    mol_block: str
    fields: dict[str, str]


def is_sdf(path: Path) -> bool:
    with open_text(path) as file:
        return re.search(r"V[23]000 *$|^M  END", file.read(4096), re.MULTILINE) is not None


class SdfTable:
    """An SD file as a table: each record's title as `name`, its structure as `smiles`, and then its data fields."""

    delimiter = None
    smiles_index = 1

    def __init__(self, path: Path) -> None:
        self.path = path
        self._fields = list({name: None for entry in self._entries() for name in entry.fields})
        taken = set(map(plain_name, self._fields))
        self.columns = [f"sdf_{name}" if name in taken else name for name in ("name", "smiles")] + self._fields

    def __iter__(self) -> Iterator[Row]:
        """A structure that RDKit cannot read has an empty `smiles`."""
        with needs_extra("train"):
            from rdkit import Chem, rdBase

        for line, mol_block, fields in self._entries():
            with rdBase.BlockLogs():
                molecule = Chem.MolFromMolBlock(mol_block)
            title, smiles = mol_block.partition("\n")[0].strip(), "" if molecule is None else Chem.MolToSmiles(molecule)
            yield line, [title, smiles, *(fields.get(name, "") for name in self._fields)]

    def _entries(self) -> Iterator[_Entry]:
        start, lines = 1, []
        with open_text(self.path) as file:
            for number, line in enumerate(file, 1):
                if not line.startswith("$$$$"):
                    lines.append(line)
                    continue
                yield self._entry(start, "".join(lines))
                start, lines = number + 1, []
        if "".join(lines).strip():
            yield self._entry(start, "".join(lines))

    def _entry(self, line: int, text: str) -> _Entry:
        if text.count("\nM  END") > 1:
            raise ValueError(f"{self.path}, line {line}: the record holds two structures; a $$$$ line is missing")
        mol_block, end, data = text.partition("\nM  END")
        fields = re.findall(r"^>[^<\n]*<(.+)>.*\n?((?:.*\S.*\n?)*)", data, re.MULTILINE)
        return _Entry(line, mol_block + end + "\n", {name: value.strip() for name, value in fields})
