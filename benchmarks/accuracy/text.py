"""Graph-to-text quality: trains from scratch, chooses the epoch on the dev set, and scores the test set once.

    python benchmarks/accuracy/text.py webnlg --data FOLDER --out RUN
    python benchmarks/accuracy/text.py massive --data massive_amr.jsonl --out RUN
    python benchmarks/accuracy/text.py ablation --data massive_amr.jsonl --out FOLDER --epochs 15

For `webnlg`, FOLDER holds the 2017 challenge's `train`, `dev` and `test`, as folders or `.tar.gz` files.
"""

import itertools
import json
import time
from pathlib import Path

import click

from pyg_ext.commands.common import run, training_flags
from pyg_ext.text_options import TEXT_PRESETS, TextOptions


def timed_training(path, out, **options):
    from pyg_ext.tasks.text_training import train_text

    wall, cpu = time.perf_counter(), time.process_time()
    metrics = train_text(path, out, **options)
    del metrics["history"]
    return metrics | {
        "wall_minutes": (time.perf_counter() - wall) / 60,
        "cpu_minutes": (time.process_time() - cpu) / 60,
    }


@click.command(help=__doc__.splitlines()[0])
@click.argument("experiment", type=click.Choice(["webnlg", "massive", "ablation"]))
@click.option("--data", type=Path, required=True, help="WebNLG's folder, or MASSIVE-AMR's file.")
@click.option("--out", type=Path, required=True, help="Folder for the run.")
@training_flags(TextOptions, TEXT_PRESETS)
def main(experiment, data, out, **flags):
    given = {name: value for name, value in flags.items() if value is not None}
    if experiment == "webnlg":
        train, dev, test = (
            data / part if (data / part).is_dir() else data / f"{part}.tar.gz" for part in ("train", "dev", "test")
        )
        results = timed_training(train, out, valid=dev, test=test, **given)
    elif experiment == "massive":
        results = timed_training(data, out, **given)
    else:
        results = {}
        for aggregation, attention in itertools.product(("residual", "jump", "dense"), ("additive", "dot")):
            name, variant = f"{aggregation}-{attention}", {"aggregation": aggregation, "attention": attention}
            results[name] = timed_training(data, out / name, **given | variant)
    click.echo(json.dumps(results, indent=2))


if __name__ == "__main__":
    run(main)
