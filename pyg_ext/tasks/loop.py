"""The Lightning training loop that the graph-level and text tasks share."""

import logging
import math
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from copy import deepcopy
from functools import partial
from pathlib import Path
from typing import Any

import lightning
import numpy as np
import torch
import torch.distributed as dist
from lightning.fabric.utilities.exceptions import MisconfigurationException
from lightning.fabric.utilities.warnings import PossibleUserWarning
from lightning.pytorch.callbacks import TQDMProgressBar
from lightning.pytorch.callbacks.progress.tqdm_progress import Tqdm
from lightning.pytorch.strategies import DDPStrategy
from lightning.pytorch.utilities import rank_zero_only
from torch import Tensor, nn
from torch.optim.swa_utils import get_ema_multi_avg_fn
from torch.utils.data import DataLoader

from ..io.atomic import replacing
from ..loader import SizeBatchSampler
from ..options import TrainOptions

CHECKPOINT = "last.ckpt"


class Task(lightning.LightningModule):
    """Trains `model` in place, and leaves it in eval mode with the weights of its best validation epoch.

    A subclass gives :meth:`train_batches`, :meth:`losses` and :meth:`validation_score`. An epoch's order, dropout and
    learning rates follow from the seed and the epoch's number alone, so a resumed run ends as an unbroken one does.

    Attributes:
        history: For each epoch, its `epoch` (from 1), `train_loss` and `valid` score.
        best_epoch: The epoch whose weights were kept.
    """

    def __init__(self, model: nn.Module, options: TrainOptions, score_name: str, higher_is_better: bool) -> None:
        super().__init__()
        self.automatic_optimization = False  # FLAG takes several backward passes per step
        self.model, self.options = model, options
        self.score_name, self.higher_is_better = score_name, higher_is_better
        self.averaged = deepcopy(model).requires_grad_(False) if options.average else None
        self.history: list[dict[str, Any]] = []
        self.best_epoch = 0
        self._best_state: dict[str, Tensor] = {}
        self._checkpoint: Path | None = None
        self._losses: list[Tensor] = []

    def train_batches(self, epoch: int) -> DataLoader:
        """This process's batches for `epoch`; see :meth:`loader`."""
        raise NotImplementedError

    def losses(self, batch: Any) -> Iterator[Tensor]:
        """Yields the parts of one step's loss. Each is back-propagated before the next is asked for."""
        raise NotImplementedError

    def validation_score(self, model: nn.Module) -> float | None:
        """The score of `model`, the same in every process; see :meth:`map_batches`. `None` keeps the latest epoch."""
        raise NotImplementedError

    def make_optimizer(self) -> torch.optim.Optimizer:
        return torch.optim.AdamW(self.model.parameters(), weight_decay=self.options.weight_decay, fused=self.can_fuse)

    def learning_rate(self, progress: float) -> float:
        """Rises linearly over the warm-up, then falls linearly. `progress` goes from 0 to 1."""
        options = self.options
        if progress < options.warmup:
            return options.lr * progress / options.warmup
        floor = min(options.final_lr, options.lr)
        return floor + (options.lr - floor) * (1 - progress) / (1 - options.warmup)

    @property
    def can_fuse(self) -> bool:
        # A fused optimiser unscales float16 gradients itself, too late for clipping.
        return self.options.precision != "16-mixed" and self.device.type in ("cpu", "cuda")

    def loader(self, collate: Callable[[list[int]], Any], sizes: np.ndarray, epoch: int | None = None) -> DataLoader:
        """This process's share of the examples of `sizes` nodes, as `collate(positions)`; shuffled if given `epoch`."""
        options = self.options
        sampler = SizeBatchSampler(
            sizes, options.max_pairs, epoch is not None, max_graphs=options.batch_size, seed=options.seed
        )
        sampler.set_epoch(epoch or 0)
        return self.loader_of(collate, list(sampler))

    def loader_of(self, collate: Callable[[list[int]], Any], batches: Sequence[list[int]]) -> DataLoader:
        # A generator of its own keeps the loader from drawing on the stream that dropout uses.
        generator = torch.Generator().manual_seed(self.options.seed + self.current_epoch)
        return DataLoader(
            batches,  # type: ignore[arg-type]
            batch_size=None,
            collate_fn=collate,
            num_workers=self.options.workers,
            generator=generator,
        )

    def map_batches(
        self, function: Callable[[Any], Sequence[Any]], collate: Callable[[list[int]], Any], sizes: np.ndarray
    ) -> list[Any]:
        """Calls `function` on every example exactly once across the processes. It returns one result per example of its
        batch, and each process gets them all back, in order."""
        own: list[tuple[int, Any]] = []
        with torch.no_grad(), self.trainer.precision_plugin.forward_context():
            for positions, batch in self.loader(partial(_with_positions, collate), sizes):
                own.extend(zip(positions, function(batch.to(self.device)), strict=True))
        shares: list[Any] = [own] * self.trainer.world_size
        if len(shares) > 1:
            dist.all_gather_object(shares, own)
        results = dict(result for share in shares for result in share)
        return [results[position] for position in range(len(sizes))]

    def fit(self, folder: Path | None = None) -> None:
        """Trains. With a `folder`, each epoch leaves a checkpoint there, which `options.resume` takes up."""
        options = self.options
        if options.resume and folder is None:
            raise ValueError("'resume' needs the folder that holds the checkpoint")
        self._checkpoint = None if folder is None else folder / CHECKPOINT
        exists = self._checkpoint is not None and self._checkpoint.exists()
        if exists and not (options.resume or options.overwrite):
            raise FileExistsError(f"{self._checkpoint} exists: give 'resume' or 'overwrite'")
        devices, nodes = _processes(options.devices)
        with _quiet_lightning():
            trainer = _trainer(
                accelerator=options.accelerator,
                devices=devices,
                num_nodes=nodes,
                strategy=DDPStrategy(broadcast_buffers=False) if devices * nodes > 1 else "auto",
                precision=options.precision,
                max_epochs=options.epochs,
                callbacks=[_ProgressBar()] if options.progress else [],
                enable_progress_bar=options.progress,
                enable_checkpointing=False,
                enable_model_summary=False,
                logger=False,
                reload_dataloaders_every_n_epochs=1,
                use_distributed_sampler=False,
            )
            self.train()
            trainer.fit(self, ckpt_path=self._checkpoint if exists and options.resume else None)
        self.model.load_state_dict(self._best_state)
        self.to(trainer.strategy.root_device).eval()

    def configure_optimizers(self) -> torch.optim.Optimizer:
        return self.make_optimizer()

    def train_dataloader(self) -> DataLoader:
        return self.train_batches(self.current_epoch)

    def on_train_epoch_start(self) -> None:
        entropy = np.random.SeedSequence([self.options.seed, self.current_epoch, self.global_rank])
        torch.manual_seed(int(entropy.generate_state(1)[0]))
        self._losses = []

    def training_step(self, batch: Any, batch_index: int) -> None:
        optimizer: Any = self.optimizers()
        steps_per_epoch = self.trainer.num_training_batches
        progress = (self.current_epoch + (batch_index + 0.5) / steps_per_epoch) / self.options.epochs
        for group in optimizer.param_groups:
            group["lr"] = self.learning_rate(progress)
        optimizer.zero_grad()
        for loss in self.losses(batch):
            self.manual_backward(loss)
            self._losses.append(loss.detach())
        optimizer.step()
        if self.averaged is not None:
            # The window grows with training at first, so that the random start is soon forgotten.
            window = min(self.options.average * self.options.epochs * steps_per_epoch, self.global_step / 3)
            update = get_ema_multi_avg_fn(1 - 1 / max(window, 1))
            update(list(self.averaged.parameters()), list(self.model.parameters()), None)

    def on_before_optimizer_step(self, optimizer: torch.optim.Optimizer) -> None:
        if self.options.clip_norm:
            nn.utils.clip_grad_norm_(self.model.parameters(), self.options.clip_norm, foreach=self.can_fuse)

    def on_train_epoch_end(self) -> None:
        own_loss = torch.stack(self._losses).float().sum() / self.trainer.num_training_batches
        loss = float(self.trainer.strategy.reduce(own_loss))
        if not math.isfinite(loss):
            raise ValueError(f"The loss became {loss} in epoch {self.current_epoch + 1}: try a lower 'lr'")
        model = self._model_to_score()
        score = self.validation_score(model.eval())
        self.model.train()
        self.history.append({"epoch": self.current_epoch + 1, "train_loss": loss, "valid": score})
        if self._is_best(score):
            self.best_epoch = self.current_epoch + 1
            self._best_state = {name: tensor.to("cpu", copy=True) for name, tensor in model.state_dict().items()}
        if self._checkpoint is not None:
            self._save(self._checkpoint)

    def on_save_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        checkpoint["task"] = {
            "history": self.history,
            "best_epoch": self.best_epoch,
            "best_state": self._best_state,
            "recipe": self.options.recipe(),
        }

    def on_load_checkpoint(self, checkpoint: dict[str, Any]) -> None:
        saved = checkpoint["task"]
        check_same_settings(self.options.complete(saved["recipe"]), self.options.recipe(), self._checkpoint)
        self.history, self.best_epoch, self._best_state = saved["history"], saved["best_epoch"], saved["best_state"]

    def _model_to_score(self) -> nn.Module:
        """The model or its average, with the first process's buffers, so that all score the same thing."""
        scored = self.model if self.averaged is None else self.averaged
        for buffer, scored_buffer in zip(self.model.buffers(), scored.buffers(), strict=True):
            if self.trainer.world_size > 1:
                dist.broadcast(buffer, src=0)
            scored_buffer.copy_(buffer)
        return scored

    def _is_best(self, score: float | None) -> bool:
        best = self.history[self.best_epoch - 1]["valid"] if self.best_epoch else None
        if score is None or best is None:
            return True
        return score >= best if self.higher_is_better else score <= best

    def _save(self, path: Path) -> None:
        if not self.trainer.is_global_zero:
            self.trainer.save_checkpoint(path, weights_only=False)  # writes nothing, but all must call it
            return
        with replacing(path) as temporary:
            self.trainer.save_checkpoint(temporary, weights_only=False)


def check_same_settings(saved: dict[str, Any], now: dict[str, Any], where: Path | None) -> None:
    """Refuses to resume under other settings. Those that `saved` predates are not compared."""
    changes = [
        f"{name} was {saved[name]!r}, now {now[name]!r}" for name in now if saved.get(name, now[name]) != now[name]
    ]
    if changes:
        raise ValueError(f"Cannot resume {where} with other settings or data: {'; '.join(changes)}")


def is_main_process() -> bool:
    """Whether this process writes the results. It is known before training starts."""
    return getattr(rank_zero_only, "rank", 0) == 0


def _with_positions(collate: Callable[[list[int]], Any], positions: list[int]) -> tuple[list[int], Any]:
    return positions, collate(positions)


def _processes(devices: int) -> tuple[int, int]:
    """Processes per machine, and machines: as a launcher started them, if one did."""
    if "LOCAL_WORLD_SIZE" in os.environ:  # torchrun
        devices = int(os.environ["LOCAL_WORLD_SIZE"])
        return devices, int(os.environ["WORLD_SIZE"]) // devices
    return devices, int(os.environ.get("SLURM_STEP_NUM_NODES", 1))


def _trainer(**arguments: Any) -> lightning.Trainer:
    try:
        return lightning.Trainer(**arguments)
    except MisconfigurationException as error:  # such as a GPU that is not there
        raise ValueError(f"Check 'accelerator', 'devices' and 'precision': {error}") from error


@contextmanager
def _quiet_lightning() -> Iterator[None]:
    """Hides Lightning's tips, which are about a Trainer that the user never sees."""
    loggers = [logging.getLogger(name) for name in ("lightning.pytorch", "lightning.fabric")]
    levels = [logger.level for logger in loggers]
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", category=PossibleUserWarning)
        warnings.filterwarnings("ignore", category=FutureWarning, module="lightning")
        for logger in loggers:
            logger.setLevel(logging.WARNING)
        try:
            yield
        finally:
            for logger, level in zip(loggers, levels, strict=True):
                logger.setLevel(level)


class _ProgressBar(TQDMProgressBar):
    """Lightning's bar on standard error, with the last validation score. A log file gets far fewer updates."""

    def __init__(self) -> None:
        super().__init__(refresh_rate=1 if sys.stderr.isatty() else 500)

    def init_train_tqdm(self) -> Tqdm:
        return Tqdm(file=sys.stderr, disable=self.is_disabled, dynamic_ncols=True, bar_format=self.BAR_FORMAT)

    def on_train_epoch_start(self, trainer: lightning.Trainer, *args: Any) -> None:
        super().on_train_epoch_start(trainer, *args)
        self.train_progress_bar.set_description(f"Epoch {trainer.current_epoch + 1}/{trainer.max_epochs}")

    def get_metrics(self, trainer: lightning.Trainer, pl_module: Any) -> dict[str, Any]:
        if not pl_module.history or pl_module.history[-1]["valid"] is None:
            return {}
        return {f"valid {pl_module.score_name}": pl_module.history[-1]["valid"]}
