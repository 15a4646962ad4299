"""Corpus BLEU and chrF++, as the WebNLG challenge's convention has them."""

import re
from collections.abc import Sequence
from itertools import zip_longest
from typing import Any

from sacrebleu.metrics import BLEU, CHRF

_TOKEN = re.compile(r"\w+|[^\w\s]")
TOKENISATION = f"hypotheses and references alike are lower-cased and split into {_TOKEN.pattern}"


def text_scores(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> dict[str, Any]:
    """Both scores, from 0 to 100, against all of each graph's `references`."""
    chrf = CHRF(word_order=2).corpus_score(*_tokenised(hypotheses, references))
    return {"graphs": len(hypotheses), "bleu": bleu(hypotheses, references), "chrf++": chrf.score}


def bleu(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> float:
    metric = BLEU(tokenize="none", smooth_method="none", force=True)
    return metric.corpus_score(*_tokenised(hypotheses, references)).score


def _tokenised(hypotheses: Sequence[str], references: Sequence[Sequence[str]]) -> tuple[list[str], list[Any]]:
    if not hypotheses or len(hypotheses) != len(references) or not all(references):
        raise ValueError("Scoring needs at least one hypothesis, and at least one reference for each")
    streams = zip_longest(*([_tokens(sentence) for sentence in own] for own in references))
    return [_tokens(sentence) for sentence in hypotheses], list(streams)


def _tokens(sentence: str) -> str:
    return " ".join(_TOKEN.findall(sentence.lower()))
