"""Opening a run of either kind for prediction."""

from pathlib import Path
from typing import Any

from ..io.models import load_model
from .molecule_run import MoleculeRun
from .runs import RUN_FILE, read_run
from .text import TextRun


def load_run(folder: str | Path, **checkpoint_options: Any) -> MoleculeRun | TextRun:
    """Opens a run for prediction.

    `.predict(inputs)` maps SMILES to a `[molecules, targets]` tensor of real units or probabilities, or text graphs to
    sentences.

    Args:
        folder: A run folder, or a bare molecule model that :func:`~pyg_ext.io.load_model` opens, whose raw outputs are
            then the predictions.
        **checkpoint_options: For a bare model, options of `load_model` such as `atom_offset`.
    """
    folder = Path(folder)
    if not (folder / RUN_FILE).exists():
        return MoleculeRun(folder, load_model(folder, **checkpoint_options))
    if checkpoint_options:
        raise ValueError(f"{', '.join(checkpoint_options)} is for a bare checkpoint, but {folder} is a run")
    kind = read_run(folder, finished=False)["kind"]
    if kind not in ("molecules", "text"):
        raise ValueError(f"{folder} holds a run of kind {kind!r}. Give one of the model folders inside it")
    return MoleculeRun(folder) if kind == "molecules" else TextRun(folder)
