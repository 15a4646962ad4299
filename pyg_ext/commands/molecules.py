"""`pyg-ext train molecules`."""

import json
from pathlib import Path
from typing import Any

import click

from ..options import GraphOptions
from ..presets import MOLECULE_PRESETS
from .common import atom_offset_flag, init_flag, smiles_column_flag, training_flags


@click.command()
@click.argument("file", type=Path)
@click.option("--out", type=Path, required=True, help="Folder for the run.")
@click.option("--target", "targets", multiple=True, help="Column to predict; repeat it for several.")
@smiles_column_flag
@click.option("--task", type=click.Choice(["regression", "classification"]), help="By default 0/1 is a classification.")
@click.option(
    "--split", default="scaffold", show_default=True, help="scaffold, random, or a column of train/valid/test."
)
@click.option("--ensemble", default=1, help="Models to train; several give each prediction a spread.")
@init_flag
@atom_offset_flag
@training_flags(GraphOptions, MOLECULE_PRESETS)
def molecules(file: Path, out: Path, preset: str | None, **given: Any) -> None:
    """Train Graphormer on the molecules in FILE: CSV, TSV, .smi or SDF, gzipped or not."""
    from ..tasks.molecule_training import train_molecules

    metrics = train_molecules(file, out, preset=preset or "cpu", **given)
    if metrics is not None:
        click.echo(json.dumps({name: value for name, value in metrics.items() if name != "history"}, indent=2))
