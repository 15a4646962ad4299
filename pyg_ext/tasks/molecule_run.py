"""Predicting and scoring molecules with a trained run or a bare model."""

import csv
import warnings
from collections.abc import Iterable, Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any, TextIO, TypeVar

import torch
from torch import Tensor, nn
from torch_geometric.data import Data

from ..io.models import load_model
from ..io.molecules import MoleculeFile
from ..io.smiles import from_smiles
from ..io.values import spreadsheet_cell
from ..nn import Graphormer
from .graph_batches import GraphBatches
from .graphs import raw_outputs
from .runs import model_folder, read_run
from .targets import is_binary, scores_by_target

Item = TypeVar("Item")

_CHUNK = 512  # molecules held at once while streaming


class MoleculeRun:
    """One or more molecule models, and what they predict.

    Attributes:
        targets: The name of each output.
        tasks: For each, `"regression"` or `"classification"`. It is `None` for a bare model, whose outputs stay raw.
    """

    def __init__(self, folder: Path, bare_model: nn.Module | None = None) -> None:
        settings: dict[str, Any] = read_run(folder)["settings"] if bare_model is None else {}
        loaded: list[nn.Module | None] = [
            load_model(model_folder(folder, member)) for member in range(settings.get("ensemble", 0))
        ]
        self.models = [_molecule_model(model, folder) for model in loaded or [bare_model]]
        self.targets: list[str] = settings.get("targets") or list(map(str, range(self.models[0].out_channels)))
        self.tasks: list[str] | None = settings.get("tasks")
        self._smiles_column = settings.get("smiles_column")

    def predict(self, inputs: str | Iterable[str]) -> Tensor:
        """`[molecules, targets]` for SMILES, in real units or as probabilities. A bad one gets a warning and NaN."""
        return self.predict_members(inputs).mean(0)

    def predict_members(self, inputs: str | Iterable[str]) -> Tensor:
        """:meth:`predict` for each model of the ensemble: `[models, molecules, targets]`."""
        graphs = (_parse(smiles, index) for index, smiles in enumerate([inputs] if isinstance(inputs, str) else inputs))
        return torch.cat([self._members([]), *map(self._members, _chunks(graphs))], dim=1)

    def predict_file(self, path: Path, out: TextIO, *, smiles_column: str | None = None) -> None:
        """Streams a comma-separated table to `out`: each record's cells, then its predictions."""
        file, writer = self._open(path, smiles_column), csv.writer(out, lineterminator="\n")
        has_spread = len(self.models) > 1
        added = [
            f"{kind}_{target}" for kind in (("pred", "std") if has_spread else ("pred",)) for target in self.targets
        ]
        if repeated := [name for name in added if name in file.columns]:
            warnings.warn(f"{path} already has {', '.join(repeated)}: the new columns are the last ones", stacklevel=2)
        writer.writerow(spreadsheet_cell(name, None) for name in file.columns + added)
        for records in _chunks(file):
            members = self._members([record.graph for record in records])
            numbers = torch.cat([members.mean(0), members.std(0)], dim=1) if has_spread else members[0]
            for record, row in zip(records, numbers.tolist(), strict=True):
                copied = [spreadsheet_cell(cell, file.decimal_mark) for cell in record.cells]
                writer.writerow(copied + ["" if record.graph is None else f"{number:.7g}" for number in row])

    def evaluate_file(
        self, path: Path, *, target: Sequence[str] = (), smiles_column: str | None = None
    ) -> dict[str, Any]:
        """Scores each target. `target` names the file's columns, in the order of the outputs, if they are not the
        run's."""
        file = self._open(path, smiles_column)
        every_record = list(file)
        records = [record for record in every_record if record.graph is not None]
        if not records:
            raise ValueError(f"{path} holds no readable molecule")
        columns = list(target) or (self.targets if self.tasks else [file.only_target(records)])
        if len(columns) != len(self.targets):
            raise ValueError(f"The model has {len(self.targets)} outputs: give --target once for each, in order")
        graphs = file.labelled(records, columns)
        y, bound = torch.cat([graph.y for graph in graphs]).double(), torch.cat([graph.y_bound for graph in graphs])
        binary = is_binary(y).tolist()
        kinds = self.tasks or ["classification" if is_class else "regression" for is_class in binary]
        for column, kind, is_class in zip(columns, kinds, binary, strict=True):
            if kind == "classification" and not is_class:
                raise ValueError(f"{path}: the run classifies {column!r}, but that column has values besides 0 and 1")
        scores = scores_by_target(self._members(graphs).mean(0), y, bound, columns, kinds)
        return {"molecules": len(records), "unreadable": len(every_record) - len(records), "targets": scores}

    def _open(self, path: Path, smiles_column: str | None) -> MoleculeFile:
        return MoleculeFile(path, smiles_column, preferred=self._smiles_column)

    def _members(self, graphs: Sequence[Data | None]) -> Tensor:
        outputs = torch.full((len(self.models), len(graphs), len(self.targets)), torch.nan)
        if rows := [row for row, graph in enumerate(graphs) if graph is not None]:
            batches = GraphBatches([graphs[row] for row in rows], "inputs")
            outputs[:, rows] = torch.stack([raw_outputs(model, batches).float() for model in self.models])
        is_class = torch.tensor([kind == "classification" for kind in self.tasks] if self.tasks else False)
        return torch.where(is_class, outputs.sigmoid(), outputs)


def _molecule_model(model: nn.Module | None, path: Path) -> Graphormer:
    if not isinstance(model, Graphormer) or model.readout is None or isinstance(model.in_channels, int):
        raise ValueError(f"{path} is not a run, nor a graph-level Graphormer for OGB's molecule features")
    return model


def _parse(smiles: str, index: int) -> Data | None:
    try:
        return from_smiles(smiles)
    except ValueError as error:
        warnings.warn(f"inputs[{index}]: {error}", stacklevel=2)
        return None


def _chunks(items: Iterable[Item]) -> Iterator[list[Item]]:
    iterator = iter(items)
    while chunk := list(islice(iterator, _CHUNK)):
        yield chunk
