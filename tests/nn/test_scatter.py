"""HetGT with the real torch_scatter; `make test-scatter` builds it."""

import os
from unittest import mock

import pytest
import torch_geometric.typing

from pyg_ext.nn import HetGT
from tests.graphs import assert_same_with_gradients, random_batch, randomise

pytestmark = pytest.mark.skipif(
    not (torch_geometric.typing.WITH_TORCH_SCATTER or os.environ.get("PYG_EXT_EXPECT_SCATTER")),
    reason="torch_scatter is not installed: see `make test-scatter`",
)


@pytest.mark.parametrize("attention", ["additive", "dot"])
def test_it_is_called_and_changes_nothing(monkeypatch, attention):
    import torch_scatter

    model, batch = randomise(HetGT(4, 2, 2, attention=attention)), random_batch(6, 1, 9)
    arguments = batch.x, batch.edge_index, (batch.edge_attr[:, 0] > 0).long(), batch.batch
    with mock.patch.object(torch_scatter, "segment_csr", wraps=torch_scatter.segment_csr) as segment_csr:
        actual = model(*arguments)
    assert segment_csr.call_count == 2 * 3  # in each layer: the softmax's maximum and sum, and the messages' sum
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    assert_same_with_gradients(actual, model(*arguments), list(model.parameters()), atol=1e-4)
