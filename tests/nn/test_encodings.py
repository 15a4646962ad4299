import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch

from pyg_ext.nn import CentralityEncoding, EdgePathEncoding, SpatialEncoding
from pyg_ext.ops import use_backend
from pyg_ext.transforms import AddDegree, AddEdgeSequences, AddShortestPaths
from tests import graphormer_oracle as oracle
from tests.graphs import (
    assert_same_with_gradients,
    graph,
    multigraphs,
    random_batch,
    random_graph,
    randomise,
    with_features,
)


def test_centrality_equals_the_oracle():
    data, encoding = AddDegree()(random_graph(12, torch.float64)), randomise(CentralityEncoding(4, 2)).double()
    actual = encoding(data.x.requires_grad_(), data.in_degree, data.out_degree)
    expected = oracle.centrality(encoding, data.x, data.edge_index)
    assert_same_with_gradients(actual, expected, [data.x, *encoding.parameters()])
    assert torch.equal(encoding(data.x, data.in_degree), encoding(data.x, data.in_degree, data.in_degree))


def test_spatial_equals_the_oracle():
    data, encoding = AddShortestPaths()(random_graph(12)), randomise(SpatialEncoding(3, max_dist=2)).double()
    assert {-1, 0, 1, 2, 3} <= set(data.spd.tolist())
    assert_same_with_gradients(encoding(data.spd), oracle.spatial(encoding, 12, data.edge_index), [encoding.weight])


@pytest.mark.parametrize("paths", ["all", "one"])
@given(st.lists(multigraphs(), min_size=1, max_size=3), st.integers(1, 4), st.sampled_from([1, 8, 11]))
def test_edge_paths_equal_the_oracle(paths, graphs, max_hops, heads):
    batch = AddEdgeSequences(max_hops)(Batch.from_data_list([with_features(data, torch.float64) for data in graphs]))
    encoding, edge_attr = (
        randomise(EdgePathEncoding(3, heads, max_hops, paths)).double(),
        batch.edge_attr.requires_grad_(),
    )
    own_edges = zip(graphs, edge_attr.split([data.num_edges for data in graphs]), strict=True)
    expected = torch.cat([oracle.edge_path(encoding, data.num_nodes, data.edge_index, own) for data, own in own_edges])
    for name in ("fused", "portable"):
        with use_backend(name):
            actual = encoding(
                edge_attr, batch.edge_index, batch.spd, batch.batch, hops=batch.hops if paths == "one" else None
            )
        assert_same_with_gradients(actual, expected, [edge_attr, encoding.weight])


@pytest.mark.parametrize("paths", ["all", "one"])
def test_edge_path_gradcheck(backend, paths):
    data, encoding = AddShortestPaths()(random_graph(5, torch.float64)), EdgePathEncoding(3, 2, 2, paths).double()

    def function(edge_attr):
        return encoding(edge_attr, data.edge_index, data.spd) ** 2

    assert torch.autograd.gradcheck(function, data.edge_attr.requires_grad_())
    assert torch.autograd.gradgradcheck(function, data.edge_attr)


@pytest.mark.parametrize("paths", ["all", "one"])
def test_edge_path_back_ends_agree_on_threads(two_threads, paths):
    batch, encoding, outputs = AddShortestPaths()(random_batch(90, 7, 30)), EdgePathEncoding(3, 8, paths=paths), []
    for name in ("fused", "portable"):
        with use_backend(name):
            outputs.append(encoding(batch.edge_attr.requires_grad_(), batch.edge_index, batch.spd, batch.batch))
    assert_same_with_gradients(*outputs, [batch.edge_attr, encoding.weight], atol=2e-4)


def plain_mean(data, edge_attr, **options):
    """The encoding with every weight 1, as `[n, n]`."""
    encoding = EdgePathEncoding(1, 1, **options).requires_grad_(False)
    encoding.weight.fill_(1)
    return encoding(edge_attr, data.edge_index, AddShortestPaths()(data).spd).view(data.num_nodes, -1)


def test_ties_are_averaged_by_default(backend):
    square, values = graph(4, [(0, 1), (1, 2), (0, 3), (3, 2)]), torch.tensor([1.0, 3.0, 10.0, 30.0])
    assert plain_mean(square, values)[0, 2] == pytest.approx(11)
    assert plain_mean(square, values, paths="one")[0, 2] == 2


@pytest.mark.parametrize("paths", ["all", "one"])
def test_long_paths_are_averaged_over_the_edges_kept(backend, paths):
    line = graph(4, [(0, 1), (1, 2), (2, 3)])
    assert plain_mean(line, torch.tensor([1.0, 3.0, 100.0]), max_hops=2, paths=paths)[0].tolist() == [0, 1, 2, 2]


def test_path_counts_do_not_overflow(backend):
    """There are 10^320 paths from end to end, past float64's range."""
    data = graph(321, [(node, node + 1) for node in range(320) for _ in range(10)])
    torch.testing.assert_close(
        plain_mean(data, torch.arange(10.0).repeat(320))[0, 1:], torch.full((320,), 4.5), atol=1e-3, rtol=0
    )


def test_bad_values_are_named():
    with pytest.raises(ValueError, match="'spd' holds -2"):
        SpatialEncoding(2)(torch.tensor([0, -2]))
    with pytest.raises(ValueError, match=r"'in_degree' must be integers of shape \[3\]"):
        CentralityEncoding(2)(torch.zeros(3, 2), torch.tensor([1]))
    batch = AddEdgeSequences()(random_batch(2, 3))
    with pytest.raises(ValueError, match="pass 'batch'"):
        EdgePathEncoding(3, 2)(batch.edge_attr, batch.edge_index, batch.spd)
    with pytest.raises(ValueError, match="paths='one'"):
        EdgePathEncoding(3, 2)(batch.edge_attr, batch.edge_index, batch.spd, batch.batch, hops=batch.hops)
    with pytest.raises(ValueError, match="'edge_attr' has 9 rows for 10 edges"):
        EdgePathEncoding(3, 2)(batch.edge_attr[1:], batch.edge_index, batch.spd, batch.batch)
