"""Training a graph-to-text model, from files to a run folder."""

import math
from collections.abc import Iterator
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.distributed as dist
from matplotlib.figure import Figure
from torch import Tensor, nn
from torch.utils.data import DataLoader
from torch_geometric.data import Data

from ..nn import GraphToSequence
from ..text_options import TEXT_PRESETS, TextOptions
from ..transforms import ToLeviGraph
from .loop import Task, is_main_process
from .name_swap import NameSwapper
from .runs import check_unused, checkpoint_folder, fingerprint, finish_run, start_run
from .text import VOCABULARY_FILE, generate, score_report, search_batches, to_sentences
from .text_batches import NUM_NODE_TYPES, Example, TextBatches, to_examples
from .text_scores import TOKENISATION, bleu
from .text_splits import graph_key, read_parts
from .vocabulary import Vocabulary

_LEAST_MAX_LENGTH = 64
_LEAST_EPOCHS = 10


def train_text(
    path: str | Path,
    out: str | Path,
    *,
    valid: str | Path | None = None,
    test: str | Path | None = None,
    targets: str | Path | None = None,
    valid_targets: str | Path | None = None,
    test_targets: str | Path | None = None,
    preset: str = "small",
    **given: Any,
) -> dict[str, Any]:
    """What `pyg-ext train text` does. `given` are fields of `TextOptions`. Returns the content of `metrics.json`."""
    options, folder = TextOptions.from_preset(TEXT_PRESETS, preset, **given), Path(out)
    check_unused(folder, options)
    parts = read_parts(
        {"train": path, "valid": valid, "test": test},
        {"train": targets, "valid": valid_targets, "test": test_targets},
        options.seed,
    )
    kinds = sorted({graph.kind for graph in parts["train"]})
    examples = {part: to_examples(graphs, "dependency" in kinds) for part, graphs in parts.items()}
    vocabulary = _learn_vocabulary(parts["train"], examples["train"], options.merges)
    batches = {part: TextBatches(own, vocabulary, with_targets=part == "train") for part, own in examples.items()}
    if options.total_batches and given.get("epochs") is None:
        enough = math.ceil(options.total_batches / _batch_count(batches["train"], options))
        options = replace(options, epochs=min(options.epochs, max(_LEAST_EPOCHS, enough)))
    task = TextTask(_new_model(options, len(vocabulary), "dependency" in kinds), batches, options)
    settings = {
        "graph_kinds": kinds,
        "translates": targets is not None,
        "categories": sorted({graph.category for graph in parts["train"]} - {""}),
        "max_length": task.max_length,
        "data": fingerprint((graph_key(graph), graph.references) for graph in parts["train"] + parts["valid"]),
    }
    start_run(folder, "text", settings, options)
    if is_main_process():
        vocabulary.save(folder / VOCABULARY_FILE)
    task.fit(checkpoint_folder(folder))

    metrics: dict[str, Any] = {"train": {"graphs": len(parts["train"])}}
    for part in [part for part in ("valid", "test") if part in parts]:
        sentences = to_sentences(task.search(task.model, part, options.beam_size), batches[part], task.max_length)
        metrics[part] = score_report(sentences, parts[part], settings["categories"])  # type: ignore[arg-type]
    metrics |= {
        "tokenisation": TOKENISATION,
        "parameters": sum(parameter.numel() for parameter in task.model.parameters()),
        "best_epoch": task.best_epoch,
        "history": task.history,
    }
    finish_run(folder, [task.model], metrics, _learning_curves(task.history))
    return metrics


def _learn_vocabulary(graphs: list[Data], examples: list[Example], merges: int) -> Vocabulary:
    # AMR roles and dependency relations are a closed set that sentences never spell out, so each is one token.
    symbols = {label for graph in graphs if graph.kind != "triples" for label in graph.edge_text}
    texts = [text for example in examples for text in (*example.labels, *example.references) if text not in symbols]
    return Vocabulary.learn(texts, symbols, merges)


def _batch_count(train: TextBatches, options: TextOptions) -> int:
    if options.batch_tokens:
        return math.ceil(sum(map(sum, train.lengths)) / options.batch_tokens)
    return math.ceil(len(train.examples) / options.batch_size)


def _new_model(options: TextOptions, vocab_size: int, word_order: bool) -> GraphToSequence:
    torch.manual_seed(options.seed)
    return GraphToSequence(
        vocab_size,
        options.width,
        options.layers,
        options.heads,
        ToLeviGraph(word_order).edge_types,
        ffn_channels=options.ffn_width,
        decoder_layers=options.decoder_layers or None,
        decoder_heads=options.decoder_heads or None,
        self_attn_dropout=options.self_attn_dropout or None,
        node_types=NUM_NODE_TYPES if options.mark_labels else 0,
        **{name: getattr(options, name) for name in ("copy", "aggregation", "attention", "dropout", "attn_dropout")},
    )


class TextTask(Task):
    """An epoch trains on every sentence of every graph. Epochs are compared by greedy decoding's BLEU."""

    model: GraphToSequence
    options: TextOptions

    def __init__(self, model: GraphToSequence, batches: dict[str, TextBatches], options: TextOptions) -> None:
        super().__init__(model, options, "bleu", higher_is_better=True)
        self.batches, train = batches, batches["train"]
        self.max_length = max(_LEAST_MAX_LENGTH, 2 * max(map(max, train.lengths)))
        self.swapper = None
        if options.copy and options.swap_names:
            self.swapper = NameSwapper((example.labels, example.references) for example in train.examples)

    def train_batches(self, epoch: int) -> DataLoader:
        options, train, processes = self.options, self.batches["train"], self.trainer.world_size
        order = train.training_order(_batch_count(train, options), options.max_pairs, (options.seed, epoch))
        order += [order[index % len(order)] for index in range(-len(order) % processes)]  # or DDP would hang
        seed = f"{options.seed} {epoch}"
        collate = partial(train.for_training, swapper=self.swapper, share=options.swap_names, seed=seed)
        return self.loader_of(collate, order[self.global_rank :: processes])

    def losses(self, batch: Data) -> Iterator[Tensor]:
        yield self.model.loss(
            batch.x,
            batch.edge_index,
            batch.edge_type,
            batch.batch,
            batch.target,
            node_type=batch.node_type if self.model.node_types else None,
            target_graph=batch.target_graph,
            label_smoothing=self.options.label_smoothing,
        )

    def make_optimizer(self) -> torch.optim.Optimizer:
        options = self.options
        return torch.optim.AdamW(
            self.model.parameters(),
            betas=(0.9, options.adam_beta2),
            eps=1e-9,
            weight_decay=options.weight_decay,
            fused=self.can_fuse,
        )

    def learning_rate(self, progress: float) -> float:
        if not self.options.warmup_steps:
            return super().learning_rate(progress)
        step = (self.global_step + 1) / self.options.warmup_steps
        return self.options.lr * min(step, step**-0.5)

    def validation_score(self, model: nn.Module) -> float:
        valid = self.batches["valid"]
        sentences = [valid.vocabulary.decode(ids) for ids in self.search(model, "valid", beam_size=1)]
        return bleu(sentences, [example.references for example in valid.examples])

    def search(self, model: Any, part: str, beam_size: int) -> list[list[int]]:
        """The token ids written for each graph of `part`, the same in every process. Unlike :meth:`map_batches`, it
        groups graphs by size, since a batch is searched for as long as its longest sentence."""
        batches, processes = self.batches[part], self.trainer.world_size
        search = {"beam_size": beam_size, "max_length": self.max_length, "length_penalty": self.options.length_penalty}
        own: dict[int, list[int]] = {}
        with self.trainer.precision_plugin.forward_context():
            for positions in search_batches(batches, beam_size)[self.global_rank :: processes]:
                own.update(zip(positions, generate(model, batches(positions), search), strict=True))
        shares: list[Any] = [own] * processes
        if processes > 1:
            dist.all_gather_object(shares, own)
        found = {position: ids for share in shares for position, ids in share.items()}
        return [found[position] for position in range(len(found))]


def _learning_curves(history: list[dict[str, Any]]) -> Figure:
    figure = Figure(figsize=(8, 3.2), layout="constrained")
    curves = {"train_loss": "training loss", "valid": "validation BLEU (greedy)"}
    for axes, (key, label) in zip(figure.subplots(1, 2), curves.items(), strict=True):
        axes.plot([entry["epoch"] for entry in history], [entry[key] for entry in history], marker=".")
        axes.set(xlabel="epoch", ylabel=label)
    return figure
