"""HetGT's speed on Little Prince AMR graphs. No model uses dropout."""

from functools import cache

import torch
from torch_geometric.data import Batch

from benchmarks.padded_hetgt import padded_encoder
from pyg_ext.io import read_text_graphs
from pyg_ext.nn import GraphToSequence, HetGT
from pyg_ext.transforms import ToLeviGraph
from tests.shared_data import shared_path

WIDTH, LAYERS, HEADS, VOCABULARY = 128, 3, 8, 2000


@cache
def little_prince():
    return [ToLeviGraph()(graph) for graph in read_text_graphs(shared_path("data", "text", "little_prince"))]


def random_batches(count, size):
    order = torch.randperm(len(little_prince()), generator=torch.Generator().manual_seed(0))
    return [Batch.from_data_list([little_prince()[at] for at in part]) for part in order[: count * size].split(size)]


def test_encoder_against_padded_masks(threads, race, report):
    torch.manual_seed(0)
    model = HetGT(WIDTH, LAYERS, HEADS)
    batches = [
        (torch.randn(data.num_nodes, WIDTH), data.edge_index, data.edge_type, data.batch)
        for data in random_batches(3, 64)
    ]

    def steps(encode):
        for batch in batches:
            model.zero_grad()
            encode(*batch).sum().backward()

    with torch.no_grad():
        torch.testing.assert_close(model(*batches[0]), padded_encoder(model, *batches[0]), atol=1e-4, rtol=0)
    ours, padded = race(lambda: steps(model), lambda: steps(lambda *batch: padded_encoder(model, *batch)), rounds=3)
    report(f"{1000 * ours / 3:.0f} ms a batch, against {1000 * padded / 3:.0f} ms padded: {padded / ours:.1f}x")
    assert padded / ours >= 4


def test_beam_search_cache(threads, race, report):
    """The weights are random and the end token is barred, so that every sentence has 30 tokens."""
    torch.manual_seed(0)
    model, [data] = GraphToSequence(VOCABULARY, WIDTH, LAYERS, HEADS), random_batches(1, 16)
    model.output_bias.data[model.end_id] = -1e4
    x, found = torch.randint(3, VOCABULARY, (data.num_nodes,)), {}

    def search(cache):
        found[cache] = model.generate(x, data.edge_index, data.edge_type, data.batch, max_length=30, cache=cache)

    cached, uncached = race(lambda: search(True), lambda: search(False), rounds=3)
    report(f"{1000 * cached:.0f} ms for 16 graphs, against {1000 * uncached:.0f} ms: {uncached / cached:.1f}x")
    assert found[True] == found[False]
    assert uncached / cached >= 3
