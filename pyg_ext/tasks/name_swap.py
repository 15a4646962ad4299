"""Swapping names for invented ones during training, so that the model has to copy them."""

import random
import re
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence

_WORD = re.compile(r"\w+")
# A word counts as a name if this share of the sentences that use it have it in their graph. "the" and "of" do not.
_MIN_COPY_SHARE = 0.6
_WORD_SWAP_RATE = 0.7
# Some invented names get a letter that the vocabulary lacks, so that the model learns to copy bytes.
_RARE_LETTER_RATE = 0.03
_RARE_LETTERS = [chr(code) for code in range(0xE0, 0x250) if chr(code).islower()]


class NameSwapper:
    """Learns from `examples`, each a graph's labels and its sentences, which words are copied from one to the other."""

    def __init__(self, examples: Iterable[tuple[Sequence[str], Sequence[str]]]) -> None:
        used: Counter[str] = Counter()
        copied: Counter[str] = Counter()
        spellings: set[str] = set()
        for labels, sentences in examples:
            spellings.update(_WORD.findall(" ".join(labels)))
            in_graph = _words(" ".join(labels))
            for words in map(_words, sentences):
                used.update(words)
                copied.update(words & in_graph)
        self.names = {word for word, count in copied.items() if count >= _MIN_COPY_SHARE * used[word]}
        self.by_shape: dict[tuple[bool, ...], list[str]] = defaultdict(list)
        for word in sorted(spellings):
            if word.lower() in self.names:
                self.by_shape[_shape(word)].append(word)

    def __call__(
        self, labels: Sequence[str], sentences: Sequence[str], rng: random.Random
    ) -> tuple[list[str], list[str]]:
        """Replaces, in both, some of the names that the labels and every sentence share."""
        shared = self.names.intersection(*map(_words, sentences))
        spellings = {word.lower(): word for word in _WORD.findall(" ".join(labels)) if word.lower() in shared}
        swaps = {key: self._invent(word, rng) for key, word in spellings.items() if rng.random() < _WORD_SWAP_RATE}

        def swapped(texts: Sequence[str]) -> list[str]:
            return [_WORD.sub(lambda word: swaps.get(word[0].lower(), word[0]), text) for text in texts]

        return swapped(labels), swapped(sentences)

    def _invent(self, word: str, rng: random.Random) -> str:
        """Other digits for a number; else the start of one name like `word` joined to the end of another."""
        if word.isdecimal():
            return "".join(rng.choices("0123456789", k=len(word)))
        first, second = rng.choices(self.by_shape.get(_shape(word), [word]), k=2)
        rare = rng.choice(_RARE_LETTERS) if rng.random() < _RARE_LETTER_RATE else ""
        return first[: rng.randint(1, len(first))] + rare + second[rng.randint(1, len(second)) :]


def _words(text: str) -> set[str]:
    return {word.lower() for word in _WORD.findall(text)}


def _shape(word: str) -> tuple[bool, ...]:
    return word.isalpha(), word[0].isupper(), word.isupper()
