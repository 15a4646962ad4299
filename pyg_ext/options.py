"""The options that all training shares. Those with a help text become command-line flags.

This module imports nothing heavy, so that `pyg-ext --help` is instant.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields
from typing import Any, Self

PRECISIONS = ("32-true", "bf16-mixed", "16-mixed")


def option(
    default: Any,
    help: str | None = None,
    *,
    least: float | None = None,
    below: float | None = None,
    choices: Any = None,
) -> Any:
    """A dataclass field, with its range or choices and, if it is to be a flag, its help text."""
    return field(default=default, metadata={"help": help, "least": least, "below": below, "choices": choices})


@dataclass(frozen=True)
class TrainOptions:
    """Each task subclasses this with options of its own, and has presets that replace the defaults."""

    epochs: int = option(40, "Passes over the training data.", least=1)
    seed: int = option(0, "Seed for weights, order and dropout.", least=0, below=2**32)
    lr: float = option(2e-3, "Peak learning rate.", least=0)
    batch_size: int = option(32, "Graphs per step and process.", least=1)
    layers: int = option(4, "Transformer blocks.", least=1)
    width: int = option(64, "Model width, a multiple of --heads.", least=1)
    heads: int = option(8, "Attention heads.", least=1)
    ffn_width: int = option(128, "Feed-forward width.", least=1)
    dropout: float = option(0.0, "Dropout on residual branches.", least=0, below=1)
    attn_dropout: float = option(0.0, "Dropout on attention weights.", least=0, below=1)
    weight_decay: float = option(0.01, "Decoupled weight decay.", least=0)
    warmup: float = option(0.1, "Share of training over which the rate rises.", least=0, below=1)
    average: float = option(0.0, "Evaluate a moving average of the weights over this share of training.", least=0)
    final_lr: float = option(0.0, least=0)
    clip_norm: float = option(5.0, least=0)  # 0 for no clipping
    max_pairs: int = option(1_000_000, "Cap on a batch's node pairs, which bounds its memory.", least=1)
    accelerator: str = option("auto", "Lightning's accelerator.", choices=("auto", "cpu", "cuda", "gpu", "mps"))
    devices: int = option(1, "Processes on this machine; several train with DDP. torchrun sets it.", least=1)
    precision: str = option("32-true", "Lightning's precision.", choices=PRECISIONS)
    workers: int = option(0, "Loader processes.", least=0)
    resume: bool = option(False, "Go on from the last finished epoch.")
    overwrite: bool = option(False, "Replace an existing run.")
    progress: bool = option(True, "Show progress on standard error.")

    def __post_init__(self) -> None:
        for spec in fields(self):
            value, (least, below, choices) = getattr(self, spec.name), map(spec.metadata.get, _LIMITS)
            if spec.type in (int, float) and not hasattr(value, "__index__" if spec.type is int else "__float__"):
                raise ValueError(f"'{spec.name}' must be {'an integer' if spec.type is int else 'a number'}: {value!r}")
            if least is not None and not least <= value < (float("inf") if below is None else below):
                upper = "" if below is None else f" and below {below}"
                raise ValueError(f"'{spec.name}' must be at least {least}{upper}, not {value}")
            if choices is not None and value not in choices:
                raise ValueError(f"'{spec.name}' must be one of {', '.join(map(str, choices))}, not {value!r}")
        if self.resume and self.overwrite:
            raise ValueError("Give 'resume' or 'overwrite', not both")

    @classmethod
    def from_preset(cls, presets: Mapping[str, Mapping[str, Any]], preset: str, **given: Any) -> Self:
        """The defaults, overridden by the preset, overridden by what was `given` and is not `None`."""
        if preset not in presets:
            raise ValueError(f"'preset' must be one of {', '.join(presets)}, not {preset!r}")
        return cls(**{**presets[preset], **{name: value for name, value in given.items() if value is not None}})

    def recipe(self) -> dict[str, Any]:
        """The options that decide the result, which a resumed run must share."""
        return {name: value for name, value in asdict(self).items() if name not in _INCIDENTAL}

    @classmethod
    def complete(cls, saved: Mapping[str, Any]) -> dict[str, Any]:
        """A run's `saved` settings with the options that it predates, whose defaults do what was done before them."""
        return {**cls().recipe(), **saved}


_LIMITS = ("least", "below", "choices")
_INCIDENTAL = ("accelerator", "devices", "workers", "resume", "overwrite", "progress")


@dataclass(frozen=True)
class GraphOptions(TrainOptions):
    """Options for graph-level regression and classification."""

    optimizer: str = option("adamw", "With muon, AdamW keeps all but the blocks' matrices.", choices=("adamw", "muon"))
    loss: str = option("mse", "Regression loss.", choices=("mse", "l1"))
    scale_targets: bool = option(True)
    negative_share: float = option(
        1.0, "For one class with few positives: share of negatives drawn per epoch.", least=0
    )
    flag_steps: int = option(0, "FLAG's ascent passes per step; 0 for no FLAG.", least=0)
    flag_step_size: float = option(0.01, "FLAG's step size.", least=0)
    flag_radius: float = option(0.0, "Cap on the length of FLAG's perturbations; 0 for none.", least=0)
    readout: str = option("token", "How a graph's nodes are pooled.", choices=("token", "mean", "sum", "max"))
    mask_dist: int = option(0, "Nodes this many hops apart or more do not attend to each other; 0 for none.", least=0)
    ffn_dropout: float = option(0.0, least=0, below=1)
    input_dropout: float = option(0.0, least=0, below=1)
    max_hops: int = option(5, least=1)
    paths: str = option("all", choices=("all", "one"))
    variant: str = option("paper", choices=("paper", "fairseq"))
    norm_first: bool = option(True, "LayerNorm before each branch, or else after it.")
