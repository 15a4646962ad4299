"""From a preset, flags and perhaps a pretrained model to the options and starting model of a molecule job."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, fields, replace
from pathlib import Path
from typing import Any

import torch

from ..io.models import load_model, rebuild
from ..io.smiles import ATOM_CATEGORIES, BOND_CATEGORIES
from ..nn import Graphormer
from ..nn.features import FeatureSpec
from ..options import GraphOptions
from ..presets import FINE_TUNING_LR, PUBLISHED_PRESETS, Preset
from .runs import RUN_FILE, model_folder, read_run

# Each option that shapes the model, and the constructor's name for it.
_ARCHITECTURE = {"width": "hidden_channels", "layers": "num_layers", "ffn_width": "ffn_channels"}
_SAME_NAME = ("heads", "readout", "max_hops", "paths", "variant", "norm_first", "mask_dist")
_ARCHITECTURE |= {name: name for name in _SAME_NAME}
_DROPOUTS = ("dropout", "attn_dropout", "ffn_dropout", "input_dropout")


@dataclass(frozen=True)
class Recipe:
    options: GraphOptions
    pretrained: Graphormer | None = None

    @staticmethod
    def resolve(
        presets: Mapping[str, Preset],
        preset: str,
        init: Path | None = None,
        atom_offset: int | None = None,
        out: Path | None = None,
        **given: Any,
    ) -> "Recipe":
        """With `init`, the architecture is that model's, and the rate is the published one for fine-tuning.

        Releases retune the `cpu` preset, so a run that is resumed in `out` puts its own settings in that one's place.
        """
        saved = _saved_options(out) if given.get("resume") else {}
        if saved:
            presets = {**presets, "cpu": saved}
        options = GraphOptions.from_preset(presets, preset, **given)
        if preset == "cpu" and given.get("heads") is None and options.width % options.heads:
            options = replace(options, heads=GraphOptions.heads)  # so that any multiple of 8 will do for --width
        if init is None:
            if atom_offset is not None:
                raise ValueError("--atom-offset describes the model of --init, which was not given")
            return Recipe(options)
        model = load_model(model_folder(init) if (init / RUN_FILE).exists() else init, atom_offset=atom_offset)
        if not isinstance(model, Graphormer) or model.readout is None:
            raise ValueError(f"{init} is not a graph-level Graphormer, so it cannot be fine-tuned on molecules")
        fixed = {name: model.config[argument] for name, argument in _ARCHITECTURE.items()}
        fixed["ffn_width"] = fixed["ffn_width"] or fixed["width"]
        fixed["mask_dist"] = fixed["mask_dist"] or 0
        for name, value in fixed.items():
            if given.get(name) not in (None, value):
                raise ValueError(f"'{name}' is {given[name]!r}, but the model in {init} has {value!r}: leave it out")
        if given.get("lr") is None and preset not in PUBLISHED_PRESETS:
            fixed["lr"] = saved.get("lr", FINE_TUNING_LR)
        if given.get("optimizer") is None:
            fixed["optimizer"] = saved.get("optimizer", "adamw")  # the published rate is AdamW's
        if saved:  # the options that the run predates keep their defaults
            fixed = {name: value for name, value in fixed.items() if name in saved}
        return Recipe(replace(options, **fixed), model)

    def with_seed(self, seed: int) -> "Recipe":
        return replace(self, options=replace(self.options, seed=seed))

    def model(
        self, outputs: int, atoms: FeatureSpec = ATOM_CATEGORIES, bonds: FeatureSpec = BOND_CATEGORIES
    ) -> Graphormer:
        """A model in train mode, with a fresh head and seeded by the options."""
        torch.manual_seed(self.options.seed)
        options = asdict(self.options)
        arguments = {"out_channels": outputs, **{name: options[name] for name in _DROPOUTS}}
        if self.pretrained is not None:
            return rebuild(self.pretrained, **arguments).float()
        arguments |= {argument: options[name] for name, argument in _ARCHITECTURE.items()}
        arguments["mask_dist"] = arguments["mask_dist"] or None
        return Graphormer(atoms, edge_dim=bonds, **arguments)


def _saved_options(folder: Path | None) -> Preset:
    if folder is None or not (folder / RUN_FILE).exists():
        return {}
    settings = read_run(folder, finished=False)["settings"]
    return {spec.name: settings[spec.name] for spec in fields(GraphOptions) if spec.name in settings}
