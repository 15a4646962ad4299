"""Batched beam search."""

from typing import Protocol

import torch
from torch import Tensor


class Hypotheses(Protocol):
    """A decoder's state. It starts with one row per input."""

    def advance(self, prefixes: Tensor) -> Tensor:
        """Log-probabilities, `[rows, vocab]`, of what follows `prefixes`, `[rows, t]`; t grows by one each call."""

    def select(self, rows: Tensor, same_inputs: bool) -> None:
        """Keeps `rows`, which may repeat. With `same_inputs`, each new row is for the same input as the old one."""


def beam_search(
    hypotheses: Hypotheses, start: Tensor, end_id: int, beam_size: int, max_length: int, length_penalty: float
) -> list[list[int]]:
    """The best sequence for each input, without its first token, `start`, `[inputs]`, or its end token.

    A hypothesis scores its log-probability over `length ** length_penalty`, and leaves the beam when it ends. An input
    is finished once no live hypothesis outscores its best ended one. If none has ended after `max_length` tokens, the
    best live one is returned.
    """
    results: list[list[int]] = [[] for _ in start]
    inputs = torch.arange(len(start), device=start.device)
    prefixes, totals = start[:, None], torch.zeros(len(start), 1, device=start.device)
    best = torch.full_like(totals[:, 0], -torch.inf)
    for length in range(1, max_length + 1):
        log_probs = hypotheses.advance(prefixes)
        width, vocab_size = totals.size(1), log_probs.size(1)
        candidates = (totals.view(-1, 1) + log_probs).view(len(inputs), -1)
        totals, choices = candidates.topk(min(beam_size, candidates.size(1)))
        rows = choices // vocab_size + width * torch.arange(len(inputs), device=start.device)[:, None]
        tokens, scores = choices % vocab_size, totals / length**length_penalty
        prefixes = torch.cat([prefixes[rows], tokens[..., None]], dim=2)

        has_ended = tokens == end_id
        ended, place = scores.masked_fill(~has_ended, -torch.inf).max(1)
        for position in (ended > best).nonzero()[:, 0].tolist():
            results[int(inputs[position])] = prefixes[position, place[position], 1:-1].tolist()
        best, totals = torch.maximum(best, ended), totals.masked_fill(has_ended, -torch.inf)

        goes_on = scores.masked_fill(has_ended, -torch.inf).amax(1) > best
        inputs, best, totals, rows, prefixes = (part[goes_on] for part in (inputs, best, totals, rows, prefixes))
        if length == max_length or not len(inputs):
            break
        hypotheses.select(rows.flatten(), same_inputs=bool(goes_on.all()) and totals.size(1) == width)
        prefixes = prefixes.flatten(0, 1)
    for position in best.isneginf().nonzero()[:, 0].tolist():
        results[int(inputs[position])] = prefixes[position, 0, 1:].tolist()
    return results
