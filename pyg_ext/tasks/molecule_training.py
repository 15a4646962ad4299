"""`pyg-ext train molecules`: from a chemist's file to a run folder."""

import csv
import warnings
from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from matplotlib.figure import Figure
from torch import Tensor
from torch_geometric.data import Data

from .._checks import check_count
from ..io.atomic import replacing
from ..io.molecules import MoleculeFile, Record
from ..io.smiles import parse_smiles
from ..presets import MOLECULE_PRESETS
from .forest import forest_predictions
from .graphs import fit_graph_predictor
from .loop import is_main_process
from .plots import draw_parity, draw_roc
from .recipe import Recipe
from .runs import check_unused, checkpoint_folder, fingerprint, finish_run, start_run
from .splits import PARTS, group_key, split_by_column, split_by_group
from .targets import is_binary, scores_by_target

_PLOT_COLUMNS = 4


def train_molecules(
    path: Path,
    out: Path,
    *,
    targets: Sequence[str] = (),
    smiles_column: str | None = None,
    task: str | None = None,
    split: str = "scaffold",
    ensemble: int = 1,
    preset: str = "cpu",
    **given: Any,
) -> dict[str, Any] | None:
    """Trains, writes the run and returns its metrics; under DDP, in the first process only."""
    check_count("ensemble", ensemble)
    recipe = Recipe.resolve(MOLECULE_PRESETS, preset, out=out, **given)
    options = recipe.options
    check_unused(out, options)
    file = MoleculeFile(path, smiles_column)
    records = file.molecules()
    split_column = None if split in ("scaffold", "random") else file.index(split)
    targets = [file.columns[file.index(target)] for target in targets] or [file.only_target(records)]
    records, graphs = _with_labels(file, records, targets)
    y, bound = torch.cat([graph.y for graph in graphs]).double(), torch.cat([graph.y_bound for graph in graphs])
    kinds = _kinds(file, targets, y, bound, task)
    molecules = [parse_smiles(graph.smiles) for graph in graphs]
    if split_column is None:
        parts = np.array(
            split_by_group([group_key(molecule, split == "scaffold") for molecule in molecules], options.seed)
        )
    else:
        cells, lines = [record.cells[split_column] for record in records], [record.line for record in records]
        parts = np.array(split_by_column(cells, lines, molecules, options.seed, path))
    for target, labels in zip(targets, y[parts == "train"].T, strict=True):
        if len(labels[~labels.isnan()].unique()) < 2:
            raise ValueError(f"{path}: {target!r} has fewer than two different values in the training set")

    data = fingerprint(zip((graph.smiles for graph in graphs), y.tolist(), bound.tolist(), parts.tolist(), strict=True))
    settings = {"targets": targets, "tasks": kinds, "split": split, "ensemble": ensemble, "data": data}
    settings |= {"smiles_column": smiles_column, "pretrained": recipe.pretrained is not None}
    start_run(out, "molecules", settings, options)
    sets = {part: [graphs[index] for index in np.flatnonzero(parts == part)] for part in PARTS}
    fits = []
    for member in range(ensemble):
        seeded = recipe.with_seed(options.seed + member)
        model, folder = seeded.model(len(targets)), checkpoint_folder(out, member)
        data_sets = sets["train"], sets["valid"], sets["test"] or None
        fits.append(fit_graph_predictor(model, *data_sets, task=kinds, folder=folder, **asdict(seeded.options)))
    if not is_main_process():
        return None

    forest = forest_predictions(molecules, y, parts, options.seed)
    metrics: dict[str, Any] = {"molecules": {part: len(sets[part]) for part in PARTS}, "model": {}, "random_forest": {}}
    for part in ("valid", "test") if sets["test"] else ("valid",):
        rows = parts == part
        predicted = torch.stack([getattr(fit, f"{part}_predictions") for fit in fits]).mean(0)
        for name, values in (("model", predicted), ("random_forest", forest[rows])):
            metrics[name][part] = scores_by_target(values, y[rows], bound[rows], targets, kinds)
    metrics |= {"best_epochs": [fit.best_epoch for fit in fits], "history": [fit.history for fit in fits]}
    with replacing(out / "split.csv") as temporary, temporary.open("w", newline="", encoding="utf-8") as table:
        listing = ((graph.line, graph.smiles, part) for graph, part in zip(graphs, parts, strict=True))
        csv.writer(table, lineterminator="\n").writerows([("line", "smiles", "split"), *listing])
    models = [fit.targets.fold_into(fit.model) for fit in fits]
    finish_run(out, models, metrics, _figure(predicted, y[rows], targets, kinds, part))
    return metrics


def _with_labels(file: MoleculeFile, records: list[Record], targets: list[str]) -> tuple[list[Record], list[Data]]:
    graphs = file.labelled(records, targets)
    if unlabelled := [graph.line for graph in graphs if graph.y.isnan().all()]:
        if len(unlabelled) == len(graphs):
            raise ValueError(f"{file.path} has no values of {', '.join(map(repr, targets))}")
        message = (
            f"{len(unlabelled)} molecules have no measurement and are not used; the first is on line {unlabelled[0]}"
        )
        warnings.warn(f"{file.path}: {message}", stacklevel=3)
    kept = [index for index, graph in enumerate(graphs) if not graph.y.isnan().all()]
    return [records[index] for index in kept], [graphs[index] for index in kept]


def _kinds(file: MoleculeFile, targets: list[str], y: Tensor, bound: Tensor, task: str | None) -> list[str]:
    binary = (is_binary(y) & ~bound.any(0)).tolist()
    if task == "classification" and not all(binary):
        raise ValueError(
            f"{file.path}: classification needs 0 and 1, or yes and no, in {targets[binary.index(False)]!r}"
        )
    return [task or ("classification" if is_class else "regression") for is_class in binary]


def _figure(predicted: Tensor, y: Tensor, targets: list[str], kinds: list[str], part: str) -> Figure:
    columns, rows = min(len(targets), _PLOT_COLUMNS), -(-len(targets) // _PLOT_COLUMNS)
    figure = Figure(figsize=(4.5 * columns, 4.5 * rows), layout="constrained")
    figure.suptitle(f"{part} set")
    for index, (target, kind) in enumerate(zip(targets, kinds, strict=True)):
        known, draw = ~y[:, index].isnan(), draw_roc if kind == "classification" else draw_parity
        draw(
            figure.add_subplot(rows, columns, index + 1),
            y[known, index].numpy(),
            predicted[known, index].numpy(),
            target,
        )
    return figure
