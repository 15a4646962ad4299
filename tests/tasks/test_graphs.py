import json
import math
import os
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from torch import nn
from torch_geometric.data import Batch, Data, InMemoryDataset
from torch_geometric.nn import global_add_pool

from pyg_ext.nn import Graphormer
from pyg_ext.tasks import fit_graph_predictor
from pyg_ext.tasks.graph_batches import GraphBatches
from pyg_ext.tasks.graphs import GraphTask
from pyg_ext.tasks.targets import Metric, Targets
from tests.graphs import random_graph, run
from tests.shared_data import REPOSITORY

QUICK = {"epochs": 3, "batch_size": 8, "progress": False}
NAN = math.nan


def graphs(count, seed=0, label=lambda data: 500 + 20 * data.x[:, 0].sum()):
    torch.manual_seed(seed)
    made = [random_graph(2 + index % 7) for index in range(count)]
    return [data.update({"y": torch.as_tensor(label(data))}) for data in made]


def graphormer(outputs=1, **options):
    torch.manual_seed(0)
    return Graphormer(4, 8, 1, outputs, heads=2, edge_dim=3, readout="token", dropout=0.2, attn_dropout=0.2, **options)


class Summed(nn.Module):
    """A user's own model, which returns a vector."""

    def __init__(self):
        super().__init__()
        self.linear = nn.LazyLinear(1)

    def forward(self, nodes, edges, edge_features, batch):
        return self.linear(global_add_pool(nodes, batch))[:, 0]


def test_any_module_learns_in_real_units():
    test = [*graphs(5, 2), random_graph(300).update({"y": torch.tensor(NAN)})]
    options = {**QUICK, "epochs": 25, "lr": 0.05, "max_pairs": 400, "average": 0.05}
    fit = fit_graph_predictor(Summed(), graphs(41), graphs(9, 1), test, **options)  # the last batch has one graph
    expected = torch.stack([500 + 20 * data.x[:, :1].sum(0) for data in test]).double()
    torch.testing.assert_close(fit.test_predictions, expected, atol=5, rtol=0)
    torch.testing.assert_close(fit.predict(test), fit.test_predictions)
    assert fit.metric == "rmse" and fit.test_score < 1 and not fit.model.training


def test_keeps_the_best_validation_epoch():
    valid = graphs(9, 1, lambda data: 500 - 20 * data.x[:, 0].sum())  # learning makes it worse
    fit = fit_graph_predictor(Summed(), graphs(40), valid, valid, **QUICK, lr=0.05)
    assert fit.best_epoch == 1
    assert fit.test_score == fit.valid_score == min(epoch["valid"] for epoch in fit.history)


@pytest.mark.parametrize("y", [[[1, NAN, 0], [NAN, NAN, 1]], [[NAN] * 3] * 2])
def test_loss_skips_missing_labels(y):
    y, output = torch.tensor(y), torch.randn(2, 3, requires_grad=True)
    loss = Targets.from_labels(y, torch.ones(3, dtype=torch.bool), True).loss(output, y, None, "mse")
    known = ~y.isnan()
    expected = (
        nn.functional.binary_cross_entropy_with_logits(output[known], y[known]) if known.any() else 0 * output.sum()
    )
    torch.testing.assert_close(loss, expected)
    assert torch.equal(torch.autograd.grad(loss, output)[0] != 0, known)


def test_bounds_have_a_one_sided_loss():
    y = torch.full((1, 1), 10.0)
    targets = Targets.from_labels(y, torch.tensor([False]), scale=False)
    losses = [
        float(targets.loss(y + error, y, torch.tensor([[sign]]), "mse")) for sign in (1, -1, 0) for error in (3, -2)
    ]
    assert losses == [0, 4, 9, 0, 9, 4]


def test_drawing_fewer_negatives_keeps_probabilities_calibrated():
    data = [Data(torch.ones(1, 1), torch.empty(2, 0, dtype=torch.long), y=int(index < 20)) for index in range(200)]
    options = {**QUICK, "epochs": 80, "batch_size": 200, "lr": 0.2, "weight_decay": 0, "negative_share": 0.2}
    # A constant score keeps the last epoch. On equal graphs, ROC-AUC would choose one by rounding noise.
    fit = fit_graph_predictor(Summed(), data, data, metric=Metric("constant", lambda *_: 0, True), **options)
    assert float(fit.valid_predictions.mean()) == pytest.approx(0.1, abs=0.02)


@pytest.mark.parametrize("transform", [None, lambda data: data.update({"x": -data.x})])
def test_batches_equal_pygs(transform):
    dataset = InMemoryDataset(transform=transform)
    dataset.data, dataset.slices = InMemoryDataset.collate(graphs(9))
    for source in (dataset[[8, 1, 5, 2]], list(dataset[[8, 1, 5, 2]])):
        batches, expected = GraphBatches(source, "train"), Batch.from_data_list([source[index] for index in (3, 0, 2)])
        assert all(
            torch.equal(batches([3, 0, 2])[key], expected[key]) for key in ("x", "edge_index", "edge_attr", "batch")
        )
        assert torch.equal(batches.y[[3, 0, 2], 0].float(), expected.y)


@pytest.mark.parametrize("radius", [0, 0.05])
def test_flag_ascends_the_loss(radius):
    model, seen = graphormer(), []

    def record(_, args, kwargs):
        if "node_emb" in kwargs:
            seen.append(kwargs["node_emb"])

    model.register_forward_pre_hook(record, with_kwargs=True)
    options = {**QUICK, "epochs": 1, "flag_steps": 3, "flag_step_size": 0.1, "flag_radius": radius}
    fit_graph_predictor(model, graphs(8), graphs(4, 1), **options)
    assert len(seen) == 3 and seen[0].abs().max() <= (radius / 8**0.5 or 0.1)
    moved = seen[1] + 0.1 * seen[1].grad.sign()
    torch.testing.assert_close(seen[2], moved * radius / moved.norm(dim=1, keepdim=True) if radius else moved)


def test_muon_takes_the_blocks_matrices_and_clipping_covers_both_groups(monkeypatch):
    model, seen, clip = graphormer(), [], GraphTask.on_before_optimizer_step

    def record(task, optimizer):
        clip(task, optimizer)
        norm = nn.utils.get_total_norm([weight.grad for weight in model.parameters()])
        seen.append(([group["params"] for group in optimizer.param_groups], float(norm)))

    monkeypatch.setattr(GraphTask, "on_before_optimizer_step", record)
    fit_graph_predictor(model, graphs(8), graphs(4, 1), **QUICK, optimizer="muon", clip_norm=0.01)
    ((matrices, others), norm), block = seen[0], model.layers[0]
    assert set(matrices) == {block.qkv.weight, block.out.weight, block.ffn_in.weight, block.ffn_out.weight}
    assert set(others) == set(model.parameters()) - set(matrices)
    assert norm == pytest.approx(0.01, rel=1e-3)


def test_rate_warms_up_then_falls(monkeypatch):
    rates = []
    monkeypatch.setattr(
        GraphTask, "on_before_optimizer_step", lambda _, optimizer: rates.append(optimizer.param_groups[0]["lr"])
    )
    fit_graph_predictor(Summed(), graphs(16), graphs(4, 1), **QUICK, lr=1.0, warmup=1 / 3)
    assert rates == pytest.approx([1 / 4, 3 / 4, 7 / 8, 5 / 8, 3 / 8, 1 / 8])


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_mixed_precision_trains(optimizer):
    model, dtypes = graphormer(), set()
    model.register_forward_hook(lambda _, args, out: dtypes.add(out.dtype))
    options = {**QUICK, "precision": "bf16-mixed", "flag_steps": 2, "optimizer": optimizer}
    fit = fit_graph_predictor(model, graphs(16), graphs(4, 1), **options)
    assert dtypes == {torch.bfloat16} and math.isfinite(fit.valid_score)


@pytest.mark.parametrize("paths", ["all", "one"])
def test_same_seed_same_numbers_with_or_without_workers(paths):
    first, second, other = (
        fit_graph_predictor(
            graphormer(paths=paths), graphs(20), graphs(4, 1), **{**QUICK, "epochs": 2, **options}
        ).history
        for options in ({}, {"workers": 1}, {"seed": 1})
    )
    assert first == second != other


def fit_resumable(folder, **options):
    return fit_graph_predictor(
        graphormer(), graphs(20), graphs(4, 1), folder=folder, **{**QUICK, "average": 0.3, **options}
    )


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_resume_after_a_kill_ends_the_same(tmp_path, optimizer):
    program = f"""
import os, sys
from tests.tasks.test_graphs import GraphTask, fit_resumable
GraphTask.on_train_batch_end = lambda task, *_: os.kill(os.getpid(), 9) if task.global_step == 5 else None
fit_resumable(sys.argv[1], optimizer={optimizer!r})
"""
    killed = subprocess.run([sys.executable, "-c", program, tmp_path], cwd=REPOSITORY, capture_output=True, text=True)
    assert killed.returncode == -signal.SIGKILL, killed.stderr
    assert len(torch.load(tmp_path / "last.ckpt", weights_only=True)["task"]["history"]) == 1
    with pytest.raises(FileExistsError):
        fit_resumable(tmp_path)
    with pytest.raises(ValueError, match=r"lr was 0\.002, now 0\.1"):
        fit_resumable(tmp_path, resume=True, lr=0.1, optimizer=optimizer)
    unbroken = fit_resumable(None, optimizer=optimizer)
    for _ in range(2):  # the second time there is nothing left to train
        resumed = fit_resumable(tmp_path, resume=True, optimizer=optimizer)
        assert resumed.history == unbroken.history
        torch.testing.assert_close(resumed.model.state_dict(), unbroken.model.state_dict(), atol=0, rtol=0)


def ddp_process(folder, optimizer):
    model, scored = graphormer(), []
    test = [
        data.update({"x": data.x.index_fill(1, torch.tensor([3]), 100 + index)})
        for index, data in enumerate(graphs(11, 2))
    ]
    model.register_forward_pre_hook(lambda _, args: scored.extend(args[0][args[0][:, 3] >= 100, 3].unique().tolist()))
    options = {**QUICK, "flag_steps": 2, "optimizer": optimizer, "accelerator": "cpu"}
    fit = fit_graph_predictor(model, graphs(21), graphs(1, 1), test, folder=folder, **options)
    report = {"scored": list(scored), "predictions": fit.test_predictions.tolist()}
    torch.testing.assert_close(
        fit.targets.to_real(run(model, Batch.from_data_list(test))), fit.test_predictions, atol=1e-3, rtol=0
    )
    report["weights"] = model.head.weight.tolist()
    Path(folder, f"{os.environ['RANK']}.json").write_text(json.dumps(report))


@pytest.mark.parametrize("optimizer", ["adamw", "muon"])
def test_ddp_scores_each_graph_exactly_once(tmp_path, optimizer):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    program = f"from tests.tasks.test_graphs import ddp_process; ddp_process({str(tmp_path)!r}, {optimizer!r})"
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    result = subprocess.run(
        [*torchrun, f"--master-port={port}", "--no-python", sys.executable, "-c", program],
        cwd=REPOSITORY,
        env={**os.environ, "GLOO_SOCKET_IFNAME": "lo" if sys.platform == "linux" else "lo0"},
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert result.returncode == 0, result.stderr
    first, second = (json.loads((tmp_path / f"{rank}.json").read_text()) for rank in range(2))
    assert first["scored"] and second["scored"]
    assert sorted(first.pop("scored") + second.pop("scored")) == list(range(100, 111))
    assert first == second


def test_bad_input_is_named():
    train = graphs(8)
    for model, valid, options, message in [
        (graphormer(2), train, {}, "2 outputs, but the graphs have 1"),
        (Graphormer(4, 8, 1, 1), train, {}, "needs a 'readout'"),
        (Summed(), train, {"optimizer": "muon"}, "needs a Graphormer"),
        (graphormer(), [], {}, "'valid' has no graphs"),
        (graphormer(), [random_graph(2)], {}, "'valid' have no labels"),
        (graphormer(), [train[0], random_graph(2)], {}, r"valid\[1\]"),
        (graphormer(), train, {"task": "classification"}, "0 or 1"),
        (graphormer(), train, {"negative_share": 0.5}, "single classification"),
        (graphormer(), train, {"batch_size": 0}, "'batch_size'"),
        (graphormer(), train, {"resume": True}, "needs the folder"),
        (graphormer(max_nodes=5), train, {}, "max_nodes=5"),
        (Summed(), train, {"flag_steps": 1}, "needs a Graphormer"),
    ]:
        with pytest.raises(ValueError, match=message):
            fit_graph_predictor(model, train, valid, **{**QUICK, **options})
