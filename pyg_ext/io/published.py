"""Converting the official (fairseq) and transformers Graphormer checkpoints. Their index offsets live only here."""

import argparse
import pickle
import warnings
import zipfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from .._checks import check_choice
from ..nn import Graphormer
from .atomic import read_json

State = dict[str, Tensor]

_COLUMN_STRIDE = 512  # table rows per feature column
_FAIRSEQ_ATOM_OFFSET, _TRANSFORMERS_ATOM_OFFSET, _EDGE_OFFSET = 2, 3, 3
_UNREACHABLE = 510  # the distance that stands for "no path"

# transformers' names for fairseq's arguments.
_FAIRSEQ_NAMES = {
    "num_hidden_layers": "encoder_layers",
    "num_attention_heads": "encoder_attention_heads",
    "activation_dropout": "act_dropout",
}
_LAYER_NAMES = {"attn_norm": "self_attn_layer_norm", "ffn_norm": "final_layer_norm", "ffn_in": "fc1", "ffn_out": "fc2"}


@contextmanager
def reading(path: Path) -> Iterator[None]:
    """Turns the many errors of a damaged or mismatched weights file into one that names it."""
    if not path.is_file():
        raise FileNotFoundError(f"{path} does not exist")
    try:
        yield
    except KeyError as error:
        raise ValueError(f"{path} is not a Graphormer checkpoint: it lacks {error}") from error
    except (pickle.UnpicklingError, EOFError, IndexError) as error:
        raise ValueError(f"{path} is damaged, or not a checkpoint that loads without running code") from error
    except (RuntimeError, SafetensorError, zipfile.BadZipFile) as error:
        raise ValueError(f"{path} is damaged or does not fit its configuration: {error}") from error


def load(path: Path, atom_offset: int | None, columns: tuple[int, int]) -> Graphormer:
    check_choice("atom_offset", atom_offset, (None, _FAIRSEQ_ATOM_OFFSET, _TRANSFORMERS_ATOM_OFFSET))
    if not path.is_dir():
        with reading(path):
            return _convert(*_read_fairseq(path), atom_offset or _FAIRSEQ_ATOM_OFFSET, columns, path)
    config = read_json(path / "config.json")
    if config.get("model_type") != "graphormer":
        raise ValueError(f"{path / 'config.json'} is neither pyg_ext's nor that of a Hugging Face Graphormer")
    if atom_offset is None:
        warnings.warn(
            f"{path} does not say how its atoms are indexed. Assuming transformers' offset, 3; weights converted from "
            f"fairseq, as the published ones are, need atom_offset=2 (--atom-offset 2)",
            stacklevel=3,
        )
    arguments = {_FAIRSEQ_NAMES.get(name, name): value for name, value in config.items()}
    arguments["spatial_pos_max"] = config.get("spatial_pos_max", 1024) - 1  # transformers compares distance + 1
    pickled = path / "pytorch_model.bin"
    weights = pickled if pickled.exists() and not (path / "model.safetensors").exists() else path / "model.safetensors"
    with reading(weights):
        state = _unpickle(weights) if weights == pickled else load_file(weights)
        return _convert(state, arguments, atom_offset or _TRANSFORMERS_ATOM_OFFSET, columns, weights)


class _Inert:
    """Stands in for whatever else a checkpoint pickled, such as fairseq's meters and enums, so that none of it runs."""

    def __init__(self, *_: Any) -> None:
        pass

    def __setstate__(self, _: Any) -> None:
        pass


def _unpickle(path: Path) -> dict[str, Any]:
    names = torch.serialization.get_unsafe_globals_in_checkpoint(path) if zipfile.is_zipfile(path) else []
    allowed: list[Any] = [(_Inert, name) for name in names if name != "argparse.Namespace"]
    if argparse.Namespace not in torch.serialization.get_safe_globals():
        allowed.append(argparse.Namespace)
    with torch.serialization.safe_globals(allowed):
        content = torch.load(path, map_location="cpu", weights_only=True)
    if not isinstance(content, dict):
        raise ValueError(f"{path} is not a Graphormer checkpoint: it holds no dictionary")
    return content


def _read_fairseq(path: Path) -> tuple[State, dict[str, Any]]:
    if path.suffix == ".safetensors":
        if not path.with_suffix(".json").exists():
            raise FileNotFoundError(f"{path} needs its arguments in {path.with_suffix('.json')}; or give its folder")
        return load_file(path), read_json(path.with_suffix(".json"))
    checkpoint = _unpickle(path)
    config = checkpoint.get("cfg")
    arguments = config["model"] if isinstance(config, dict) else checkpoint.get("args") or checkpoint["cfg"]
    return checkpoint["model"], dict(arguments if isinstance(arguments, dict) else vars(arguments))


def _convert(
    state: State, arguments: dict[str, Any], atom_offset: int, columns: tuple[int, int], path: Path
) -> Graphormer:
    for name, supported in (("edge_type", "multi_hop"), ("activation_fn", "gelu")):
        if arguments.get(name, supported) != supported:
            raise ValueError(f"{path} has {name}={arguments[name]!r}; only {supported!r} is supported")
    state = {
        name.removeprefix("encoder.").removeprefix("graph_encoder."): value.float() for name, value in state.items()
    }
    heads, max_hops = arguments["encoder_attention_heads"], arguments.get("multi_hop_max_dist", 5)
    scale = arguments.get("embed_scale") or 1
    atoms, atom_counts = _columns(state["graph_node_feature.atom_encoder.weight"], atom_offset, columns[0], path)
    edges, edge_counts = _columns(state["graph_attn_bias.edge_encoder.weight"], _EDGE_OFFSET, columns[1], path)
    # Row 0 of each table is padding.
    degrees = [state[f"graph_node_feature.{end}_degree_encoder.weight"][1:] for end in ("in", "out")]
    degree_rows = min(map(len, degrees))
    distances = state["graph_attn_bias.spatial_pos_encoder.weight"][1 : _UNREACHABLE + 2]
    converted = {
        "embedding.weight": atoms * scale,
        "token.state": state["graph_node_feature.graph_token.weight"][0] * scale,
        "token.link_bias": state["graph_attn_bias.graph_token_virtual_distance.weight"][0],
        "encodings.centrality.in_weight": degrees[0][:degree_rows] * scale,
        "encodings.centrality.out_weight": degrees[1][:degree_rows] * scale,
        "encodings.spatial.weight": torch.cat([distances[-1:], distances]),
        "encodings.edge_embedding.weight": edges / len(edge_counts),  # they average the columns, and we sum them
        "encodings.edge_path.weight": state["graph_attn_bias.edge_dis_encoder.weight"].view(-1, heads, heads)[
            :max_hops
        ],
    }
    names = {"final.0": "lm_head_transform_weight", "final.2": "layer_norm"}
    if has_embedding_norm := "emb_layer_norm.weight" in state:
        names["embedding_norm"] = "emb_layer_norm"
    for layer in range(arguments["encoder_layers"]):
        names |= {f"layers.{layer}.{ours}": f"layers.{layer}.{theirs}" for ours, theirs in _LAYER_NAMES.items()}
        converted |= _attention_weights(state, f"layers.{layer}", heads)
    for ours, theirs in names.items():
        converted |= {f"{ours}.{kind}": state[f"{theirs}.{kind}"] for kind in ("weight", "bias")}
    if f"layers.{arguments['encoder_layers']}.fc1.weight" in state:
        raise ValueError(f"{path} has more layers than its configuration's {arguments['encoder_layers']}")
    head = state.get("classifier.classifier.weight", state.get("embed_out.weight"))
    if head is not None:
        bias = state.get("classifier.lm_output_learned_bias", state.get("lm_output_learned_bias", torch.zeros(1)))
        converted |= {"head.weight": head, "head.bias": bias.expand(len(head))}

    mask_dist = arguments.get("spatial_pos_max", 1024)
    model = Graphormer(
        atom_counts,
        atoms.size(1),
        arguments["encoder_layers"],
        None if head is None else len(head),
        heads=heads,
        edge_dim=edge_counts,
        readout="token",
        ffn_channels=len(state["layers.0.fc1.weight"]),
        max_degree=degree_rows - 1,
        max_dist=len(distances) - 1,
        max_hops=max_hops,
        paths="one",
        dropout=arguments.get("dropout", 0.0),
        input_dropout=arguments.get("dropout", 0.0),
        attn_dropout=arguments.get("attention_dropout", 0.1),
        ffn_dropout=arguments.get("act_dropout", 0.1),
        norm_first=bool(arguments.get("pre_layernorm", False)),
        variant="fairseq",
        embedding_norm=has_embedding_norm,
        mask_dist=mask_dist if mask_dist <= _UNREACHABLE else None,
    )
    model.load_state_dict(converted)
    return model


def _columns(table: Tensor, offset: int, columns: int, path: Path) -> tuple[Tensor, list[int]]:
    """The rows that `columns` feature columns read, and each column's share of them."""
    rows = table[offset : offset + columns * _COLUMN_STRIDE]
    counts = [len(share) for share in rows.split(_COLUMN_STRIDE)]
    if len(counts) != columns:
        raise ValueError(f"{path} has a table for {len(counts)} feature columns, not {columns}: set 'feature_columns'")
    return rows, counts


def _attention_weights(state: State, layer: str, heads: int) -> State:
    """Joins the three projections, and interleaves the heads as :class:`~pyg_ext.nn.GraphormerLayer` has them."""
    out = state[f"{layer}.self_attn.out_proj.weight"]
    order, no_bias = torch.arange(len(out)).view(heads, -1).T.flatten(), torch.zeros(len(out))
    return {
        f"{layer}.qkv.weight": torch.cat([state[f"{layer}.self_attn.{name}_proj.weight"][order] for name in "qkv"]),
        f"{layer}.qkv.bias": torch.cat(
            [state.get(f"{layer}.self_attn.{name}_proj.bias", no_bias)[order] for name in "qkv"]
        ),
        f"{layer}.out.weight": out[:, order],
        f"{layer}.out.bias": state.get(f"{layer}.self_attn.out_proj.bias", no_bias),
    }
