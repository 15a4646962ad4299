import json

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader
from torch_geometric.transforms import Compose

from pyg_ext.ops import PairLayout, batch_wide_hops
from pyg_ext.transforms import AddDegree, AddEdgeSequences, AddShortestPaths
from tests import graphormer_oracle as oracle
from tests.graphs import chain, graph, multigraphs, random_graph
from tests.shared_data import shared_path

TRANSFORMS = [AddDegree(), AddShortestPaths(), AddEdgeSequences(3)]
ALL = Compose(TRANSFORMS)


def assert_same_data(actual, expected):
    torch.testing.assert_close(actual.to_dict(), expected.to_dict(), atol=0, rtol=0)


def test_equals_the_official_code():
    records = json.loads(shared_path("reference", "graphormer", "paths.json").read_text())["graphs"]
    assert len(records) == 9
    for record in records:
        n, edge_index = record["num_nodes"], torch.tensor(record["edge_index"], dtype=torch.long)
        data = AddEdgeSequences(max_hops=n)(Data(edge_index=edge_index, num_nodes=n))
        assert data.spd.view(n, n).tolist() == AddShortestPaths()(data).spd.view(n, n).tolist() == record["dist"]
        for pair, hops in enumerate(data.hops):
            i, j = divmod(pair, n)
            assert [i, *edge_index[1, hops[hops >= 0]].tolist()] == (record["paths"][i][j] or [i]), record["name"]


@given(multigraphs(max_nodes=12), st.integers(1, 6))
def test_equals_networkx_and_the_tie_rule(data, max_hops):
    distances, found = AddShortestPaths()(data).spd, AddEdgeSequences(max_hops)(data)
    assert (distances.dtype, found.spd.dtype, found.hops.dtype) == (torch.int16, torch.int16, torch.int32)
    for pair, tied in enumerate(oracle.shortest_paths(data.num_nodes, data.edge_index).values()):
        path = oracle.official_path(tied, data.edge_index) if tied else []
        assert distances[pair] == found.spd[pair] == (len(path) if tied else -1)
        assert found.hops[pair].tolist() == (path + [-1] * max_hops)[:max_hops]


def test_directed_degrees_and_reach():
    data = ALL(graph(3, [(0, 1), (0, 2)]))
    assert (data.in_degree.tolist(), data.out_degree.tolist()) == ([0, 1, 1], [2, 0, 0])
    assert data.spd.view(3, 3).tolist() == [[0, 1, 1], [-1, 0, -1], [-1, -1, 0]]


def test_graphs_without_edges_keep_their_nodes():
    assert ALL(graph(1, [])).hops.tolist() == [[-1, -1, -1]]
    assert ALL(Data(x=torch.ones(2, 1))).spd.tolist() == [0, -1, -1, 0]
    assert ALL(graph(4, [(0, 1)], undirected=True)).spd.view(4, 4)[3].tolist() == [-1, -1, -1, 0]
    assert ALL(graph(0, [])).hops.shape == (0, 3)


def test_hops_are_the_callers_columns():
    assert ALL(graph(3, [(1, 2), (0, 1)])).hops[2].tolist() == [1, 0, -1]


def test_loops_and_parallel_edges():
    data = ALL(graph(2, [(0, 1), (0, 0), (0, 1)]))
    assert (data.in_degree.tolist(), data.out_degree.tolist()) == ([1, 2], [3, 0])
    assert data.hops[:, 0].tolist() == [-1, 2, -1, -1]


def test_long_chain_does_not_wrap():
    data = ALL(chain(600))
    assert data.spd[599] == 599
    assert data.hops[599].tolist() == [0, 2, 4]


@pytest.mark.parametrize("transform", TRANSFORMS, ids=repr)
@pytest.mark.parametrize("edges", [[[0], [3324]], [[-1], [0]], [[0.0], [1.0]], [0, 1]])
def test_bad_edges_are_refused(transform, edges):
    with pytest.raises(ValueError, match="'edge_index'"):
        transform(Data(edge_index=torch.tensor(edges), num_nodes=3))


def test_edge_between_graphs_is_refused():
    with pytest.raises(ValueError, match="1 -> 2, joins two different graphs"):
        AddShortestPaths()(graph(3, [(1, 2)], batch=torch.tensor([0, 0, 1])))


@pytest.mark.parametrize("transform", [AddShortestPaths(), AddEdgeSequences()], ids=repr)
def test_huge_graph_is_refused_before_allocating(transform):
    with pytest.raises(ValueError, match=r"5,000,000 nodes.*max_nodes=10,000.*k_hop_subgraph"):
        transform(graph(5_000_000, []))


def test_max_nodes_applies_to_each_graph_of_a_batch():
    batch = Batch.from_data_list([chain(4), chain(5), chain(4)])
    assert len(AddShortestPaths(max_nodes=5)(batch).spd) == 57
    with pytest.raises(ValueError, match="Graph 1 of the batch has 5 nodes"):
        AddShortestPaths(max_nodes=4)(batch)


@given(st.lists(multigraphs(), min_size=1, max_size=4))
def test_on_a_batch_equals_graph_by_graph(graphs):
    batch, each = Batch.from_data_list(graphs), [ALL(data) for data in graphs]
    whole = ALL(batch)
    assert_same_data(whole, Batch.from_data_list(each))
    for actual, expected in zip(whole.to_data_list(), each, strict=True):
        assert_same_data(actual, expected)
    assert "spd" not in batch and "spd" not in batch.to_data_list()[0]


@pytest.mark.parametrize("workers", [0, 2])
def test_stock_loader_returns_the_originals(workers):
    triangle = graph(3, [(0, 1), (1, 2), (2, 0)], x=torch.randn(3, 4), edge_attr=torch.randn(3, 3))
    graphs = [ALL(data) for data in (triangle, random_graph(1), random_graph(9), triangle)]
    loaded = [data for batch in DataLoader(graphs, batch_size=3, num_workers=workers) for data in batch.to_data_list()]
    for actual, expected in zip(loaded, graphs, strict=True):
        assert_same_data(actual, expected)


def test_second_copy_reads_its_own_edges():
    data = ALL(graph(3, [(1, 2), (0, 1)]))
    batch = Batch.from_data_list([data, data])
    assert torch.equal(batch.hops[9:], data.hops) and torch.equal(batch.spd[9:], data.spd)
    layout = PairLayout.from_batch(batch.batch)
    assert batch_wide_hops(batch.hops, batch.edge_index, layout)[[2, 11]].tolist() == [[1, 0, -1], [3, 2, -1]]
    interleaved = batch.edge_index[:, [0, 2, 1, 3]]
    assert batch_wide_hops(batch.hops, interleaved, layout)[[2, 11]].tolist() == [[2, 0, -1], [3, 1, -1]]


def test_twice_equals_once_and_leaves_the_input():
    data = random_graph(6)
    before = data.clone()
    assert_same_data(ALL(ALL(data)), ALL(data))
    assert_same_data(data, before)
