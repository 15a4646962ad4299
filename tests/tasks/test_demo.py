import re

from pyg_ext.tasks.demo import demo_graphs
from tests.commands import fail, succeed


def test_reads_every_activity():
    graphs = demo_graphs()
    assert len(graphs) == 1017
    assert round(float(graphs[0].y), 2) == 5.48


def test_demo_beats_the_mean_and_plots(tmp_path):
    result = succeed("demo", "--out", tmp_path, "--epochs", 6, "--layers", 2)
    model, mean = map(float, re.findall(r"Test RMSE.*: +(\S+)", result.stdout))
    assert model < 0.9 * mean
    assert "Epoch 6/6" in result.stderr
    assert (tmp_path / "predicted_vs_measured.png").read_bytes().startswith(b"\x89PNG")


def test_mistakes_end_with_one_line(tmp_path):
    assert "'epochs' must be at least 1" in fail("demo", "--out", tmp_path, "--epochs", 0)
    assert "--nonsense" in fail("demo", "--nonsense")
