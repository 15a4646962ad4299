"""What torch_scatter gains or costs HetGT. After `make test-scatter`, run it with `PYTHONPATH=.venv/scatter`."""

from functools import partial
from unittest import mock

import pytest
import torch
import torch_geometric.typing

from benchmarks.test_hetgt import HEADS, LAYERS, WIDTH, random_batches
from pyg_ext.nn import HetGT


@pytest.mark.skipif(not torch_geometric.typing.WITH_TORCH_SCATTER, reason="torch_scatter is not installed")
def test_with_against_without(race, report, threads):
    model, batches = HetGT(WIDTH, LAYERS, HEADS), random_batches(3, 64)
    states = [torch.randn(data.num_nodes, WIDTH) for data in batches]

    def steps(with_scatter):
        with mock.patch.object(torch_geometric.typing, "WITH_TORCH_SCATTER", with_scatter):
            for x, data in zip(states, batches, strict=True):
                model(x, data.edge_index, data.edge_type, data.batch).sum().backward()

    installed, absent = race(partial(steps, True), partial(steps, False), 5)
    report(f"with it, the encoder takes {installed / absent:.2f}x the time")
