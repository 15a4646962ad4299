"""One BPE vocabulary for labels and sentences."""

import io
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Self

import sentencepiece

from ..io.atomic import replacing

PAD, START, END, _UNKNOWN = range(4)
_BYTES = 256


class Vocabulary:
    """Keeps case and spelling: an unseen character is written as its bytes, so any name survives the round trip."""

    def __init__(self, model: bytes) -> None:
        self.model = model
        self._processor = processor = sentencepiece.SentencePieceProcessor()
        processor.load_from_serialized_proto(model)
        self._symbols = {processor.id_to_piece(id): id for id in range(len(self)) if processor.is_control(id)}

    @classmethod
    def learn(cls, texts: Sequence[str], symbols: Iterable[str], merges: int) -> Self:
        """Learns up to `merges` pieces from `texts`. Each of `symbols` gets an id that no text is ever split into."""
        controls, model = sorted(map(_control, set(symbols))), io.BytesIO()
        characters = len(set("".join(texts)) | {" "})
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter(texts),
            model_writer=model,
            model_type="bpe",
            vocab_size=_UNKNOWN + 1 + _BYTES + len(controls) + characters + merges,
            hard_vocab_limit=False,
            byte_fallback=True,
            normalization_rule_name="identity",
            max_sentence_length=2**16,
            control_symbols=controls,
            pad_id=PAD,
            bos_id=START,
            eos_id=END,
            unk_id=_UNKNOWN,
            num_threads=1,
            minloglevel=2,
        )
        return cls(model.getvalue())

    @classmethod
    def load(cls, path: Path) -> Self:
        try:
            return cls(path.read_bytes())
        except RuntimeError as error:
            raise ValueError(f"{path} is not a sentencepiece model") from error

    def save(self, path: Path) -> None:
        with replacing(path) as temporary:
            temporary.write_bytes(self.model)

    def __len__(self) -> int:
        return self._processor.get_piece_size()

    def encode(self, text: str) -> list[int]:
        return self._processor.encode(text) or [_UNKNOWN]

    def encode_relation(self, label: str) -> list[int]:
        """The label's own id if it is one of the symbols, else its pieces."""
        symbol = self._symbols.get(_control(label))
        return self.encode(label) if symbol is None else [symbol]

    def decode(self, ids: list[int]) -> str:
        """Readable text, on one line."""
        return " ".join(self._processor.decode(ids).split())


def _control(symbol: str) -> str:
    return f"<relation={symbol.encode().hex()}>"  # sentencepiece's option parser would split a label at a comma
