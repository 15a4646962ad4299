"""The Graphormer model."""

from typing import Any

import torch
from torch import Tensor, nn
from torch_geometric.utils import scatter

from .._checks import check_choice, check_count, check_dropout, describe
from ..ops.attention import check_bias, share_bias
from ..ops.dropout import dropout
from ..ops.kernels.search import UNREACHABLE
from ..ops.layout import PairLayout, TokenLayout, resolve_layout
from ..ops.lookup import lookup
from ..ops.path_search import DEFAULT_MAX_NODES, check_max_nodes
from ..ops.structure import Structure
from .encodings import StructuralEncodings, reset_children
from .features import FeatureSpec, feature_embedding, plain_spec
from .graphormer_conv import GraphormerLayer


class Graphormer(nn.Module):
    """The Transformer of "Do Transformers Really Perform Bad for Graph Representation?" (Ying et al., NeurIPS 2021,
    arXiv:2106.05234), without padding.

    Node i reads the path *from* i to j, which is against PyG's message flow on a directed graph.

    Args:
        in_channels: The number of float features (-1 to take it from the first input), or for integer columns a list of
            their category counts.
        hidden_channels: The model's width, a multiple of `heads`.
        num_layers: The number of Transformer blocks.
        out_channels: The output width. With `None` there is no output layer, and it is `hidden_channels`.
        heads: The number of attention heads.
        edge_dim: As `in_channels`, for `edge_attr`. `None` switches the edge encoding off.
        readout: `None` gives one row per node; `"token"` (the paper's), `"mean"`, `"sum"` and `"max"` give one per
            graph.
        ffn_channels: The feed-forward width; by default `hidden_channels`.
        max_degree: Higher degrees share a vector. `None` switches the centrality encoding off.
        max_dist: Longer distances share a bias. `None` switches the spatial encoding off.
        max_hops: How many edges of each path the edge encoding reads.
        paths: `"all"` or `"one"`; see :class:`EdgePathEncoding`.
        dropout: Dropout on each residual branch.
        attn_dropout: Dropout on the attention weights.
        ffn_dropout: Dropout inside the feed-forward branch.
        input_dropout: Dropout on the embedded input.
        norm_first: Pre-LN, as in the paper, or else post-LN.
        variant: `"paper"`, or `"fairseq"` for the network of the published checkpoints: a LayerNorm after the embedding
            and none after the last block, a two-layer head, and as both degrees the number of distinct out-neighbours.
        embedding_norm: Whether a LayerNorm follows the embedding; by default, as `variant` has it.
        mask_dist: If set, pairs this many hops apart or more, and unreachable ones, do not attend to each other.
        max_nodes: A larger graph is refused.
    """

    def __init__(
        self,
        in_channels: FeatureSpec,
        hidden_channels: int,
        num_layers: int,
        out_channels: int | None = None,
        *,
        heads: int = 8,
        edge_dim: FeatureSpec | None = None,
        readout: str | None = None,
        ffn_channels: int | None = None,
        max_degree: int | None = 64,
        max_dist: int | None = 32,
        max_hops: int = 5,
        paths: str = "all",
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
        ffn_dropout: float = 0.0,
        input_dropout: float = 0.0,
        norm_first: bool = True,
        variant: str = "paper",
        embedding_norm: bool | None = None,
        mask_dist: int | None = None,
        max_nodes: int = DEFAULT_MAX_NODES,
    ) -> None:
        in_channels, edge_dim = plain_spec(in_channels), None if edge_dim is None else plain_spec(edge_dim)
        config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        check_count("num_layers", num_layers)
        check_choice("readout", readout, (None, "token", "mean", "sum", "max"))
        check_choice("variant", variant, ("paper", "fairseq"))
        check_dropout("input_dropout", input_dropout)
        check_max_nodes(max_nodes)
        for name in ("out_channels", "mask_dist"):
            if config[name] is not None:
                check_count(name, config[name])
        self._config = config
        self.in_channels, self.hidden_channels, self.num_layers = in_channels, hidden_channels, num_layers
        self.out_channels = hidden_channels if out_channels is None else out_channels
        self.heads, self.readout, self.variant = heads, readout, variant
        self.mask_dist, self.max_nodes = mask_dist, max_nodes

        width, is_paper = hidden_channels, variant == "paper"
        self.layers = nn.ModuleList(
            GraphormerLayer(
                width,
                heads,
                ffn_channels=ffn_channels,
                dropout=dropout,
                attn_dropout=attn_dropout,
                ffn_dropout=ffn_dropout,
                norm_first=norm_first,
            )
            for _ in range(num_layers)
        )
        self.embedding = feature_embedding("x", in_channels, width)
        self.encodings = StructuralEncodings(width, heads, edge_dim, max_degree, max_dist, max_hops, paths)
        self.token = GraphToken(width, heads) if readout == "token" else None
        has_embedding_norm = not is_paper if embedding_norm is None else embedding_norm
        self.embedding_norm = nn.LayerNorm(width) if has_embedding_norm else nn.Identity()
        self.input_dropout = input_dropout
        self.final: nn.Module = nn.LayerNorm(width) if norm_first else nn.Identity()
        if not is_paper:
            self.final = nn.Sequential(nn.Linear(width, width), nn.GELU(), nn.LayerNorm(width))
        self.head = nn.Identity() if out_channels is None else nn.Linear(width, out_channels)

    @property
    def config(self) -> dict[str, Any]:
        """The constructor's arguments, with a lazy input width filled in once it is known."""
        if self.in_channels == -1:
            return {**self._config, "in_channels": self.embedding.get_submodule("linear").in_channels}
        return dict(self._config)

    def reset_parameters(self) -> None:
        reset_children(self)

    def forward(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_attr: Tensor | None = None,
        batch: Tensor | None = None,
        *,
        batch_size: int | None = None,
        spd: Tensor | None = None,
        hops: Tensor | None = None,
        in_degree: Tensor | None = None,
        out_degree: Tensor | None = None,
        attn_bias: Tensor | None = None,
        node_emb: Tensor | None = None,
    ) -> Tensor:
        """Args:
            x: `[N, features]`.
            edge_index: `[2, E]`.
            edge_attr: `[E, edge features]`; read only if the model has an `edge_dim`.
            batch: `[N]`, sorted. `None` means one graph.
            batch_size: The number of graphs, needed only if the last ones are empty.
            spd, hops, in_degree, out_degree: The transforms' results. Each is checked against `edge_index` if given,
                and computed if not.
            attn_bias: A pair bias of one's own, `[P, heads]` or `[P, 1]`; `-inf` masks a pair.
            node_emb: `[N, hidden_channels]`, added to the embedded input.

        Returns:
            `[N, out_channels]`, or with a readout `[graphs, out_channels]`.
        """
        if not isinstance(x, Tensor):
            raise ValueError("'x' must be a tensor. For a graph without features, pass torch.ones(num_nodes, 1)")
        structure, degrees, tokens = self._prepare(x, edge_index, batch, batch_size, spd, hops, in_degree, out_degree)
        layout = structure.layout
        x = self.embedding(x)
        if self.encodings.centrality is not None:
            x = self.encodings.centrality(x, *degrees)
        if node_emb is not None:
            if node_emb.shape != x.shape:
                raise ValueError(f"'node_emb' must have shape {list(x.shape)}, not {describe(node_emb)}")
            x = x + node_emb
        bias = self._bias(structure, edge_attr, attn_bias, x)
        if self.token is not None and tokens is not None:
            x, bias = self.token(x, x.new_zeros(layout.num_pairs, 1) if bias is None else bias, tokens)
            layout = tokens.layout
        x = dropout(self.embedding_norm(x), self.input_dropout, self.training)
        shared_bias = share_bias(bias, layout, x)
        for layer in list(self.layers)[:-1]:
            x = layer(x, shared_bias, layout=layout)
        x = self.final(self.layers[-1](x, shared_bias, layout=layout, rows=None if tokens is None else tokens.tokens))
        if self.readout in ("mean", "sum", "max"):
            graphs = layout.per_node(torch.arange(layout.num_graphs, device=x.device))
            x = scatter(x, graphs, dim_size=layout.num_graphs, reduce=self.readout)
        return self.head(x)

    @torch.compiler.disable
    def _prepare(
        self,
        x: Tensor,
        edge_index: Tensor,
        batch: Tensor | None,
        batch_size: int | None,
        spd: Tensor | None,
        hops: Tensor | None,
        in_degree: Tensor | None,
        out_degree: Tensor | None,
    ) -> tuple[Structure, tuple[Tensor, Tensor], TokenLayout | None]:
        """The work whose shapes depend on the data, which `torch.compile` cannot trace."""
        layout = resolve_layout(x, None, None if batch is None else PairLayout.from_batch(batch, batch_size))
        structure = Structure(edge_index, layout, self.max_nodes)
        self.encodings.resolve(structure, spd, hops, needs_spd=self.mask_dist is not None)
        degrees = structure.degrees(in_degree, out_degree)
        if self.variant == "fairseq":
            neighbours = structure.count_out_neighbours()
            degrees = neighbours, neighbours
        return structure, degrees, None if self.token is None else layout.with_tokens()

    def _bias(self, structure: Structure, edge_attr: Tensor | None, own: Tensor | None, x: Tensor) -> Tensor | None:
        bias = self.encodings.bias(structure, edge_attr)
        if own is not None:
            check_bias("attn_bias", own, structure.layout, self.heads)
            bias = own if bias is None else bias + own
        if self.mask_dist is not None:
            too_far = (structure.spd.int() >= self.mask_dist) | (structure.spd == UNREACHABLE)
            bias = (x.new_zeros(too_far.size(0), 1) if bias is None else bias).masked_fill(too_far[:, None], -torch.inf)
        return bias


class GraphToken(nn.Module):
    """A learned node put in front of each graph, with one learned bias for all its links."""

    def __init__(self, channels: int, heads: int) -> None:
        super().__init__()
        self.state = nn.Parameter(torch.empty(channels))
        self.link_bias = nn.Parameter(torch.empty(heads))
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.state, std=0.02)
        nn.init.zeros_(self.link_bias)

    def forward(self, x: Tensor, bias: Tensor, tokens: TokenLayout) -> tuple[Tensor, Tensor]:
        """Moves `x`, `[N, channels]`, and `bias`, `[P, heads]` or `[P, 1]`, into the layout with tokens."""
        bias = torch.cat([bias.expand(-1, self.link_bias.size(0)), self.link_bias[None]])
        return lookup(torch.cat([x, self.state[None]]), tokens.nodes), lookup(bias, tokens.pairs)
