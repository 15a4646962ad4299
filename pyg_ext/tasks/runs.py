"""Run folders: what training leaves.

A run holds `run.json` (format version, kind, settings), `model/` (and `model-2/` onwards for an ensemble),
`checkpoints/`, `plot.png` and `metrics.json`, which is written last and so marks it as finished.
"""

import hashlib
import json
import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure
from torch import nn

from ..io.atomic import check_format_version, read_json, write_json
from ..io.models import save_model
from ..options import TrainOptions
from .loop import check_same_settings, is_main_process
from .plots import save_figure

FORMAT_VERSION = 1
RUN_FILE, METRICS_FILE, RESULTS_FILE = "run.json", "metrics.json", "results.json"
_OWN_ENTRIES = (
    METRICS_FILE,
    RESULTS_FILE,
    "checkpoints",
    "model",
    "model-[0-9]*",
    "plot.png",
    RUN_FILE,
    "split.csv",
    "vocabulary.model",
    "y_pred_*.npz",
)


def fingerprint(records: Iterable[object]) -> str:
    """A digest of the training data, for the settings, so that a run is not resumed on other data."""
    digest = hashlib.sha256()
    for record in records:
        digest.update(repr(record).encode())
    return digest.hexdigest()[:16]


def check_unused(folder: Path, options: TrainOptions) -> None:
    """Refuses a folder that is in use, unless `options` say to resume or overwrite."""
    if folder.exists() and not folder.is_dir():
        raise FileExistsError(f"{folder} is a file; a run needs a folder")
    if not is_main_process() or options.overwrite or not folder.exists() or not any(folder.iterdir()):
        return
    if not (folder / RUN_FILE).exists():
        raise FileExistsError(f"{folder} is not empty, and is not a run: choose another folder, or give --overwrite")
    if not options.resume:
        raise FileExistsError(f"{folder} already holds a run: give --resume or --overwrite, or choose another folder")


def start_run(folder: Path, kind: str, settings: dict[str, Any], options: TrainOptions) -> None:
    """Claims `folder`, and records `settings` with the options. Call it once the input has been read, so that bad input
    never costs an old run. Overwriting removes only what runs consist of."""
    check_unused(folder, options)
    if not is_main_process():
        return
    settings = json.loads(json.dumps({**options.recipe(), **settings}))
    if options.resume and (folder / RUN_FILE).exists():
        saved = read_run(folder, finished=False)
        before = options.complete(saved["settings"]) | {"kind": saved["kind"]}
        check_same_settings(before, {**settings, "kind": kind}, folder)
        return
    for entry in [entry for pattern in _OWN_ENTRIES for entry in folder.glob(pattern)]:
        if entry.is_dir() and not entry.is_symlink():
            shutil.rmtree(entry)
        else:
            entry.unlink()
    write_json(folder / RUN_FILE, {"format_version": FORMAT_VERSION, "kind": kind, "settings": settings})


def checkpoint_folder(folder: Path, member: int = 0) -> Path:
    """What to give :meth:`Task.fit` for one of the run's models."""
    return folder / "checkpoints" / model_folder(folder, member).name


def model_folder(folder: Path, member: int = 0) -> Path:
    return folder / (f"model-{member + 1}" if member else "model")


def finish_run(folder: Path, models: Sequence[nn.Module], metrics: dict[str, Any], figure: Figure) -> None:
    """Writes the results. A task writes any files of its own first."""
    if not is_main_process():
        return
    for member, model in enumerate(models):
        save_model(model, model_folder(folder, member))
    save_figure(figure, folder / "plot.png")
    write_json(folder / METRICS_FILE, metrics)


def read_run(folder: Path, finished: bool = True) -> dict[str, Any]:
    """The content of `run.json`: `kind` and `settings`."""
    run = read_json(folder / RUN_FILE)
    check_format_version(run, FORMAT_VERSION, folder / RUN_FILE)
    if not isinstance(run.get("kind"), str) or not isinstance(run.get("settings"), dict):
        raise ValueError(f"{folder / RUN_FILE} lacks its 'kind' or 'settings'")
    if finished and not (folder / METRICS_FILE).exists():
        raise ValueError(f"The run in {folder} has not finished: repeat its training command with --resume")
    return run
