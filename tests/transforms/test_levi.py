import pytest
import torch
from torch_geometric.data import Batch, Data
from torch_geometric.loader import DataLoader

from pyg_ext.transforms import SplitSubwords, ToLeviGraph


def text_graph(labels, *edges):
    edge_index = torch.tensor([[u, v] for u, _, v in edges], dtype=torch.long).view(-1, 2).T
    return Data(node_text=labels, edge_index=edge_index, edge_text=[edge[1] for edge in edges], num_nodes=len(labels))


def pairs(data, kind):
    return sorted(map(tuple, data.edge_index[:, data.edge_type == kind].T.tolist()))


def assert_mirrored(data):
    for kind in (0, 3):
        assert pairs(data, kind + 1) == sorted((v, u) for u, v in pairs(data, kind))
    assert pairs(data, 2) == [(node, node) for node in range(data.num_nodes)]


def wanting():
    return text_graph(["want", "boy", "sleep"], (0, ":ARG0", 1), (0, ":ARG1", 2), (2, ":ARG0", 1))


def test_the_boy_wants_to_sleep():
    graph = wanting()
    split = SplitSubwords(lambda label: ["sle@@", "ep"] if label == "sleep" else [label])(ToLeviGraph()(graph))
    assert split.node_text == ["want", ":ARG0", "boy", ":ARG1", "sle@@", "ep", ":ARG0"]
    assert pairs(split, 0) == [(0, 1), (0, 3), (1, 2), (3, 4), (4, 5), (5, 6), (6, 2)]
    assert split.is_relation.nonzero().flatten().tolist() == [1, 3, 6]
    assert_mirrored(split)
    assert graph.node_text == ["want", "boy", "sleep"] and len(graph.edge_text) == 3


def test_order_follows_the_edges_and_keeps_loops_repeats_and_isolated_nodes():
    levi = ToLeviGraph()(text_graph(["alone", "b", "a"], (2, "r", 1), (2, "r", 1), (1, "self", 1)))
    assert levi.node_text == ["a", "r", "b", "r", "self", "alone"]
    assert pairs(levi, 0) == [(0, 1), (0, 3), (1, 2), (2, 4), (3, 2), (4, 2)]
    assert_mirrored(levi)


def test_word_order_joins_only_words_and_leaves_from_the_last_piece():
    to_levi = ToLeviGraph(word_order=True)
    levi = to_levi(text_graph(["the", "old dog", "ran"], (1, "det", 0), (2, "nsubj", 1)))
    assert levi.node_text == ["the", "old dog", "ran", "det", "nsubj"]
    assert (to_levi.edge_types, ToLeviGraph().edge_types) == ([0, 1, 3, 4], [0, 1])
    split = SplitSubwords(str.split)(levi)
    assert pairs(split, 3) == [(0, 1), (2, 3)]
    assert pairs(split, 0) == [(1, 2), (2, 4), (3, 5), (4, 0), (5, 1)]
    assert_mirrored(split)


def test_a_lone_node_has_a_self_edge_even_without_pieces():
    split = SplitSubwords(str.split)(ToLeviGraph()(text_graph([" "])))
    assert (split.node_text, split.edge_index.tolist(), split.edge_type.tolist()) == ([" "], [[0], [0]], [2])


def test_applying_twice_changes_nothing():
    once = ToLeviGraph()(wanting())
    twice = ToLeviGraph()(once)
    assert twice.node_text == once.node_text and torch.equal(twice.edge_index, once.edge_index)
    with pytest.raises(ValueError, match="another 'word_order'"):
        ToLeviGraph(word_order=True)(once)


def test_the_stock_loader_collates_the_results():
    graphs = [SplitSubwords(list)(ToLeviGraph()(graph)) for graph in (wanting(), text_graph(["hi"]))]
    [batch] = DataLoader(graphs, batch_size=2)
    assert batch.ptr.tolist() == [0, 27, 29]
    assert batch[1].node_text == ["h", "i"] and torch.equal(batch[1].edge_index, graphs[1].edge_index)


def test_reprs_name_their_arguments():
    assert repr(ToLeviGraph(True)) == "ToLeviGraph(word_order=True)"
    assert repr(SplitSubwords(str.split)) == "SplitSubwords(str.split)"


@pytest.mark.parametrize(
    ("transform", "graph", "message"),
    [
        (ToLeviGraph(), Data(edge_index=torch.tensor([[0], [1]])), "'node_text'"),
        (ToLeviGraph(), wanting().update({"edge_text": ["one"]}), "3 strings"),
        (ToLeviGraph(), wanting().update({"x": torch.ones(3)}), "'x' would not fit"),
        (ToLeviGraph(), text_graph(["a"], (0, "r", 1)), "from 0 to 0"),
        (ToLeviGraph(), Batch.from_data_list([wanting()]), "before batching"),
        (SplitSubwords(str.split), wanting(), "ToLeviGraph first"),
        (SplitSubwords(str.upper), ToLeviGraph()(wanting()), "list of strings"),
    ],
)
def test_refuses_bad_graphs(transform, graph, message):
    with pytest.raises(ValueError, match=message):
        transform(graph)
