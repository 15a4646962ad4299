"""The flags and closing line that the scripts in `benchmarks/leaderboard/` share."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import click

from ..options import GraphOptions
from ..presets import MOLECULE_PRESETS, PUBLISHED_PRESETS
from .common import Decorator, atom_offset_flag, init_flag, training_flags


def leaderboard_command(runs: int) -> Decorator:
    """Makes a command of a function that takes these flags; `runs` is the default number of seeds."""
    flags: list[Decorator] = [
        click.command(),
        click.option("--root", type=Path, default="dataset", show_default=True, help="Where the data is, or is to go."),
        click.option("--out", type=Path, required=True, help="Folder for results.json and each seed's model."),
        click.option("--runs", type=click.IntRange(1), default=runs, show_default=True, help="Seeds, from --seed up."),
        init_flag,
        atom_offset_flag,
        training_flags(GraphOptions, [*MOLECULE_PRESETS, *PUBLISHED_PRESETS]),
    ]

    def decorate(function: Callable[..., Any]) -> Callable[..., Any]:
        for flag in reversed(flags):
            function = flag(function)
        return function

    return decorate


def report(results: dict[str, Any]) -> None:
    from ..tasks.loop import is_main_process

    for part in ("valid", "test") if is_main_process() else ():
        mean, std = results[f"{part}_mean"], results[f"{part}_std"]
        score = "no labels" if mean is None else f"{mean:.4f}" + ("" if std is None else f" ± {std:.4f}")
        click.echo(f"{results['dataset']}, {part} {results['metric']}, {len(results['runs'])} seeds: {score}")
