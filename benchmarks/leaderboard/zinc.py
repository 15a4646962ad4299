"""Graphormer on the 12,000-molecule ZINC benchmark (Dwivedi et al., 2020)."""

import contextlib
import sys
from pathlib import Path

import click
import numpy as np

from pyg_ext.commands import run
from pyg_ext.commands.leaderboard import leaderboard_command, report

ATOM_TYPES, BOND_TYPES = 28, 4


def official_parts(root):
    """PyG's copy of the benchmark, which has one type per atom and per bond."""
    from filelock import FileLock
    from torch_geometric.datasets import ZINC

    root.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(root / "ZINC.lock"), contextlib.redirect_stdout(sys.stderr):
            return [ZINC(str(root / "ZINC"), subset=True, split=part) for part in ("train", "val", "test")]
    except OSError as error:
        raise OSError(f"Could not download or process ZINC in {root / 'ZINC'}: {error}") from error


def table_parts(path):
    from pyg_ext.io.molecules import MoleculeFile

    file, parts = MoleculeFile(path), {"train": [], "valid": [], "test": []}
    records, column = file.molecules(), file.index("split")
    for record, graph in zip(records, file.labelled(records, ["y"]), strict=True):
        part = "valid" if record.cells[column] == "val" else record.cells[column]
        if part not in parts:
            raise ValueError(f"{path}, line {record.line}: the split is {part!r}, but must be train, valid or test")
        parts[part].append(graph)
    return parts.values()


@leaderboard_command(runs=4)
@click.option("--table", type=Path, help="Use a table of smiles, y and split. Its score is not a benchmark figure.")
def main(root, out, runs, table, **given):
    """Train and score several seeds by mean absolute error."""
    from pyg_ext.tasks.leaderboard import Benchmark, leaderboard_recipe, run_benchmark
    from pyg_ext.tasks.targets import Metric

    recipe = leaderboard_recipe("zinc", out=out, **given)
    task = {
        "task": "regression",
        "num_tasks": 1,
        "metric": Metric("mae", lambda y, pred: np.abs(y - pred).mean(), False),
    }
    if table is not None:
        benchmark = Benchmark(table.name, *table_parts(table), **task)
    else:
        benchmark = Benchmark("zinc", *official_parts(root), **task, atoms=[ATOM_TYPES], bonds=[BOND_TYPES])
    report(run_benchmark(benchmark, recipe, runs, out))


if __name__ == "__main__":
    run(main)
