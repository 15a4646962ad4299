"""The script that compares the losses, and its fast encoders."""

import json
from unittest import mock

import pytest
import torch
import torch.nn.functional as F
from torch.func import functional_call
from torch_geometric.data import Data
from torch_geometric.nn import GATConv, GCNConv

from benchmarks.accuracy import node_encoders, nodes
from tests.commands import succeed
from tests.graphs import assert_same_with_gradients, randomise


def bag_of_words(size):
    y = torch.arange(size) % 2
    x = (torch.rand(size, 5) < 0.3) + torch.eye(5)[y]
    return Data(x, torch.randint(size, (2, size)), y=y)


@pytest.mark.parametrize("name", nodes.ENCODERS)
def test_the_encoders_equal_pygs_layers(name):
    data = bag_of_words(20)
    encoder = randomise(nodes.ENCODERS[name](data)).eval()
    h, width = data.x, node_encoders.WIDTH
    for layer, heads in enumerate([node_encoders.HEADS, 1]):
        conv, weights = GCNConv(h.size(1), width), {"lin.weight": encoder.weights[layer].T}
        if name == "GAT":
            conv = GATConv(h.size(1), width // heads, heads)
            weights["att_src"], weights["att_dst"] = encoder.attention[layer].view(1, heads, 2, -1).unbind(2)
        h = F.elu(functional_call(conv, {**weights, "bias": encoder.biases[layer]}, (h, data.edge_index)))
    assert_same_with_gradients(encoder(data.x, data.edge_index), h, list(encoder.parameters()), atol=2e-4)


@pytest.mark.parametrize("has_test_nodes", [True, False])
def test_a_random_split_has_20_training_nodes_a_class_and_no_overlap(has_test_nodes):
    data = bag_of_words(200)
    if has_test_nodes:
        data.test_mask = torch.arange(200) < 100
    split = nodes.with_split(data, seed=0)
    assert split.y[split.train_mask].bincount().tolist() == [20, 20] and split.test_mask.sum() == 100
    assert (split.train_mask.int() + split.val_mask + split.test_mask == 1).all()
    assert not has_test_nodes or torch.equal(split.test_mask, data.test_mask)
    assert not torch.equal(split.train_mask, nodes.with_split(data, seed=1).train_mask)


def test_the_script_reports_plots_and_continues(tmp_path, monkeypatch):
    data = bag_of_words(120)
    monkeypatch.setattr(nodes, "load", lambda *_: data)
    for name in ("epochs", "contrastive_epochs"):
        monkeypatch.setitem(nodes.fit_node_classifier.__kwdefaults__, name, 1)
    arguments = ("--root", tmp_path, "--out", tmp_path, "--dataset", "Photo", "--seeds", 2)
    table = succeed(*arguments, command=nodes.main).stdout
    tuned = json.loads((tmp_path / "results.json").read_text())["rows"][0]["test"]
    lead = tuned["ClusterSCL"]["mean"] - tuned["Cross-entropy"]["mean"]
    assert tuned["Lead over Cross-entropy"]["mean"] == pytest.approx(lead)
    assert "| Photo GCN | tuned |" in table and (tmp_path / "embeddings.png").read_bytes().startswith(b"\x89PNG")
    with mock.patch.object(nodes.Comparison, "fit", side_effect=AssertionError("a finished run was repeated")):
        assert succeed(*arguments, "--no-plot", command=nodes.main).stdout == table
