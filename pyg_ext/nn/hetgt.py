"""The HetGT layer and encoder."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import check_choice, check_count, check_dropout, check_heads, describe
from ..ops.attention import attention_with_weights, packed_attention
from ..ops.dropout import dropout
from .subgraphs import Subgraphs, build_subgraphs, type_ids

AttentionWeights = list[tuple[Tensor, Tensor]]


def layer_norm(channels: int) -> nn.LayerNorm:
    return nn.LayerNorm(channels, eps=1e-6)


def reset_xavier(module: nn.Module) -> None:
    """The paper's start: Xavier-uniform matrices, zero biases and identity norms."""
    for part in module.modules():
        if isinstance(part, nn.LayerNorm):
            part.reset_parameters()
            continue
        for parameter in part.parameters(recurse=False):
            (nn.init.xavier_uniform_ if parameter.dim() > 1 else nn.init.zeros_)(parameter)


def _check_states(x: Tensor, channels: int) -> None:
    if not (isinstance(x, Tensor) and x.is_floating_point() and x.dim() == 2 and x.size(1) == channels):
        raise ValueError(f"'x' must be floats of shape [num_nodes, {channels}], not {describe(x)}: embed it first")


class HetGTConv(nn.Module):
    """The layer of "Heterogeneous Graph Transformer for Graph-to-Sequence Learning" (Yao, Wang and Wan, ACL 2020).

    Each node attends separately within the fully connected subgraph, the connected one (edges of any type) and one
    subgraph per edge type. The results are merged, and a feed-forward block follows.

    Args:
        channels: The input and output width, a multiple of `heads`.
        heads: The number of attention heads.
        edge_types: A count, or a list of type ids. Every subgraph has self-loops, so listed loops are ignored whatever
            their type. Any other unknown type is an error.
        ffn_channels: The feed-forward width; by default `4 * channels`.
        attention: `"additive"` or `"dot"`, for the sparse subgraphs. The fully connected one is always dot-product.
        full: Whether to have the fully connected subgraph, the only one whose cost is quadratic.
        dropout: Dropout on each branch before it is added, and inside the feed-forward one.
        attn_dropout: Dropout on the fully connected subgraph's weights.
    """

    def __init__(
        self,
        channels: int,
        heads: int,
        edge_types: int | Sequence[int] = 2,
        *,
        ffn_channels: int | None = None,
        attention: str = "additive",
        full: bool = True,
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
    ) -> None:
        super().__init__()
        check_heads(channels, heads)
        ffn_channels = 4 * channels if ffn_channels is None else ffn_channels
        check_count("ffn_channels", ffn_channels)
        check_choice("attention", attention, ("additive", "dot"))
        check_dropout("dropout", dropout)
        check_dropout("attn_dropout", attn_dropout)
        self.channels, self.heads, self.edge_types = channels, heads, type_ids(edge_types)
        self.attention, self.full, self.dropout, self.attn_dropout = attention, full, dropout, attn_dropout
        self.num_sparse = 1 + len(self.edge_types)

        self.attn_norm = layer_norm(channels)
        # Additive attention scores the values. Parameters that nothing reads would stall DDP.
        self.projections = ("query", "key", "value") if full or attention == "dot" else ("value",)
        for name in self.projections:
            self.add_module(name, nn.Linear(channels, channels))
        if attention == "additive":
            self.att_target = nn.Parameter(torch.empty(self.num_sparse, channels // heads))
            self.att_source = nn.Parameter(torch.empty(self.num_sparse, channels // heads))
            self.att_bias = nn.Parameter(torch.empty(self.num_sparse))
        self.merge = nn.Linear((self.num_sparse + full) * channels, channels)
        self.ffn_norm = layer_norm(channels)
        self.ffn_in = nn.Linear(channels, ffn_channels)
        self.ffn_out = nn.Linear(ffn_channels, channels)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        reset_xavier(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None = None,
        *,
        return_attention_weights: bool | None = None,
        subgraphs: Subgraphs | None = None,
    ) -> Tensor | tuple[Tensor, AttentionWeights]:
        """Args:
            x: `[N, channels]`.
            edge_index: `[2, E]`. A target attends to its sources.
            edge_type: `[E]`.
            batch: `[N]`, in any order. `None` means one graph.
            return_attention_weights: If true, also returns a list with `(pairs [2, edges], weights [edges, heads])`, as
                from `GATConv`, for each subgraph: fully connected, connected, then each edge type.
            subgraphs: How :class:`HetGT` hands its layers the subgraphs that it built once.

        Returns:
            `[N, channels]`.
        """
        _check_states(x, self.channels)
        if subgraphs is None:
            subgraphs = build_subgraphs(x, edge_index, edge_type, batch, self.edge_types)
        qkv = self._project(self.attn_norm(x))
        attended, sparse_weights = self._attend_sparse(qkv, subgraphs)
        weights = self._by_subgraph(sparse_weights, subgraphs) if return_attention_weights else []
        if self.full:
            everywhere, full_weights = self._attend_full(qkv, subgraphs, bool(return_attention_weights))
            attended, weights = torch.cat([everywhere, attended], dim=1), full_weights + weights

        merge = self.merge.weight.unflatten(1, (-1, self.heads, self.channels // self.heads)).mT.flatten(1)
        x = x + self._drop(F.linear(attended, merge, self.merge.bias))
        x = x + self._drop(self.ffn_out(self._drop(self.ffn_in(self.ffn_norm(x)).relu())))
        return (x, weights) if return_attention_weights else x

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training)

    def _project(self, x: Tensor) -> Tensor:
        """`[N, projections, c, heads]`. The kernel wants heads last, and weights are cheaper to reorder than states."""
        linears = [getattr(self, name) for name in self.projections]
        shape = len(linears), self.heads, self.channels // self.heads
        weight = torch.cat([linear.weight for linear in linears]).unflatten(0, shape).transpose(1, 2).flatten(0, 2)
        bias = torch.cat([linear.bias for linear in linears]).view(shape).mT.flatten()
        return F.linear(x, weight, bias).unflatten(1, (shape[0], shape[2], shape[1]))

    def _attend_full(self, qkv: Tensor, subgraphs: Subgraphs, with_weights: bool) -> tuple[Tensor, AttentionWeights]:
        order, ranks, weights = subgraphs.order, subgraphs.ranks, []
        qkv = qkv if order is None else qkv.index_select(0, order)
        arguments = qkv, subgraphs.layout, None, self.attn_dropout if self.training else 0.0
        if with_weights:
            out, (pairs, alpha) = attention_with_weights(*arguments)
            weights.append((pairs if order is None else order[pairs], alpha))
        else:
            out = packed_attention(*arguments)
        return (out if ranks is None else out.index_select(0, ranks)).flatten(1), weights

    def _attend_sparse(self, qkv: Tensor, subgraphs: Subgraphs) -> tuple[Tensor, Tensor]:
        """All the sparse subgraphs in one pass: `[N, S * channels]`, and the weights, `[edges, heads]`."""
        sources, neighbourhoods, count = subgraphs.sources, subgraphs.neighbourhoods, self.num_sparse
        values = qkv[:, -1].contiguous()
        if self.attention == "dot":
            queries, keys = qkv[:, 0].index_select(0, neighbourhoods // count), qkv[:, 1].index_select(0, sources)
            scores = (queries * keys).sum(1) * qkv.size(2) ** -0.5
        else:
            halves = F.linear(values.mT, torch.cat([self.att_target, self.att_source])).mT  # [N, 2 S, heads]
            as_target = (halves[:, :count] + self.att_bias[:, None]).flatten(0, 1).index_select(0, neighbourhoods)
            as_source = halves[:, count:].flatten(0, 1).index_select(0, sources * count + neighbourhoods % count)
            scores = F.leaky_relu(as_target + as_source, 0.01)
        # Half precision would lose the sum over a hub's many neighbours.
        weights = subgraphs.softmax(scores.to(torch.promote_types(scores.dtype, torch.float32)))
        messages = values.index_select(0, sources) * weights[:, None]
        return subgraphs.sum(messages.flatten(1)).view(-1, count * self.channels).to(qkv.dtype), weights

    @torch.compiler.disable
    def _by_subgraph(self, weights: Tensor, subgraphs: Subgraphs) -> AttentionWeights:
        pairs = torch.stack([subgraphs.sources, subgraphs.neighbourhoods // self.num_sparse])
        masks = (subgraphs.neighbourhoods % self.num_sparse == number for number in range(self.num_sparse))
        return [(pairs[:, mask], weights[mask]) for mask in masks]

    def extra_repr(self) -> str:
        return (
            f"{self.channels}, heads={self.heads}, edge_types={self.edge_types}, attention={self.attention!r}, "
            f"full={self.full}"
        )


class HetGT(nn.Module):
    """A stack of :class:`HetGTConv` layers that share one set of subgraphs.

    Args:
        num_layers: The number of layers.
        aggregation: `"residual"` returns the last layer's states. `"jump"` projects the input and every layer's states
            together. `"dense"` does too, and also gives each layer a projection of all the states before it.

    The other arguments are those of :class:`HetGTConv`.
    """

    def __init__(
        self,
        channels: int,
        num_layers: int,
        heads: int,
        edge_types: int | Sequence[int] = 2,
        *,
        aggregation: str = "jump",
        ffn_channels: int | None = None,
        attention: str = "additive",
        full: bool = True,
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
    ) -> None:
        edge_types = type_ids(edge_types)
        config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        check_count("num_layers", num_layers)
        check_choice("aggregation", aggregation, ("residual", "jump", "dense"))
        self._config = config
        self.channels, self.edge_types, self.aggregation = channels, edge_types, aggregation
        shared = {name: value for name, value in config.items() if name not in ("num_layers", "aggregation")}
        self.layers = nn.ModuleList(HetGTConv(**shared) for _ in range(num_layers))
        if aggregation == "dense":
            for depth, layer in enumerate(self.layers, 1):
                layer.dense_in = nn.Linear(depth * channels, channels)
        kept = channels if aggregation == "residual" else (num_layers + 1) * channels
        self.final_norm = layer_norm(kept)
        self.final_proj = nn.Identity() if aggregation == "residual" else nn.Linear(kept, channels)
        self.reset_parameters()

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments."""
        return dict(self._config)

    def reset_parameters(self) -> None:
        reset_xavier(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None = None,
        *,
        subgraphs: Subgraphs | None = None,
    ) -> Tensor:
        """Maps `x`, `[N, channels]`, to the same shape. The arguments are those of :meth:`HetGTConv.forward`."""
        _check_states(x, self.channels)
        states = [x]
        if subgraphs is None:
            subgraphs = build_subgraphs(x, edge_index, edge_type, batch, self.edge_types)
        for layer in self.layers:
            x = layer.get_submodule("dense_in")(torch.cat(states, 1)) if self.aggregation == "dense" else states[-1]
            states.append(layer(x, edge_index, edge_type, subgraphs=subgraphs))
        return self.final_proj(self.final_norm(states[-1] if self.aggregation == "residual" else torch.cat(states, 1)))
