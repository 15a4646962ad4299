"""The top-level command."""

from pathlib import Path
from typing import Any

import click

from ..options import GraphOptions
from .common import training_flags


@click.group()
@click.version_option(package_name="pyg_ext")
def cli() -> None:
    """Graph transformers for molecules and text."""


@cli.command()
@click.option("--out", type=Path, default="demo-output", show_default=True, help="Folder for the plot.")
@training_flags(GraphOptions, omit=("resume", "overwrite", "devices"))
def demo(out: Path, **given: Any) -> None:
    """Train Graphormer on 1,017 measured ChEMBL activities."""
    from ..tasks.demo import run_demo

    result = run_demo(out, GraphOptions.from_preset({"demo": {}}, "demo", **given))
    click.echo(f"Test RMSE, Graphormer:          {result.rmse:.3f}")
    click.echo(f"Test RMSE, predicting the mean: {result.mean_rmse:.3f}")
    click.echo(f"Ratio: {result.rmse / result.mean_rmse:.3f}")
    click.echo(f"Plot: {result.plot}")
