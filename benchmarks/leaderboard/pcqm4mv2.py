"""Graphormer on PCQM4Mv2, with the test-dev submission file."""

import tempfile
import warnings
from pathlib import Path

import numpy as np

from pyg_ext.commands import run
from pyg_ext.commands.leaderboard import leaderboard_command, report

SUBMISSION = "y_pred_pcqm4m-v2_test-dev.npz"
TEST_DEV_SIZE = 147_037


def write_submission(evaluator, predictions, out):
    from pyg_ext.io.atomic import replacing

    y_pred = predictions[:, 0].float().numpy()
    with replacing(out / SUBMISSION) as temporary, tempfile.TemporaryDirectory() as scratch:
        if len(y_pred) == TEST_DEV_SIZE:
            evaluator.save_test_submission({"y_pred": y_pred}, scratch, mode="test-dev")
            temporary.write_bytes(Path(scratch, SUBMISSION).read_bytes())
        else:  # OGB's writer refuses any other length
            warnings.warn(
                f"test-dev has {len(y_pred)} molecules, not {TEST_DEV_SIZE}: OGB will not accept {SUBMISSION}",
                stacklevel=1,
            )
            np.savez_compressed(temporary, y_pred=y_pred)


@leaderboard_command(runs=1)
def main(root, out, runs, **given):
    """Train, and write the test-dev predictions of the seed that is best on validation."""
    from pyg_ext.io.ogb import import_ogb, load_pcqm4mv2
    from pyg_ext.tasks.leaderboard import Benchmark, leaderboard_recipe, run_benchmark
    from pyg_ext.tasks.targets import Metric

    recipe = leaderboard_recipe("pcqm4mv2", out=out, **given)
    graphs, split = load_pcqm4mv2(root)
    evaluator = import_ogb("lsc").PCQM4Mv2Evaluator()
    benchmark = Benchmark(
        "pcqm4mv2",
        *(graphs[split[part]] for part in ("train", "valid", "test-dev")),
        task="regression",
        num_tasks=1,
        metric=Metric("mae", lambda y, pred: evaluator.eval({"y_true": y[:, 0], "y_pred": pred[:, 0]})["mae"], False),
        on_test_predictions=lambda predictions: write_submission(evaluator, predictions, out),
    )
    report(run_benchmark(benchmark, recipe, runs, out))


if __name__ == "__main__":
    run(main)
