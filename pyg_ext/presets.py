"""Sizes and recipes for molecules, as changes to the defaults of `GraphOptions`."""

from typing import Any

Preset = dict[str, Any]

FINE_TUNING_LR = 2e-4

_FROM_SCRATCH: Preset = {"epochs": 60, "dropout": 0.1, "weight_decay": 0.2, "average": 0.1}
_SLIM: Preset = {"layers": 12, "width": 80, "ffn_width": 80, "heads": 8}
_BASE: Preset = {"layers": 12, "width": 768, "ffn_width": 768, "heads": 32}
_LARGE: Preset = {"layers": 18, "width": 1024, "ffn_width": 1024, "heads": 32}

# What the two official releases share, and where they differ.
_PUBLISHED: Preset = {"lr": 2e-4, "final_lr": 1e-9, "weight_decay": 0.0, "attn_dropout": 0.1, "scale_targets": False}
_V1: Preset = {**_PUBLISHED, "paths": "one", "dropout": 0.1, "clip_norm": 0.0}
_V2: Preset = {**_PUBLISHED, "paths": "one", "ffn_dropout": 0.1, "variant": "fairseq", "norm_first": False}
_ZINC: Preset = {**_SLIM, "loss": "l1", "weight_decay": 0.01}

MOLECULE_PRESETS: dict[str, Preset] = {
    "cpu": {**_FROM_SCRATCH, "optimizer": "muon", "norm_first": False, "heads": 16, "average": 0.15},
    "slim": {**_FROM_SCRATCH, **_SLIM, "lr": 1e-3},
    "base": {**_FROM_SCRATCH, **_BASE, "lr": 2e-4},
}

# The releases count steps; these are the same lengths in epochs of the official training sets.
PUBLISHED_PRESETS: dict[str, Preset] = {
    "zinc-v1": {
        **_V1,
        **_ZINC,
        "epochs": 10_000,
        "batch_size": 256,
        "warmup": 0.1,
        "max_hops": 20,
        "input_dropout": 0.1,
    },
    "zinc-v2": {**_V2, **_ZINC, "epochs": 2548, "batch_size": 64, "warmup": 0.15},
    "pcqm4mv2-v2": {**_V2, **_BASE, "epochs": 303, "batch_size": 1024, "warmup": 0.06, "loss": "l1"},
    "molhiv-v1": {
        **_V1,
        **_BASE,
        "epochs": 8,
        "batch_size": 128,
        "warmup": 0.1,
        "flag_steps": 2,
        "flag_step_size": 0.2,
    },
    "molhiv-v2": {**_V2, **_BASE, "epochs": 4, "batch_size": 128, "warmup": 0.16, "final_lr": 1e-5, "norm_first": True}
    | {"flag_steps": 3, "flag_step_size": 0.01},
    "molpcba-v1": {**_V1, **_LARGE, "epochs": 10, "batch_size": 256, "warmup": 1 / 16, "lr": 3e-4, "attn_dropout": 0.3}
    | {"flag_steps": 4, "flag_step_size": 0.001, "flag_radius": 0.001},
}

# How the `cpu` preset adapts to a leaderboard's data set. The sets that are not listed take it as it is.
CPU_CHANGES: dict[str, Preset] = {
    "ogbg-mollipo": {"layers": 6, "readout": "mean", "dropout": 0.0, "attn_dropout": 0.15, "epochs": 36, "lr": 1.4e-3},
    "ogbg-moltox21": {"heads": 8, "epochs": 25, "batch_size": 64},
    "ogbg-molhiv": {"layers": 2, "heads": 8, "norm_first": True, "readout": "max", "mask_dist": 3}
    | {"epochs": 50, "batch_size": 128, "negative_share": 0.1},
    "ogbg-molmuv": {"epochs": 12, "batch_size": 128},
    "ogbg-molpcba": {"epochs": 10, "batch_size": 256},
    "pcqm4mv2": {"epochs": 3, "batch_size": 256, "loss": "l1", "dropout": 0.0},
    "zinc": {"loss": "l1", "dropout": 0.0},
}
