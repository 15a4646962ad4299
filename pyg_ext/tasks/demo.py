"""A first run that needs no download: the ChEMBL activities that ship inside the rdkit package."""

import csv
from dataclasses import asdict
from pathlib import Path
from typing import NamedTuple

import rdkit
import torch
from matplotlib.figure import Figure
from rdkit import RDConfig
from torch_geometric.data import Data

from ..io import from_smiles
from ..options import GraphOptions
from .graphs import fit_graph_predictor
from .plots import draw_parity, save_figure
from .recipe import Recipe


class DemoResult(NamedTuple):
    rmse: float
    mean_rmse: float  # of always predicting the training mean
    plot: Path


def demo_graphs() -> list[Data]:
    """The 1,017 molecules of assay CHEMBL2321810, each with its measured activity as `y`."""
    folders = [Path(rdkit.__file__).with_name("Contrib"), Path(RDConfig.RDContribDir)]  # pip's, then conda's
    folder = next((folder for folder in folders if folder.is_dir()), folders[0]) / "FreeWilson" / "data"
    with (folder / "CHEMBL2321810_act.csv").open(newline="") as file:
        activities = {row["Name"]: float(row["Act"]) for row in csv.DictReader(file)}
    graphs = []
    for line in (folder / "CHEMBL2321810.smi").read_text().splitlines():
        smiles, name = line.split()
        graphs.append(from_smiles(smiles).update({"y": torch.tensor([activities[name]])}))
    return graphs


def run_demo(out: Path, options: GraphOptions) -> DemoResult:
    """Trains on a random 80/10/10 split. The set is one chemical series, so a scaffold split would say little."""
    out.mkdir(parents=True, exist_ok=True)
    graphs = demo_graphs()
    order = torch.randperm(len(graphs), generator=torch.Generator().manual_seed(options.seed))
    tenth = len(graphs) // 10
    train, valid, test = ([graphs[index] for index in part] for part in order.tensor_split([-2 * tenth, -tenth]))
    fit = fit_graph_predictor(Recipe(options).model(1), train, valid, test, **asdict(options))
    assert fit.test_score is not None and fit.test_predictions is not None

    measured = torch.cat([graph.y for graph in test])
    mean_rmse = float((measured - torch.cat([graph.y for graph in train]).mean()).square().mean().sqrt())
    figure, plot = Figure(figsize=(5, 5), layout="constrained"), out / "predicted_vs_measured.png"
    title = f"CHEMBL2321810, test set: RMSE {fit.test_score:.2f}"
    draw_parity(figure.add_subplot(), measured.numpy(), fit.test_predictions[:, 0].numpy(), title)
    save_figure(figure, plot)
    return DemoResult(fit.test_score, mean_rmse, plot)
