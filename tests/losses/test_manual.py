"""The examples of docs/clusterscl.md, run as written."""

import re

import torch
import torch.nn.functional as F

from tests.shared_data import REPOSITORY


def separation(h, data):
    """How much more alike the training nodes of one class are than those of different classes."""
    h, y = F.normalize(h[data.train_mask]), data.y[data.train_mask]
    similarity, same = h @ h.T, y[:, None] == y
    return similarity[same].mean() - similarity[~same].mean()


def test_the_examples_learn(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    text = (REPOSITORY / "docs" / "clusterscl.md").read_text(encoding="utf-8")
    whole_job, plain_method, *loops = re.findall(r"```python\n(.*?)```", text, re.DOTALL)
    names = {}
    exec(whole_job + plain_method, names)
    assert min(names["result"].valid_accuracy, names["plain"].valid_accuracy) > 0.7
    for loop in loops:
        exec(loop, names)
        data = names["data"]
        h = names["encoder"](data.x, data.edge_index)
        assert separation(h, data) > 0.5
    nodes = torch.tensor([16, 5, 16, 24])
    torch.testing.assert_close(names["embed"](nodes), h[nodes])
