"""Graphormer on any ogbg-mol* data set, with OGB's split and evaluator."""

import click

from pyg_ext.commands import run
from pyg_ext.commands.leaderboard import leaderboard_command, report


@leaderboard_command(runs=10)
@click.option("--dataset", default="ogbg-molhiv", show_default=True, help="Any ogbg-mol* set.")
def main(dataset, root, out, runs, **given):
    """Train and score several seeds, and write what OGB's submission form asks for."""
    from pyg_ext.io.ogb import import_ogb, load_ogbg
    from pyg_ext.tasks.leaderboard import Benchmark, leaderboard_recipe, run_benchmark
    from pyg_ext.tasks.targets import Metric

    recipe = leaderboard_recipe(dataset, out=out, **given)
    graphs, split = load_ogbg(dataset, root)
    evaluator, name = import_ogb("graphproppred").Evaluator(dataset), graphs.eval_metric

    def score(y, predicted):
        try:
            return evaluator.eval({"y_true": y, "y_pred": predicted})[name]
        except RuntimeError as error:  # a part of the split with one class only
            raise ValueError(f"OGB's evaluator cannot score this split of {dataset}: {error}") from error

    task = "regression" if "regression" in graphs.task_type else "classification"
    parts = (graphs[split[part]] for part in ("train", "valid", "test"))
    benchmark = Benchmark(dataset, *parts, task, graphs.num_tasks, Metric(name, score, task == "classification"))
    report(run_benchmark(benchmark, recipe, runs, out))


if __name__ == "__main__":
    run(main)
