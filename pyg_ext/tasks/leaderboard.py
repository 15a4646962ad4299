"""Several seeds on one official split, reported as OGB's submission form asks."""

import os
import platform
import statistics
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch_geometric.data import Dataset

from ..io.atomic import read_json, write_json
from ..io.models import save_model
from ..io.smiles import ATOM_CATEGORIES, BOND_CATEGORIES
from ..nn.features import FeatureSpec
from ..presets import CPU_CHANGES, MOLECULE_PRESETS, PUBLISHED_PRESETS
from .graphs import fit_graph_predictor
from .loop import is_main_process
from .recipe import Recipe
from .runs import RESULTS_FILE, checkpoint_folder, model_folder, start_run
from .targets import Metric


@dataclass(frozen=True)
class Benchmark:
    """A data set with its official split and metric.

    Attributes:
        on_test_predictions: Given the `[graphs, tasks]` predictions of each seed that is the best so far on validation.
    """

    name: str
    train: Dataset
    valid: Dataset
    test: Dataset
    task: str
    num_tasks: int
    metric: Metric
    atoms: FeatureSpec = ATOM_CATEGORIES
    bonds: FeatureSpec = BOND_CATEGORIES
    on_test_predictions: Callable[[Tensor], None] | None = None


def leaderboard_recipe(dataset: str, preset: str | None, **given: Any) -> Recipe:
    adapted = {"cpu": MOLECULE_PRESETS["cpu"] | CPU_CHANGES.get(dataset, {})}
    return Recipe.resolve(MOLECULE_PRESETS | adapted | PUBLISHED_PRESETS, preset or "cpu", **given)


def run_benchmark(benchmark: Benchmark, recipe: Recipe, runs: int, out: Path) -> dict[str, Any]:
    """Trains `runs` seeds, from the recipe's upwards. `results.json` is rewritten after each."""
    options, finished = recipe.options, []
    start_run(out, "leaderboard", {"dataset": benchmark.name, "pretrained": recipe.pretrained is not None}, options)
    # A resumed seed's checkpoint gives its scores again, but not the time that it took.
    earlier = read_json(out / RESULTS_FILE)["runs"] if options.resume and (out / RESULTS_FILE).exists() else []
    for member in range(runs):
        seeded, started, cpu_started = recipe.with_seed(options.seed + member), time.monotonic(), time.process_time()
        model = seeded.model(benchmark.num_tasks, benchmark.atoms, benchmark.bonds)
        fit = fit_graph_predictor(
            model,
            benchmark.train,
            benchmark.valid,
            benchmark.test,
            task=benchmark.task,
            metric=benchmark.metric,
            folder=checkpoint_folder(out, member),
            **asdict(seeded.options),
        )
        run = {
            "seed": seeded.options.seed,
            "best_epoch": fit.best_epoch,
            "valid": fit.valid_score,
            "test": fit.test_score,
        }
        run |= {"seconds": time.monotonic() - started, "cpu_seconds": time.process_time() - cpu_started}
        finished.append(earlier[member] if member < len(earlier) else run)
        results = _results(benchmark, recipe, model, finished + earlier[len(finished) :])
        if not is_main_process():
            continue
        best = (max if benchmark.metric.higher_is_better else min)(run["valid"] for run in results["runs"])
        if benchmark.on_test_predictions and fit.test_predictions is not None and finished[-1]["valid"] == best:
            benchmark.on_test_predictions(fit.test_predictions)
        save_model(fit.targets.fold_into(model), model_folder(out, member))
        write_json(out / RESULTS_FILE, results)
    return results


def _results(
    benchmark: Benchmark, recipe: Recipe, model: torch.nn.Module, runs: list[dict[str, Any]]
) -> dict[str, Any]:
    results: dict[str, Any] = {"dataset": benchmark.name, "metric": benchmark.metric.name}
    for part in ("test", "valid"):
        scores = [run[part] for run in runs if run[part] is not None]
        results[f"{part}_mean"] = statistics.fmean(scores) if scores else None
        results[f"{part}_std"] = statistics.stdev(scores) if len(scores) > 1 else None  # unbiased, as OGB asks
    device, is_pretrained = next(model.parameters()).device, recipe.pretrained is not None
    cpu = f"{platform.machine()} CPU, {os.cpu_count()} cores, {torch.get_num_threads()} threads"
    return results | {
        "runs": runs,
        "method": "Graphormer" + " + FLAG" * bool(recipe.options.flag_steps) + " (pre-trained)" * is_pretrained,
        "external_data": is_pretrained,
        "official_implementation": False,
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "hyperparameters": recipe.options.recipe(),
        "hardware": torch.cuda.get_device_name(device) if device.type == "cuda" else cpu,
        "command": ["python", *sys.argv],
        "versions": {package: version(package) for package in ("ogb", "pyg_ext", "torch", "torch_geometric")},
        "to_fill_in": ["contact", "code URL", "paper or report", "tuned hyperparameter ranges"],
    }
