"""Graphormer's Transformer block, alone and with encodings of its own."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import check_count, check_dropout, check_heads
from ..ops.attention import SharedBias, attention_with_weights, check_bias, packed_attention
from ..ops.dropout import dropout
from ..ops.layout import PairLayout, resolve_layout
from ..ops.path_search import DEFAULT_MAX_NODES, check_max_nodes
from ..ops.structure import Structure
from .encodings import StructuralEncodings, reset_children
from .features import FeatureSpec, as_floats

LayerOutput = Tensor | tuple[Tensor, tuple[Tensor, Tensor]]


class GraphormerLayer(nn.Module):
    """A Transformer block in which each node attends to every node of its graph, under a given pair bias.

    Heads are interleaved, as the kernel reads them: channel `d` of head `h` is column `d * heads + h` of each third of
    `qkv`'s output, and of `out`'s input.

    Args:
        channels: The input and output width, a multiple of `heads`.
        heads: The number of attention heads.
        ffn_channels: The feed-forward width; by default `channels`.
        dropout: Dropout on each branch before it is added.
        attn_dropout: Dropout on the attention weights.
        norm_first: Pre-LN, as in the paper, or else post-LN.
        ffn_dropout: Dropout inside the feed-forward branch.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        *,
        ffn_channels: int | None = None,
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
        norm_first: bool = True,
        ffn_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        ffn_channels = channels if ffn_channels is None else ffn_channels
        check_heads(channels, heads)
        check_count("ffn_channels", ffn_channels)
        check_dropout("dropout", dropout)
        check_dropout("attn_dropout", attn_dropout)
        check_dropout("ffn_dropout", ffn_dropout)
        self.channels, self.heads, self.norm_first = channels, heads, norm_first
        self.dropout, self.attn_dropout, self.ffn_dropout = dropout, attn_dropout, ffn_dropout
        self.attn_norm = nn.LayerNorm(channels)
        self.qkv = nn.Linear(channels, 3 * channels)
        self.out = nn.Linear(channels, channels)
        self.ffn_norm = nn.LayerNorm(channels)
        self.ffn_in = nn.Linear(channels, ffn_channels)
        self.ffn_out = nn.Linear(ffn_channels, channels)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(
        self,
        x: Tensor,
        attn_bias: Tensor | SharedBias | None = None,
        batch: Tensor | None = None,
        *,
        layout: PairLayout | None = None,
        rows: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        """Args:
            x: `[N, channels]`.
            attn_bias: `[P, heads]` or `[P, 1]`; `-inf` masks a pair.
            batch: `[N]`, sorted. `None` means one graph.
            layout: Takes the place of `batch`, so that a stack builds it once.
            rows: If given, only these nodes' outputs are computed and returned.
            return_attention_weights: If true, also returns `(pairs, weights)` as `GATConv` does: `pairs` is `[2, P]`,
                with the key as source and the query as target, and `weights` is `[P, heads]`.

        Returns:
            `[N, channels]`.
        """
        x = as_floats("x", x, self.channels)
        if layout is None:
            layout = resolve_layout(x, batch)
        if isinstance(attn_bias, Tensor):
            check_bias("attn_bias", attn_bias, layout, self.heads)
        qkv = self.qkv(self.attn_norm(x) if self.norm_first else x).unflatten(1, (3, -1, self.heads))
        attn_dropout = self.attn_dropout if self.training else 0.0
        if return_attention_weights:
            attended, weights = attention_with_weights(qkv, layout, attn_bias, attn_dropout)
            return self._update(x, attended, rows), weights
        return self._update(x, packed_attention(qkv, layout, attn_bias, attn_dropout), rows)

    def _update(self, x: Tensor, attended: Tensor, rows: Tensor | None) -> Tensor:
        if rows is not None:
            x, attended = x.index_select(0, rows), attended.index_select(0, rows)
        x = x + dropout(self.out(attended.flatten(1)), self.dropout, self.training)
        if self.norm_first:
            return x + self._feed_forward(self.ffn_norm(x))
        x = self.attn_norm(x)
        return self.ffn_norm(x + self._feed_forward(x))

    def _feed_forward(self, x: Tensor) -> Tensor:
        hidden = dropout(F.gelu(self.ffn_in(x)), self.ffn_dropout, self.training)
        return dropout(self.ffn_out(hidden), self.dropout, self.training)

    def extra_repr(self) -> str:
        return f"{self.channels}, heads={self.heads}, norm_first={self.norm_first}"


class GraphormerConv(nn.Module):
    """A :class:`GraphormerLayer` with degree, distance and edge encodings of its own, called like any PyG conv.

    Each one builds its own bias. For a deep stack, :class:`Graphormer` builds one for all layers and is faster.
    The arguments are those of :class:`GraphormerLayer` and :class:`Graphormer`.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        *,
        edge_dim: FeatureSpec | None = None,
        ffn_channels: int | None = None,
        max_degree: int | None = 64,
        max_dist: int | None = 32,
        max_hops: int = 5,
        paths: str = "all",
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
        norm_first: bool = True,
        max_nodes: int = DEFAULT_MAX_NODES,
    ) -> None:
        super().__init__()
        check_max_nodes(max_nodes)
        self.max_nodes = max_nodes
        self.layer = GraphormerLayer(
            channels,
            heads,
            ffn_channels=ffn_channels,
            dropout=dropout,
            attn_dropout=attn_dropout,
            norm_first=norm_first,
        )
        self.encodings = StructuralEncodings(channels, heads, edge_dim, max_degree, max_dist, max_hops, paths)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        spd: Tensor | None = None,
        hops: Tensor | None = None,
        return_attention_weights: bool | None = None,
    ) -> LayerOutput:
        """Maps `x`, `[N, channels]`, to the same shape. See :meth:`Graphormer.forward` for the graph's arguments and
        :meth:`GraphormerLayer.forward` for the attention weights."""
        x = as_floats("x", x, self.layer.channels)
        structure, degrees = self._prepare(x, edge_index, batch, spd, hops)
        if self.encodings.centrality is not None:
            x = self.encodings.centrality(x, *degrees)
        bias = self.encodings.bias(structure, edge_attr)
        return self.layer(x, bias, layout=structure.layout, return_attention_weights=return_attention_weights)

    @torch.compiler.disable
    def _prepare(
        self, x: Tensor, edge_index: Tensor, batch: Tensor | None, spd: Tensor | None, hops: Tensor | None
    ) -> tuple[Structure, tuple[Tensor, Tensor]]:
        structure = Structure(edge_index, resolve_layout(x, batch), self.max_nodes)
        self.encodings.resolve(structure, spd, hops)
        return structure, structure.degrees()
