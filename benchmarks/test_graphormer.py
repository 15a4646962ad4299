"""The slim Graphormer on ogbg-molhiv, in float32, against a peer and two baselines."""

import statistics
from functools import partial
from unittest import mock

import numpy as np
import pytest
import torch
from scipy.sparse import csr_array
from scipy.sparse.csgraph import shortest_path

from benchmarks import molhiv
from benchmarks.measure import peak_memory, seconds
from benchmarks.molhiv import peer, peer_inputs, peer_step, random_batches, slim, step
from pyg_ext.ops import use_backend
from pyg_ext.transforms import AddShortestPaths

# One timing of one batch is too noisy, so the typical one takes four turns.
BATCHES = {"random": random_batches, "typical": lambda: [molhiv.typical_batch()] * 4, "sorted": molhiv.sorted_batches}


def portable_step(model, batch):
    with use_backend("portable"):
        step(model, batch)


@pytest.mark.parametrize("kind", BATCHES)
def test_against_transformers(benchmark, report, threads, kind):
    batches, ours, theirs = BATCHES[kind](), slim(), peer()
    peer_step(theirs, peer_inputs(molhiv.batch_of(range(8))))
    step(ours, batches[0])
    times = []
    for batch in batches:  # the peer runs each once: it takes up to a minute
        times.append([seconds(peer_step, theirs, peer_inputs(batch))])
        times[-1] += [statistics.median(seconds(run, ours, batch) for _ in range(3)) for run in (step, portable_step)]
    benchmark.pedantic(step, (ours, *batches))
    peer_times, fused, portable = np.array(times).T
    padding = 1 - sum(int(batch.ptr.diff().square().sum()) for batch in batches) / sum(
        batch.num_graphs * molhiv.largest_graph(batch) ** 2 for batch in batches
    )
    report(
        f"fused {peer_times.sum() / fused.sum():.1f}x faster ({min(peer_times / fused):.1f}x to "
        f"{max(peer_times / fused):.1f}x by batch), portable {peer_times.sum() / portable.sum():.1f}x; "
        f"{fused.mean() * 1e3:.0f} ms against {peer_times.mean() * 1e3:.0f} ms a batch; largest graphs "
        f"{[molhiv.largest_graph(batch) for batch in batches]}, {padding:.0%} of the peer's pairs are padding"
    )


def test_against_attention_skipped(race, report, threads):
    """The baseline hands each node its own value, and neither searches paths nor builds a bias."""
    model, batches = slim(), random_batches()
    bare = type(model)(**{**model.config, "edge_dim": None, "max_dist": None})

    def skipped():
        with mock.patch("pyg_ext.nn.graphormer_conv.packed_attention", lambda qkv, *_: qkv[:, 2]):
            step(bare, *batches)

    ours, baseline = race(partial(step, model, *batches), skipped)
    report(f"{ours / baseline:.2f}x its time")


def test_against_gine(race, report, threads):
    ours, baseline = race(partial(step, slim(), *random_batches()), partial(step, molhiv.GINE(), *random_batches()), 3)
    report(f"{ours / baseline:.2f}x its time")


def prepare_step(name, batch):
    torch.set_num_threads(2)
    model, run, collate = (slim(), step, lambda batch: batch) if name == "ours" else (peer(), peer_step, peer_inputs)
    run(model, collate(type(batch).from_data_list(batch[:8])))
    return partial(run, model, collate(batch))


@pytest.mark.parametrize("kind", ["random", "typical"])
def test_peak_memory(report, kind):
    """On the batch with the largest graph, which sets the peer's peak."""
    batch = max(BATCHES[kind](), key=molhiv.largest_graph)
    (ours, our_process), (theirs, their_process) = (peak_memory(prepare_step, name, batch) for name in ("ours", "peer"))
    report(
        f"a step takes {ours:.0f} MiB against {theirs:.0f} MiB, 1/{theirs / ours:.1f}; "
        f"the whole process {our_process:.0f} against {their_process:.0f} MiB"
    )


@pytest.mark.parametrize("mode", ["batch", "graph by graph"])
def test_shortest_paths_against_scipy(race, report, threads, mode):
    """scipy gets its sparse matrices ready-made."""
    transform, batches = AddShortestPaths(), random_batches()
    graphs = [graph for batch in batches for graph in batch.to_data_list()]
    matrices = [
        csr_array((np.ones(graph.num_edges), graph.edge_index.int().numpy()), shape=(graph.num_nodes,) * 2)
        for graph in graphs
    ]
    ours, baseline = race(
        lambda: [transform(data) for data in (batches if mode == "batch" else graphs)],
        lambda: [shortest_path(matrix, unweighted=True) for matrix in matrices],
    )
    report(f"{baseline / ours:.1f}x faster")
