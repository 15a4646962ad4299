"""The top-level command."""

import inspect
import json
import sys
from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..options import GraphOptions
from .common import atom_offset_flag, smiles_column_flag, training_flags
from .molecules import molecules
from .text import text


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


@cli.group(commands=[molecules, text])
def train() -> None:
    """Train a model on a file of your own."""


beam_size_flag = click.option("--beam-size", type=int, help="For text: hypotheses kept per graph.")
max_length_flag = click.option("--max-length", type=int, help="For text: the most subwords in a sentence.")


@cli.command()
@click.argument("run", type=Path)
@click.argument("path", type=Path)
@click.option("--out", type=Path, help="File to write; by default standard output.")
@smiles_column_flag
@atom_offset_flag
@beam_size_flag
@max_length_flag
def predict(run: Path, path: Path, out: Path | None, atom_offset: int | None, **given: Any) -> None:
    """Write one prediction for each record of PATH. RUN is a run folder or a bare checkpoint."""
    from ..io.atomic import replacing

    if out is not None and out.resolve() == path.resolve():
        raise ValueError(f"--out would replace the input, {path}")
    write = _load(run, atom_offset).predict_file
    if out is None:
        write(path, sys.stdout, **_accepted(write, given))
        return
    with replacing(out) as temporary, temporary.open("w", newline="", encoding="utf-8") as file:
        write(path, file, **_accepted(write, given))


@cli.command()
@click.argument("run", type=Path)
@click.argument("path", type=Path)
@click.option("--target", multiple=True, help="For molecules: each output's column, if not named as in training.")
@smiles_column_flag
@atom_offset_flag
@click.option("--targets", type=Path, help="For text: the sentences to score against, as for translation.")
@beam_size_flag
@max_length_flag
def evaluate(run: Path, path: Path, atom_offset: int | None, **given: Any) -> None:
    """Score RUN on the labelled records of PATH, as JSON. RUN is a run folder or a bare checkpoint."""
    score = _load(run, atom_offset).evaluate_file
    click.echo(json.dumps(score(path, **_accepted(score, given)), indent=2))


@cli.command()
@click.argument("run", type=Path)
@click.argument("smiles")
@click.option("--out", type=Path, required=True, help="The picture: .png or .svg.")
@atom_offset_flag
def explain(run: Path, smiles: str, out: Path, atom_offset: int | None) -> None:
    """Draw the attention of RUN on one molecule, and print each atom's share as JSON."""
    from ..tasks.explain import explain
    from ..tasks.molecule_run import MoleculeRun

    loaded = _load(run, atom_offset)
    if not isinstance(loaded, MoleculeRun):
        raise ValueError(f"{run} is not a molecule run")
    click.echo(json.dumps(explain(loaded, smiles, out), indent=2))


def _load(run: Path, atom_offset: int | None) -> Any:
    from ..tasks import load_run

    return load_run(run) if atom_offset is None else load_run(run, atom_offset=atom_offset)


def _accepted(method: Callable[..., Any], flags: dict[str, Any]) -> dict[str, Any]:
    """The flags that were given, if they all apply to this kind of run."""
    given = {name: value for name, value in flags.items() if value not in (None, ())}
    if unknown := given.keys() - inspect.signature(method).parameters.keys():
        raise click.UsageError(f"--{min(unknown).replace('_', '-')} does not apply to this kind of run")
    return given
