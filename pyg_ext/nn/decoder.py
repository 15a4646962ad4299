"""The Transformer decoder block, and the copy mechanism.

R is the number of sentences, T their padded length and n the padded size of their graphs. States stay flat,
`[tokens, channels]`, and are padded only for attention.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..ops.dropout import dropout
from .hetgt import layer_norm

NUM_HINTS = 3
# A node that matches the last two tokens is this many times likelier to be their source than one that matches one.
_PAIR_ODDS = 10


class Padding(NamedTuple):
    """Moves states between `[tokens, ...]` and `[R, T, ...]`. Without indices, every slot holds a token."""

    length: int
    tokens: Tensor | None = None  # [R * T], each slot's token; an empty slot repeats an earlier one
    slots: Tensor | None = None  # [tokens]

    def pad(self, x: Tensor) -> Tensor:
        return (x if self.tokens is None else x.index_select(0, self.tokens)).unflatten(0, (-1, self.length))

    def unpad(self, x: Tensor) -> Tensor:
        return x.flatten(0, 1) if self.slots is None else x.flatten(0, 1).index_select(0, self.slots)


class DecoderLayer(nn.Module):
    """A pre-norm block: causal self-attention, attention over the graph's nodes, and a feed-forward branch."""

    def __init__(
        self,
        channels: int,
        heads: int,
        ffn_channels: int,
        dropout: float,
        attn_dropout: float,
        self_attn_dropout: float,
        hints: bool,
    ) -> None:
        super().__init__()
        self.heads, self.dropout, self.attn_dropout = heads, dropout, attn_dropout
        self.self_attn_dropout = self_attn_dropout
        self.self_norm = layer_norm(channels)
        self.self_qkv = nn.Linear(channels, 3 * channels)
        self.self_out = nn.Linear(channels, channels)
        self.cross_norm = layer_norm(channels)
        self.cross_query = nn.Linear(channels, channels)
        self.cross_kv = nn.Linear(channels, 2 * channels)
        self.cross_hints = nn.Parameter(torch.zeros(heads, NUM_HINTS)) if hints else None
        self.cross_out = nn.Linear(channels, channels)
        self.ffn_norm = layer_norm(channels)
        self.ffn_in = nn.Linear(channels, ffn_channels)
        self.ffn_out = nn.Linear(ffn_channels, channels)

    def read_graph(self, states: Tensor, nodes: Tensor) -> Tensor:
        """The keys and values, `[2, R, heads, n, c]`, of `states`, `[N, channels]`, at `nodes`, `[R, n]`."""
        both = self.cross_kv(states).index_select(0, nodes.flatten())
        return self._split_heads(both.unflatten(0, nodes.shape), 2).contiguous()

    def forward(
        self, x: Tensor, padding: Padding, graph: Tensor, mask: Tensor, hints: Tensor | None, past: Tensor | None
    ) -> tuple[Tensor, Tensor]:
        """Args:
            x: `[tokens, channels]`.
            padding: Where those tokens stand in their sentences.
            graph: From :meth:`read_graph`.
            mask: `[R, 1, n]`, 0 for a node and `-inf` for padding.
            hints: `[R, NUM_HINTS, T, n]`; see :func:`match_nodes`.
            past: The keys and values of earlier tokens, `[2, R, heads, t, c]`. With them, T must be 1.

        Returns:
            The new `x`, and `past` with these tokens added.
        """
        rate = self.self_attn_dropout if self.training else 0.0
        query, both = self._split_heads(padding.pad(self.self_qkv(self.self_norm(x))), 3).split([1, 2])
        if past is not None:
            both = torch.cat([past, both], dim=3)
        keys, values = both.unbind()
        own = F.scaled_dot_product_attention(query.squeeze(0), keys, values, dropout_p=rate, is_causal=past is None)
        x = x + self._drop(self.self_out(padding.unpad(own.transpose(1, 2).flatten(2))))

        query = self.cross_query(self.cross_norm(x))
        query = self._split_heads(padding.pad(query * graph.size(4) ** -0.5), 1).squeeze(0)
        keys, values = graph.unbind()
        scores = query @ keys.mT + mask[:, None]
        if hints is not None and self.cross_hints is not None:
            per_head = self.cross_hints.expand(hints.size(0), -1, -1)
            scores = scores + torch.bmm(per_head, hints.flatten(2)).view_as(scores)
        read = dropout(scores.softmax(3), self.attn_dropout, self.training) @ values
        x = x + self._drop(self.cross_out(padding.unpad(read.transpose(1, 2).flatten(2))))
        return x + self._drop(self.ffn_out(self._drop(self.ffn_in(self.ffn_norm(x)).relu()))), both

    def _split_heads(self, x: Tensor, parts: int) -> Tensor:
        """`[R, T, parts * channels]` to `[parts, R, heads, T, c]`."""
        return x.unflatten(2, (parts, self.heads, -1)).permute(2, 0, 3, 1, 4)

    def _drop(self, x: Tensor) -> Tensor:
        return dropout(x, self.dropout, self.training)


def match_nodes(
    tokens: Tensor, labels: Tensor, past: Tensor | None, dtype: torch.dtype
) -> tuple[Tensor, Tensor, Tensor]:
    """Finds the written `tokens`, `[R, T]`, among the nodes' `labels`, `[R, n]`.

    It compares ids, so it serves a name never seen in training as well as any other.

    Returns:
        origins: `[R, T, n]`, each token's share in each node that it could have been copied from.
        hints: `[R, NUM_HINTS, T, n]`. Whether the node before this one matches the token; whether the two before it
            match the last two tokens; and how often this node has been written so far.
        past: `[2, R, n]`, for a call with the tokens that follow.
    """
    same = (tokens[:, :, None] == labels[:, None]).to(dtype)
    last_same, written = same.new_zeros(2, *labels.shape) if past is None else past
    pair = same * _shift_nodes(torch.cat([last_same[:, None], same], dim=1)[:, :-1])
    odds = same + (_PAIR_ODDS - 1) * pair
    origins = odds / odds.sum(2, keepdim=True).clamp(min=1)
    written = written[:, None] + origins.cumsum(1).to(dtype)
    # Hints are doubled so that weights of the usual size are enough to decide a softmax.
    hints = 2 * torch.stack([_shift_nodes(same), _shift_nodes(pair), written.clamp(max=2)], dim=1)
    return origins, hints, torch.stack([same[:, -1], written[:, -1]])


def _shift_nodes(x: Tensor) -> Tensor:
    return F.pad(x, (1, -1))


class Pointer(nn.Module):
    """Chooses between copying each node and writing from the vocabulary, in one softmax."""

    def __init__(self, channels: int) -> None:
        super().__init__()
        self.query = nn.Linear(channels, channels)
        self.gates = nn.Linear(channels, NUM_HINTS + 1)

    def forward(self, x: Tensor, padding: Padding, states: Tensor, mask: Tensor, hints: Tensor) -> Tensor:
        """Logits, `[tokens, n + 1]`, for the nodes of `states`, `[R, n, channels]`, and last for the vocabulary."""
        gates, vocabulary = self.gates(x).split([NUM_HINTS, 1], dim=1)
        scores = padding.pad(self.query(x) * x.size(1) ** -0.5) @ states.mT + mask
        scores = scores + (padding.pad(gates).mT[..., None] * hints).sum(1)
        return torch.cat([padding.unpad(scores), vocabulary.to(scores.dtype)], dim=1)
