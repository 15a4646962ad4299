"""The options and presets of graph-to-text training. Like `options`, this imports nothing heavy."""

from dataclasses import dataclass
from typing import Any

from .options import TrainOptions, option


@dataclass(frozen=True)
class TextOptions(TrainOptions):
    """`layers` and `heads` size the encoder, and `batch_size` is an average: batches hold equal numbers of tokens."""

    decoder_layers: int = option(0, "Decoder blocks; 0 for as many as --layers.", least=0)
    decoder_heads: int = option(0, "The decoder's heads; 0 for as many as --heads.", least=0)
    aggregation: str = option("jump", "How the encoder's layers are joined.", choices=("residual", "jump", "dense"))
    attention: str = option("additive", "Attention in the sparse subgraphs.", choices=("additive", "dot"))
    copy: bool = option(True, "Let the decoder copy the graph's labels.")
    swap_names: float = option(0.5, "Share of training graphs whose names are swapped for invented ones.", least=0)
    merges: int = option(1500, "BPE merges in the vocabulary.", least=0)
    label_smoothing: float = option(0.1, "Share of each target spread over the other tokens.", least=0, below=1)
    batch_tokens: int = option(0, "Target tokens per step and process, in place of --batch-size.", least=0)
    warmup_steps: int = option(0, "If not 0, the rate rises for these steps, then falls as 1/sqrt(step).", least=0)
    beam_size: int = option(5, "Beam for the final scores, and the run's default.", least=1)
    length_penalty: float = option(1.0, "Beams rank by log-probability over length to this power.", least=0)
    mark_labels: bool = option(True)  # tell the encoder which pieces are relations, and where labels begin and end
    self_attn_dropout: float = option(0.0, least=0, below=1)  # in the decoder; 0 for the same as attn_dropout
    # Unless epochs are given, a large corpus gets only as many as make this number of batches, but at least 10.
    total_batches: int = option(0, least=0)
    adam_beta2: float = option(0.98, least=0, below=1)

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.swap_names > 1:
            raise ValueError(f"'swap_names' must be from 0 to 1, not {self.swap_names}")


TEXT_PRESETS: dict[str, dict[str, Any]] = {
    "small": {
        "epochs": 40,
        "total_batches": 4000,
        "lr": 4e-3,
        "batch_size": 16,
        "layers": 2,
        "width": 96,
        "ffn_width": 192,
        "decoder_heads": 4,
        "dropout": 0.1,
        "weight_decay": 0.05,
        "clip_norm": 1.0,
        "average": 0.05,
    },
    "paper": {
        "epochs": 300_000,
        "total_batches": 300_000,
        "lr": 2 * 512**-0.5 * 8000**-0.5,
        "warmup_steps": 8000,
        "batch_tokens": 8192,
        "max_pairs": 4_000_000,
        "layers": 6,
        "width": 512,
        "ffn_width": 2048,
        "dropout": 0.3,
        "attn_dropout": 0.1,
        "self_attn_dropout": 0.3,
        "weight_decay": 0.0,
        "clip_norm": 0.0,
        "adam_beta2": 0.998,
        "merges": 10_000,
        "length_penalty": 0.0,
        "swap_names": 0.0,
        "mark_labels": False,
    },
}
