"""Whole epochs, threads, large graphs and start-up."""

import shutil
import statistics
import subprocess
import sys
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from matplotlib.figure import Figure
from torch_geometric.data import Batch, Data
from torch_geometric.datasets import Planetoid
from torch_geometric.loader import DataLoader
from torch_geometric.utils import to_undirected

from benchmarks import molhiv
from benchmarks.measure import peak_memory, seconds
from pyg_ext.nn import Graphormer
from pyg_ext.ops import PairLayout, attention
from pyg_ext.tasks import fit_graph_predictor
from pyg_ext.tasks.graph_batches import GraphBatches
from tests.shared_data import REPOSITORY, shared_path


def test_two_threads_against_one(race, report):
    model, batches, before = molhiv.slim(), molhiv.random_batches(), torch.get_num_threads()

    def step_on(threads):
        torch.set_num_threads(threads)
        molhiv.step(model, *batches)

    two, one = race(partial(step_on, 2), partial(step_on, 1), 5)
    torch.set_num_threads(before)
    report(f"{one / two:.2f}x faster")


def test_loading_share_of_an_epoch(report, threads):
    """An epoch of 4,096 random graphs, with the optimiser and a validation pass over an eighth as many."""
    graphs, loading, collate = (
        molhiv.molhiv()[torch.randperm(41_127, generator=torch.Generator().manual_seed(0))],
        [],
        GraphBatches.__call__,
    )

    def timed_collate(*arguments):
        loading.append(seconds(collate, *arguments))
        return collate(*arguments)

    molhiv.step(molhiv.slim(), molhiv.random_batches()[0])
    fit = partial(fit_graph_predictor, epochs=1, batch_size=molhiv.BATCH_SIZE, progress=False, accelerator="cpu")
    with mock.patch.object(GraphBatches, "__call__", timed_collate):
        epoch = seconds(fit, molhiv.slim(), graphs[:4096], graphs[4096:4608]) - sum(loading)
    stock = seconds(list, DataLoader(graphs[:4608], molhiv.BATCH_SIZE))
    report(
        f"{sum(loading) / epoch:.1%} in our task, {stock / (epoch - sum(loading) + stock):.1%} with PyG's DataLoader"
    )


@pytest.mark.parametrize(
    ("sizes", "heads", "width"),
    [([2000], 8, 8), ([2000], 32, 24), ([26] * 128, 32, 24)],
    ids=["2,000 nodes", "2,000 nodes, base width", "128 graphs, base width"],
)
def test_kernel_against_sdpa(race, report, threads, sizes, heads, width):
    """Forward and backward with the bias gradient. The graphs are of one size, so PyTorch needs no padding."""
    layout, n = PairLayout(np.array(sizes)), sizes[0]
    flat = [torch.randn(layout.num_nodes, heads, width, requires_grad=True) for _ in range(3)]
    bias = torch.randn(layout.num_pairs, heads, requires_grad=True)
    dense = [tensor.detach().view(-1, n, heads, width).transpose(1, 2).contiguous().requires_grad_() for tensor in flat]
    dense.append(bias.detach().view(-1, n, n, heads).permute(0, 3, 1, 2).contiguous().requires_grad_())
    ours, baseline = race(
        lambda: torch.autograd.grad(attention(*flat, layout, bias).sum(), [*flat, bias]),
        lambda: torch.autograd.grad(F.scaled_dot_product_attention(*dense).sum(), dense),
        3,
    )
    report(f"{ours / baseline:.2f}x its time")


def training_step(data, layers):
    """Node-level Graphormer, 64 wide with 8 heads, and Adam."""
    model = Graphormer(data.num_features, 64, layers, 7)
    optimizer = torch.optim.Adam(model.parameters())

    def step(data=data):
        optimizer.zero_grad()
        F.cross_entropy(model(data.x, data.edge_index, batch=data.batch), data.y).backward()
        optimizer.step()

    step(sparse_graphs(100, 1, data.num_features))  # loads the kernels
    return step


def sparse_graphs(nodes, count, features=16):
    def graph():
        edges = to_undirected(torch.randint(nodes, (2, 2 * nodes)))
        return Data(torch.randn(nodes, features), edges, y=torch.randint(7, (nodes,)))

    return Batch.from_data_list([graph() for _ in range(count)])


def test_cora_memory_against_depth(report, tmp_path):
    shutil.copytree(shared_path("data", "nodes", "Cora", "raw"), tmp_path / "Cora" / "raw")
    cora = Planetoid(tmp_path, "Cora")[0]
    peaks = {layers: peak_memory(training_step, cora, layers)[1] for layers in (4, 12)}
    report(", ".join(f"the process peaks at {peak:.0f} MiB with {layers} layers" for layers, peak in peaks.items()))


def test_plot_time_and_memory(report):
    """Memory here is the peak of live tensors, which resolves the small cases that a process's size does not."""
    sweeps = {
        "nodes in one graph": {nodes: (nodes, 1) for nodes in (10, 30, 100, 300, 1000, 2000, 5000)},
        "graphs of 25 nodes": {count: (25, count) for count in (1, 4, 16, 64, 256, 1024)},
    }
    figure = Figure(figsize=(8, 5.5), layout="constrained")
    for (times, memory), (label, cases) in zip(figure.subplots(2, 2, sharex="col").T, sweeps.items(), strict=True):
        costs = []
        for size in cases.values():
            step = training_step(sparse_graphs(*size), 4)
            costs.append(
                (tensor_peak(step), 1e3 * statistics.median(seconds(step) for _ in range(1 if size[0] > 1000 else 5)))
            )
        for axes, values, name in zip(
            (memory, times), zip(*costs, strict=True), ("peak of tensors, MiB", "training step, ms"), strict=True
        ):
            axes.loglog(list(cases), values, marker="o")
            axes.set(ylabel=name)
            axes.grid(alpha=0.3)
        memory.set(xlabel=label)
    figure.suptitle(f"Node-level Graphormer, 4 layers, width 64, 8 heads, {torch.get_num_threads()} threads")
    (REPOSITORY / ".benchmarks").mkdir(exist_ok=True)
    figure.savefig(REPOSITORY / ".benchmarks" / "scaling.png", dpi=100)
    report("see .benchmarks/scaling.png")


def tensor_peak(step):
    with torch.profiler.profile(profile_memory=True) as profile:
        step()
    changes = [
        (event.start_ns(), event.nbytes())
        for event in profile.profiler.kineto_results.events()
        if event.name() == "[memory]"
    ]
    return np.cumsum([size for _, size in sorted(changes)]).max() / 2**20


def test_start_up(report):
    program = """
import time, torch, torch_geometric
start = time.perf_counter()
from pyg_ext.nn import Graphormer
edges = torch.randint(100, (2, 200))
Graphormer(4, 16, 2, edge_dim=1, readout="token")(torch.randn(100, 4), edges, torch.randn(200, 1))
print(time.perf_counter() - start)
"""
    _, *cached = (float(subprocess.check_output([sys.executable, "-c", program])) for _ in range(4))
    report(f"importing and a first forward add {statistics.median(cached):.2f} s to importing PyG")
