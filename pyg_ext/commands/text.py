"""`pyg-ext train text`."""

import json
from pathlib import Path
from typing import Any

import click

from ..text_options import TEXT_PRESETS, TextOptions
from .common import training_flags


@click.command()
@click.argument("path", type=Path)
@click.option("--out", type=Path, required=True, help="Folder for the run.")
@click.option("--valid", type=Path, help="Graphs that choose the epoch; by default the dev split, or a tenth of PATH.")
@click.option("--test", type=Path, help="Graphs to score once, at the end.")
@click.option("--targets", type=Path, help="Sentences for PATH, as for translation: one a line, or CoNLL-U.")
@click.option("--valid-targets", type=Path, help="The same for --valid.")
@click.option("--test-targets", type=Path, help="The same for --test.")
@training_flags(TextOptions, TEXT_PRESETS)
def text(path: Path, out: Path, preset: str | None, **given: Any) -> None:
    """Train HetGT to write sentences for the graphs in PATH.

    PATH holds AMR, CoNLL-U, WebNLG XML or JSON Lines: a file, a .gz, a .tar.gz or a folder.
    """
    from ..tasks.loop import is_main_process
    from ..tasks.text_training import train_text

    metrics = train_text(path, out, preset=preset or "small", **given)
    if is_main_process():
        click.echo(json.dumps({name: value for name, value in metrics.items() if name != "history"}, indent=2))
