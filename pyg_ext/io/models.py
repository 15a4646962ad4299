"""Saving and loading models."""

import shutil
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load_model as load_weights
from safetensors.torch import save_model as save_weights
from torch import nn

from .. import nn as models
from . import published
from .atomic import check_format_version, read_json, replacing, write_json

FORMAT_VERSION = 1
_CONFIG, _WEIGHTS = "config.json", "model.safetensors"
_DTYPES = {str(dtype): dtype for dtype in (torch.float32, torch.float64, torch.float16, torch.bfloat16)}


def save_model(model: nn.Module, folder: str | Path) -> None:
    """Writes `config.json` and `model.safetensors` into `folder`, for any model in :mod:`pyg_ext.nn`."""
    model = getattr(model, "_orig_mod", model)  # through torch.compile
    name = type(model).__name__
    if _model_class(name) is not type(model):
        known = ", ".join(name for name in models.__all__ if _model_class(name))
        raise ValueError(f"save_model takes one of {known}, not {name}; for other modules use their state_dict()")
    if any(nn.parameter.is_lazy(parameter) for parameter in model.parameters()):
        raise ValueError("The model's input width is not known yet: call it once before saving")
    dtype = str(next(model.parameters()).dtype)
    config = {"format_version": FORMAT_VERSION, "class": name, "dtype": dtype, "arguments": model.config}
    with replacing(Path(folder, _WEIGHTS)) as temporary:
        save_weights(model, str(temporary))
        write_json(Path(folder, _CONFIG), config)
        shutil.copymode(Path(folder, _CONFIG), temporary)  # safetensors makes its file readable by the owner alone


def load_model(
    path: str | Path,
    *,
    out_channels: int | None = None,
    atom_offset: int | None = None,
    mask_dist: int | None = None,
    feature_columns: tuple[int, int] | None = None,
) -> nn.Module:
    """Loads a model, on the CPU and in eval mode. No pickled code is run.

    Args:
        path: A folder from :func:`save_model`; a Hugging Face Graphormer folder; a fairseq Graphormer checkpoint; or
            its state dict as `.safetensors`, with its arguments in a `.json` of the same name.
        out_channels: Gives a Graphormer a fresh output layer of this width.
        atom_offset: For published weights: 2 if they were trained in fairseq, 3 if in transformers. A Hugging Face
            folder does not say which, so without it 3 is assumed, with a warning.
        mask_dist: Replaces a Graphormer's `mask_dist`. 19 matches the default of transformers' collator.
        feature_columns: For published weights: the numbers of node and edge feature columns, if not OGB's 9 and 3.
    """
    path = Path(path)
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist. Models load from local files; nothing is downloaded")
    if path.is_dir() and not (path / _CONFIG).is_file():
        hint = " It is a run folder: use load_run, or its 'model' folder" if (path / "run.json").exists() else ""
        raise FileNotFoundError(f"{path} has no {_CONFIG}, so it is not a model folder.{hint}")
    if path.is_dir() and "format_version" in (config := read_json(path / _CONFIG)):
        if (atom_offset, feature_columns) != (None, None):
            raise ValueError(f"'atom_offset' and 'feature_columns' are for published weights, but {path} is pyg_ext's")
        model = _load_own(path, config)
    else:
        model = published.load(path, atom_offset, feature_columns or (9, 3))
    if mask_dist is not None:
        model = rebuild(model, mask_dist=mask_dist)
    if out_channels is not None:
        model = rebuild(model, out_channels=out_channels)
        warnings.warn(f"The body comes from {path}, but the {out_channels}-output head is new: train it", stacklevel=2)
    return model.eval()


def rebuild(model: nn.Module, **changes: Any) -> models.Graphormer:
    """A Graphormer with the weights of `model` but other arguments. Giving `out_channels` makes the head fresh."""
    if not isinstance(model, models.Graphormer):
        raise ValueError(
            f"{' and '.join(map(repr, changes))} can only be set on a Graphormer, not {type(model).__name__}"
        )
    rebuilt = models.Graphormer(**{**model.config, **changes}).to(next(model.parameters()).dtype)
    for name, child in rebuilt.named_children():
        if name != "head" or "out_channels" not in changes:
            child.load_state_dict(model.get_submodule(name).state_dict())
    return rebuilt


def _model_class(name: str) -> type[nn.Module] | None:
    found = getattr(models, name) if name in models.__all__ else None
    return found if hasattr(found, "config") else None


def _load_own(folder: Path, config: dict[str, Any]) -> nn.Module:
    check_format_version(config, FORMAT_VERSION, folder / _CONFIG)
    model_class = _model_class(config.get("class", ""))
    if model_class is None:
        raise ValueError(f"{folder / _CONFIG} names an unknown model class, {config.get('class')!r}")
    try:
        model = model_class(**config["arguments"]).to(_DTYPES[config["dtype"]])
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{folder / _CONFIG} does not describe a {model_class.__name__}: {error}") from error
    with published.reading(folder / _WEIGHTS):
        load_weights(model, folder / _WEIGHTS)
    return model
