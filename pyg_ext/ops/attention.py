"""Attention between all the nodes of each graph."""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor
from torch_geometric.utils import scatter, softmax

from .._checks import check_dropout, describe
from . import fused
from .backend import is_fused
from .layout import PairLayout


class SharedBias(NamedTuple):
    """A pair bias for several layers, so that the portable back end pads it once and not in each."""

    pairs: Tensor | None
    padded: list[Tensor] | None


def attention(
    q: Tensor, k: Tensor, v: Tensor, layout: PairLayout, bias: Tensor | None = None, dropout: float = 0.0
) -> Tensor:
    """`softmax_j(q_i · k_j / √c + bias_ij) v_j`, over the nodes j of node i's own graph.

    Args:
        q, k, v: `[N, heads, c]` each.
        layout: The batch's layout.
        bias: `[P, heads]` or `[P, 1]`. `-inf` masks a pair; a fully masked row gives zeros.
        dropout: The probability of dropping each weight. Pass 0 when evaluating.

    Returns:
        `[N, heads, c]`.
    """
    if q.dim() != 3 or not q.shape == k.shape == v.shape or not q.is_floating_point():
        raise ValueError(
            f"'q', 'k' and 'v' must be floats of one shape [num_nodes, heads, c], not {describe(q)}, {describe(k)} "
            f"and {describe(v)}"
        )
    check_dropout("dropout", dropout)
    qkv = torch.stack([q.mT, k.mT, v.mT], dim=1)
    return packed_attention(qkv, layout, bias, dropout).mT.contiguous()


def packed_attention(qkv: Tensor, layout: PairLayout, bias: Tensor | SharedBias | None, dropout: float) -> Tensor:
    """:func:`attention` in the kernel's own order, with heads last: `[N, 3, c, heads]` to `[N, c, heads]`."""
    pairs, padded = bias if isinstance(bias, SharedBias) else (bias, None)
    _check_sizes(qkv, layout, pairs)
    if not is_fused(qkv):
        return _portable_attention(qkv, layout, padded or _pad_bias(pairs, layout, qkv.dtype), dropout)
    if pairs is not None:
        pairs = pairs.to(qkv.dtype).expand(-1, qkv.size(3))
    seed = fused.draw_seed() if dropout else None
    return fused.attention(qkv, pairs, layout.ptr, layout.pair_ptr, seed, dropout)[0]


def attention_with_weights(
    qkv: Tensor, layout: PairLayout, bias: Tensor | SharedBias | None, dropout: float
) -> tuple[Tensor, tuple[Tensor, Tensor]]:
    """:func:`packed_attention`, and as from `GATConv`, the pairs `[2, P]` (key, then query) and weights `[P, heads]`.

    It holds `[P, c, heads]` values, so it is for inspection rather than training.
    """
    pairs = bias.pairs if isinstance(bias, SharedBias) else bias
    _check_sizes(qkv, layout, pairs)
    queries, keys = layout.pair_index()
    q, k, v = qkv.unbind(1)
    logits = (q[queries] * k[keys]).sum(1) * q.size(1) ** -0.5
    if pairs is not None:
        logits = logits + pairs.to(logits.dtype)
    weights = softmax(logits.clamp(min=torch.finfo(logits.dtype).min), queries, num_nodes=len(qkv))
    weights = F.dropout(weights.masked_fill(logits.isneginf(), 0), dropout)
    out = scatter(weights[:, None] * v[keys], queries, dim_size=len(qkv))
    return out, (torch.stack([keys, queries]), weights)


def share_bias(bias: Tensor | None, layout: PairLayout, x: Tensor) -> SharedBias:
    """Prepares `bias` for a stack of layers whose input is like `x`."""
    if torch.is_autocast_enabled(x.device.type) and x.dtype != torch.float64:
        x = x.new_empty(0, dtype=torch.get_autocast_dtype(x.device.type))
    return SharedBias(bias, None if is_fused(x) else _pad_bias(bias, layout, x.dtype))


def check_bias(name: str, bias: Tensor, layout: PairLayout, heads: int) -> None:
    if not (
        isinstance(bias, Tensor)
        and bias.is_floating_point()
        and bias.dim() == 2
        and bias.size(0) == layout.num_pairs
        and (bias.size(1) == 1 or bias.size(1) == heads)
    ):
        raise ValueError(
            f"'{name}' must be floats of shape [{layout.num_pairs}, {heads}] or [{layout.num_pairs}, 1], one row for "
            f"each column of PairLayout.pair_index(), not {describe(bias)}"
        )


def _check_sizes(qkv: Tensor, layout: PairLayout, bias: Tensor | None) -> None:
    if qkv.size(0) != layout.num_nodes:
        raise ValueError(f"The input has {qkv.size(0)} nodes, but 'layout' has {layout.num_nodes}")
    if bias is not None:
        check_bias("bias", bias, layout, qkv.size(3))


# The number of buckets varies by batch, so tracing these two would recompile.
@torch.compiler.disable
def _pad_bias(bias: Tensor | None, layout: PairLayout, dtype: torch.dtype) -> list[Tensor]:
    """For each bucket, a mask that broadcasts to `[B, heads, m, m]`."""
    buckets, _ = layout.buckets
    if bias is None or not buckets:
        return [bucket.is_real[:, None, None] for bucket in buckets]
    indices = [bucket.row_starts[:, :, None] + (bucket.nodes - bucket.nodes[:, :1])[:, None] for bucket in buckets]
    rows = bias.to(dtype).index_select(0, torch.cat([index.flatten() for index in indices]))
    masks = []
    for bucket, index, block in zip(buckets, indices, rows.split([index.numel() for index in indices]), strict=True):
        mask = block.view(*index.shape, -1).permute(0, 3, 1, 2).contiguous()
        masks.append(mask.masked_fill(~bucket.is_real[:, None, None], -torch.inf))
    return masks


@torch.compiler.disable
def _portable_attention(qkv: Tensor, layout: PairLayout, masks: list[Tensor], dropout: float) -> Tensor:
    buckets, positions = layout.buckets
    if not buckets:
        return qkv[:, 2]
    nodes = [bucket.nodes.flatten() for bucket in buckets]
    blocks = qkv.mT.contiguous().index_select(0, torch.cat(nodes)).split([len(index) for index in nodes])
    outputs = []
    for bucket, block, mask in zip(buckets, blocks, masks, strict=True):
        q, k, v = block.unflatten(0, bucket.nodes.shape).permute(2, 0, 3, 1, 4)
        out = F.scaled_dot_product_attention(q, k, v, attn_mask=mask, dropout_p=dropout)
        outputs.append(out.transpose(1, 2).flatten(0, 1))
    return torch.cat(outputs).index_select(0, positions).mT
