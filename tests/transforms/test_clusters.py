from itertools import combinations

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data

from pyg_ext.transforms import AddClusters
from tests.graphs import chain, graph, multigraphs, random_graph


def test_finds_cliques_that_are_stored_one_way_round():
    clique = torch.arange(18) % 3
    edges = [(u, v) for u, v in combinations(range(18), 2) if clique[u] == clique[v]] + [(0, 1), (1, 2)]
    data = graph(18, edges)
    cluster = AddClusters(3)(data).cluster
    assert torch.equal(cluster[:, None] == cluster, clique[:, None] == clique)
    assert "cluster" not in data


@given(multigraphs(max_nodes=20), st.integers(1, 12))
def test_direction_loops_repeats_and_order_are_ignored(data, num_clusters):
    plain = graph(data.num_nodes, sorted({(max(edge), min(edge)) for edge in data.edge_index.T.tolist()}))
    plain.edge_index = plain.edge_index[:, plain.edge_index[0] != plain.edge_index[1]]
    cluster = AddClusters(num_clusters)(data).cluster
    assert cluster.shape == (data.num_nodes,) and cluster.dtype == torch.long
    assert 0 <= cluster.min() <= cluster.max() < num_clusters
    assert torch.equal(cluster, AddClusters(num_clusters)(plain).cluster)


@pytest.mark.parametrize("data", [Data(num_nodes=12), graph(12, [(0, 1)]), chain(12)], ids=["none", "one", "chain"])
def test_parts_are_even_however_few_the_edges(data):
    assert AddClusters(3)(data).cluster.bincount().tolist() == [4, 4, 4]


@pytest.mark.parametrize("num_nodes", [0, 1, 3])
def test_a_small_graph_gets_a_part_per_node(num_nodes):
    assert AddClusters(3)(chain(num_nodes)).cluster.tolist() == list(range(num_nodes))


def test_a_batch_is_split_graph_by_graph():
    graphs, transform = [random_graph(size) for size in (20, 1, 9)], AddClusters(3)
    together = transform(Batch.from_data_list(graphs)).to_data_list()
    assert [data.cluster.tolist() for data in together] == [transform(data).cluster.tolist() for data in graphs]


def test_repr_shows_the_argument():
    assert repr(AddClusters(5)) == "AddClusters(5)"


def test_bad_input_is_named():
    with pytest.raises(ValueError, match="num_clusters"):
        AddClusters(0)
    with pytest.raises(ValueError, match="edge_index"):
        AddClusters(2)(graph(3, [(0, 3324)]))
