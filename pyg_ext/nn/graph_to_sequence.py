"""HetGT with a Transformer decoder. Shapes are named as in `decoder`."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .._checks import check_count, check_dropout, check_heads, describe, is_integer
from ..ops.dropout import dropout
from .beam_search import beam_search
from .decoder import DecoderLayer, Padding, Pointer, match_nodes
from .hetgt import HetGT, layer_norm, reset_xavier
from .subgraphs import Subgraphs, build_subgraphs, type_ids


class Memory(NamedTuple):
    """The encoded graph of each sentence."""

    labels: Tensor  # [R, n] token ids, -1 for padding
    mask: Tensor  # [R, 1, n], 0 for a node and -inf for padding
    states: Tensor  # [R, n, channels]
    layers: list[Tensor]  # each decoder layer's keys and values, [2, R, heads, n, c]


class GraphToSequence(nn.Module):
    """Writes a token sequence for a graph whose nodes are tokens: a :class:`HetGT` encoder and a Transformer decoder,
    with one embedding matrix for the nodes, the written tokens and the output.

    Args:
        vocab_size: The number of token ids, the three special ones included.
        channels, num_layers, heads: The sizes of both the encoder and the decoder.
        copy: Whether the decoder can copy a node's token, which the paper's cannot. It then also sees which nodes
            match what it has written.
        decoder_layers, decoder_heads: The decoder's sizes, if they differ from the encoder's.
        node_types: If not 0, each call takes `node_type`, `[N]`, whose embedding is added to the nodes'.
        self_attn_dropout: Dropout on the decoder's self-attention weights; by default `attn_dropout`.
        pad_id, start_id, end_id: The special tokens.

    The other arguments are those of :class:`HetGT`.
    """

    def __init__(
        self,
        vocab_size: int,
        channels: int,
        num_layers: int,
        heads: int,
        edge_types: int | Sequence[int] = 2,
        *,
        copy: bool = True,
        aggregation: str = "jump",
        attention: str = "additive",
        full: bool = True,
        ffn_channels: int | None = None,
        decoder_layers: int | None = None,
        decoder_heads: int | None = None,
        node_types: int = 0,
        dropout: float = 0.0,
        attn_dropout: float = 0.0,
        self_attn_dropout: float | None = None,
        pad_id: int = 0,
        start_id: int = 1,
        end_id: int = 2,
    ) -> None:
        edge_types = type_ids(edge_types)
        config = {name: value for name, value in locals().items() if name not in ("self", "__class__")}
        super().__init__()
        shared = ("aggregation", "attention", "full", "ffn_channels", "dropout", "attn_dropout")
        self.encoder = HetGT(channels, num_layers, heads, edge_types, **{name: config[name] for name in shared})
        decoder_layers = num_layers if decoder_layers is None else decoder_layers
        decoder_heads = heads if decoder_heads is None else decoder_heads
        self_attn_dropout = attn_dropout if self_attn_dropout is None else self_attn_dropout
        check_dropout("self_attn_dropout", self_attn_dropout)
        check_count("vocab_size", vocab_size, minimum=3)
        check_count("decoder_layers", decoder_layers)
        check_heads(channels, decoder_heads)
        check_count("node_types", node_types, minimum=0)
        if len({token for token in (pad_id, start_id, end_id) if 0 <= token < vocab_size}) < 3:
            raise ValueError(f"'pad_id', 'start_id' and 'end_id' must be distinct ids below 'vocab_size', {vocab_size}")
        self._config = config
        self.vocab_size, self.channels, self.node_types, self.dropout = vocab_size, channels, node_types, dropout
        self.pad_id, self.start_id, self.end_id = pad_id, start_id, end_id

        self.embedding = nn.Embedding(vocab_size, channels)
        self.type_embedding = nn.Embedding(node_types, channels) if node_types else None
        sizes = channels, decoder_heads, ffn_channels or 4 * channels
        rates = dropout, attn_dropout, self_attn_dropout
        self.decoder = nn.ModuleList(DecoderLayer(*sizes, *rates, hints=copy) for _ in range(decoder_layers))
        self.decoder_norm = layer_norm(channels)
        self.output_bias = nn.Parameter(torch.empty(vocab_size))
        self.pointer = Pointer(channels) if copy else None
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
        batch: Tensor | None,
        target: Tensor,
        *,
        node_type: Tensor | None = None,
    ) -> Tensor:
        """Args:
            x: `[N]` token ids. A node's position in its graph is part of its input, so their order matters.
            edge_index, edge_type, batch: As for :class:`HetGTConv`.
            target: `[graphs, length]`: each sentence, then `end_id`, then `pad_id`. The model adds the start token.
            node_type: `[N]`, if the model has `node_types`.

        Returns:
            Log-probabilities, `[graphs, length, vocab_size]`. Those at `t` are for `target[:, t]`, given the earlier.
        """
        memory = self._encode(x, edge_index, edge_type, batch, node_type)
        padding = Padding(target.size(-1))
        states, hints, _ = self._decode(self._decoder_input(target, memory), padding, memory)
        return padding.pad(self._log_probs(states, padding, memory, hints))

    def loss(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None,
        target: Tensor,
        *,
        node_type: Tensor | None = None,
        target_graph: Tensor | None = None,
        label_smoothing: float = 0.1,
    ) -> Tensor:
        """The mean cross-entropy per target token. It does no work for padding, so train with it and not `forward`.

        Args:
            target_graph: `[sentences]`, the graph of each row of `target`, so that a graph with several sentences is
                encoded once.
            label_smoothing: The share that is spread over the tokens other than the right one and padding. It acts on
                the vocabulary's softmax, not on copying.
        """
        check_dropout("label_smoothing", label_smoothing)
        memory = self._encode(x, edge_index, edge_type, batch, node_type, target_graph)
        inputs, padding = self._decoder_input(target, memory), _skip_padding(target, self.pad_id)
        states, hints, _ = self._decode(inputs, padding, memory)
        gold = padding.unpad(target).long()[:, None]
        log_probs = self._logits(states).log_softmax(1)
        right, pad = log_probs.gather(1, torch.cat([gold, torch.full_like(gold, self.pad_id)], dim=1)).unbind(1)
        others = (log_probs.sum(1) - right - pad) / (self.vocab_size - 2)
        if self.pointer is not None:
            choices = _widened(self.pointer(states, padding, memory.states, memory.mask, hints)).log_softmax(1)
            is_wrong = padding.unpad(memory.labels[:, None] != target[:, :, None])
            copied = choices[:, :-1].masked_fill(is_wrong, -torch.inf)
            right = torch.cat([copied, choices[:, -1:] + right[:, None]], dim=1).logsumexp(1)
        return -((1 - label_smoothing) * right + label_smoothing * others).mean()

    @torch.no_grad()
    def generate(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None = None,
        *,
        beam_size: int = 5,
        max_length: int = 128,
        length_penalty: float = 0.0,
        node_type: Tensor | None = None,
        cache: bool = True,
    ) -> list[list[int]]:
        """Each graph's best sentence by beam search, without start or end token. Dropout is off, whatever the mode.

        Args:
            beam_size: 1 is greedy decoding.
            max_length: A sentence that has not ended by then is returned with this many tokens.
            length_penalty: Hypotheses are ranked by log-probability over length to this power.
            cache: Whether to keep earlier tokens' keys and values. It changes only the speed.
        """
        check_count("beam_size", beam_size)
        check_count("max_length", max_length)
        if not 0 <= length_penalty < math.inf:
            raise ValueError(f"'length_penalty' must be at least 0, not {length_penalty!r}")
        if isinstance(x, Tensor) and not x.numel():
            return []
        modes = [(module, module.training) for module in self.modules()]
        try:
            memory = self.eval()._encode(x, edge_index, edge_type, batch, node_type)
            start = torch.full_like(memory.labels[:, 0], self.start_id)
            hypotheses = _Hypotheses(self, memory, cache)
            return beam_search(hypotheses, start, self.end_id, beam_size, max_length, length_penalty)
        finally:
            for module, mode in modes:
                module.training = mode

    def _embed(self, tokens: Tensor, positions: Tensor) -> Tensor:
        vectors = self.embedding(tokens) * self.channels**0.5
        columns = torch.arange(self.channels, device=tokens.device, dtype=_widened(vectors[:0]).dtype)
        angles = positions[:, None] * 10000 ** ((columns % 2 - columns) / self.channels)
        return vectors + (angles + columns % 2 * (math.pi / 2)).sin().to(vectors.dtype)  # odd columns get the cosine

    def _encode(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None,
        node_type: Tensor | None,
        graphs: Tensor | None = None,
    ) -> Memory:
        subgraphs, positions, nodes, labels = self._prepare(x, edge_index, edge_type, batch, node_type, graphs)
        states = self._embed(x.long(), positions)
        if self.type_embedding is not None and node_type is not None:
            states = states + self.type_embedding(node_type.long()) * self.channels**0.5
        states = self.encoder(dropout(states, self.dropout, self.training), edge_index, edge_type, subgraphs=subgraphs)
        return Memory(
            labels,
            states.new_zeros(labels.shape).masked_fill(labels < 0, -torch.inf)[:, None],
            states.index_select(0, nodes.flatten()).unflatten(0, nodes.shape),
            [layer.read_graph(states, nodes) for layer in self.decoder],  # type: ignore[operator]
        )

    @torch.compiler.disable
    def _prepare(
        self,
        x: Tensor,
        edge_index: Tensor,
        edge_type: Tensor,
        batch: Tensor | None,
        node_type: Tensor | None,
        graphs: Tensor | None,
    ) -> tuple[Subgraphs, Tensor, Tensor, Tensor]:
        """The subgraphs; each node's position in its graph, `[N]`; and the nodes and labels of `graphs`, `[R, n]`."""
        _check_ids("x", x, 1, self.vocab_size)
        if self.node_types:
            _check_ids("node_type", node_type, 1, self.node_types)
        if node_type is not None and (not self.node_types or node_type.shape != x.shape):
            raise ValueError("'node_type' needs a model with 'node_types', and one entry for each node of 'x'")
        subgraphs = build_subgraphs(x, edge_index, edge_type, batch, self.encoder.edge_types)
        layout = subgraphs.layout
        if not layout.sizes.all():
            raise ValueError(f"Graph {layout.sizes.argmin()} of 'batch' has no nodes")
        firsts, sizes = layout.ptr[:-1], layout.ptr.diff()
        positions = torch.arange(len(x), device=x.device) - layout.per_node(firsts)
        if graphs is not None:
            _check_ids("target_graph", graphs, 1, layout.num_graphs)
            firsts, sizes = firsts[graphs.long()], sizes[graphs.long()]
        places = torch.arange(int(layout.sizes.max()), device=x.device)
        is_padding = places >= sizes[:, None]
        nodes = firsts[:, None] + places.masked_fill(is_padding, 0)
        if subgraphs.order is not None:
            nodes, positions = subgraphs.order[nodes], positions[subgraphs.ranks]
        return subgraphs, positions, nodes, x.long()[nodes].masked_fill(is_padding, -1)

    @torch.compiler.disable
    def _decoder_input(self, target: Tensor, memory: Memory) -> Tensor:
        _check_ids("target", target, 2, self.vocab_size)
        if len(target) != len(memory.labels):
            raise ValueError(f"'target' has {len(target)} rows for {len(memory.labels)} graphs")
        return F.pad(target.long(), (1, -1), value=self.start_id)

    def _decode(
        self, tokens: Tensor, padding: Padding, memory: Memory, past: Sequence[Tensor] = (), first_position: int = 0
    ) -> tuple[Tensor, Tensor | None, list[Tensor]]:
        """The states that follow `tokens`, `[R, T]`; the copying hints; and the `past` for the next token, whose
        tensors all have R in their second dimension."""
        positions = torch.arange(tokens.size(1), device=tokens.device).expand_as(tokens) + first_position
        x, hints, matches, kept = self._embed(padding.unpad(tokens), padding.unpad(positions)), None, [], []
        if self.pointer is not None:
            origins, hints, matched = match_nodes(tokens, memory.labels, past[-1] if past else None, x.dtype)
            x, matches = x + padding.unpad(origins @ memory.states), [matched]
        x = dropout(x, self.dropout, self.training)
        for depth, (layer, graph) in enumerate(zip(self.decoder, memory.layers, strict=True)):
            x, keys_and_values = layer(x, padding, graph, memory.mask, hints, past[depth] if past else None)
            kept.append(keys_and_values)
        return self.decoder_norm(x), hints, kept + matches

    def _logits(self, states: Tensor) -> Tensor:
        return _widened(F.linear(states, self.embedding.weight, self.output_bias))

    def _log_probs(self, states: Tensor, padding: Padding, memory: Memory, hints: Tensor | None) -> Tensor:
        if self.pointer is None:
            return self._logits(states).log_softmax(1)
        choices = _widened(self.pointer(states, padding, memory.states, memory.mask, hints)).softmax(1)
        labels = padding.unpad(memory.labels.clamp(min=0)[:, None].expand(-1, padding.length, -1))
        probs = (self._logits(states).softmax(1) * choices[:, -1:]).scatter_add(1, labels, choices[:, :-1])
        return probs.clamp(min=torch.finfo(probs.dtype).tiny).log()


class _Hypotheses:
    """The decoder's state during beam search."""

    def __init__(self, model: GraphToSequence, memory: Memory, cache: bool) -> None:
        self.model, self.memory, self.cache = model, memory, cache
        self.past: list[Tensor] = []

    def advance(self, prefixes: Tensor) -> Tensor:
        model, step, length = self.model, Padding(1), prefixes.size(1)
        if self.cache:
            states, hints, self.past = model._decode(prefixes[:, -1:], step, self.memory, self.past, length - 1)
        else:
            states, hints, _ = model._decode(prefixes, Padding(length), self.memory)
            states, hints = states[length - 1 :: length], None if hints is None else hints[:, :, -1:]
        log_probs = model._log_probs(states, step, self.memory, hints)
        log_probs[:, [model.pad_id, model.start_id]] = -torch.inf
        return log_probs

    def select(self, rows: Tensor, same_inputs: bool) -> None:
        self.past = [tensor.index_select(1, rows) for tensor in self.past]
        if not same_inputs:
            labels, mask, states, layers = self.memory
            self.memory = Memory(
                labels[rows], mask[rows], states[rows], [both.index_select(1, rows) for both in layers]
            )


def _widened(x: Tensor) -> Tensor:
    return x.to(torch.promote_types(x.dtype, torch.float32))


@torch.compiler.disable
def _skip_padding(target: Tensor, pad_id: int) -> Padding:
    is_token = target != pad_id
    if not is_token[:, 0].all() or (is_token[:, 1:] & ~is_token[:, :-1]).any():
        raise ValueError(f"Each row of 'target' must have at least one token, and 'pad_id' ({pad_id}) only at its end")
    return Padding(target.size(1), is_token.flatten().cumsum(0) - 1, is_token.flatten().nonzero()[:, 0])


def _check_ids(name: str, ids: Tensor | None, dims: int, limit: int) -> None:
    if not (isinstance(ids, Tensor) and is_integer(ids) and ids.dim() == dims and ids.numel()):
        raise ValueError(f"'{name}' must be a {dims}-dimensional integer tensor, and not empty, not {describe(ids)}")
    outside = ids[(ids < 0) | (ids >= limit)]
    if len(outside):
        raise ValueError(f"'{name}' holds {int(outside[0])}, but its ids must be from 0 to {limit - 1}")
