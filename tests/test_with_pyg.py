"""The package inside PyG's own containers, data sets, loaders and explainers."""

import copy
import pickle
import warnings

import pytest
import torch
from torch.testing import assert_close
from torch_geometric.data import Data, InMemoryDataset
from torch_geometric.explain import Explainer, GNNExplainer
from torch_geometric.loader import DataLoader
from torch_geometric.nn import GCNConv, Sequential, global_mean_pool
from torch_geometric.transforms import Compose
from torch_geometric.utils import k_hop_subgraph, to_undirected

from pyg_ext import transforms
from pyg_ext.nn import Graphormer, GraphormerConv, GraphormerLayer, HetGT, HetGTConv
from pyg_ext.transforms import AddClusters, AddDegree, AddEdgeSequences, AddShortestPaths, SplitSubwords, ToLeviGraph
from tests.graphs import random_batch, random_graph, run


def every_transform(max_hops=3):
    structure = [AddDegree(), AddShortestPaths(), AddEdgeSequences(max_hops), AddClusters(2)]
    return Compose([ToLeviGraph(), SplitSubwords(str.split), *structure])


def text_graphs():
    edge_index = torch.tensor([[0, 1], [1, 2]])
    return [
        Data(edge_index=edge_index, node_text=["a " * n, "b", "c"], edge_text=["r s", "t"], num_nodes=3)
        for n in (1, 2, 4)
    ]


def assert_same_graphs(actual, expected):
    for one, other in zip(actual, expected, strict=True):
        assert one.node_text == other.node_text
        for name in ("edge_index", "edge_type", "in_degree", "spd", "hops", "cluster"):
            assert torch.equal(one[name], other[name]), name


class Stored(InMemoryDataset):
    processed_file_names = "graphs.pt"

    def __init__(self, root, pre_transform):
        self.was_processed = False
        super().__init__(root, pre_transform=pre_transform, log=False)
        self.load(self.processed_paths[0])

    def process(self):
        self.was_processed = True
        self.save([self.pre_transform(data) for data in text_graphs()], self.processed_paths[0])


def test_every_transform_copies_and_pickles():
    transform = every_transform()
    assert {type(step).__name__ for step in transform.transforms} == set(transforms.__all__)
    for other in (copy.deepcopy(transform), pickle.loads(pickle.dumps(transform))):
        assert_same_graphs(map(other, text_graphs()), map(transform, text_graphs()))


def test_pre_transform_is_cached_and_a_change_is_noticed(tmp_path):
    assert Stored(tmp_path, every_transform()).was_processed
    with warnings.catch_warnings(action="error", category=UserWarning):
        reopened = Stored(tmp_path, every_transform())
    assert not reopened.was_processed
    assert_same_graphs(reopened, map(every_transform(), text_graphs()))
    with pytest.warns(UserWarning, match="pre_transform"):
        Stored(tmp_path, every_transform(max_hops=4))


@pytest.mark.parametrize("start", ["fork", "spawn"])
def test_workers_start_after_a_threaded_kernel(two_threads, start):
    run(Graphormer(4, 8, 1, edge_dim=3), random_batch(100, 100)).sum().backward()
    dataset = InMemoryDataset(transform=every_transform())
    dataset.data, dataset.slices = InMemoryDataset.collate(text_graphs())
    loader = DataLoader(dataset, batch_size=2, num_workers=1, multiprocessing_context=start, timeout=200)
    assert_same_graphs([data for batch in loader for data in batch.to_data_list()], dataset)


def test_sequential(device):
    layers = [
        GCNConv(4, 8),
        GraphormerConv(8, 2, edge_dim=3),
        GraphormerLayer(8, 2),
        HetGTConv(8, 2),
        Graphormer(8, 8, 1),
    ]
    inputs = [
        "x, edges",
        "x, edges, edge_attr, batch",
        "x, bias, batch",
        "x, edges, kinds, batch",
        "x, edges, edge_attr, batch",
    ]
    steps = [(layer, f"{names} -> x") for layer, names in zip(layers, inputs, strict=True)]
    model = Sequential("x, edges, edge_attr, kinds, bias, batch", [*steps, (global_mean_pool, "x, batch -> x")]).to(
        device
    )

    def call(data):
        return model(data.x, data.edge_index, data.edge_attr, (data.edge_attr[:, 0] > 0).long(), None, data.batch)

    batch = random_batch(4, 7).to(device)
    assert_close(call(batch), torch.cat([call(data) for data in batch.to_data_list()]), atol=1e-5, rtol=1e-5)


@pytest.mark.parametrize("method", ["graphormer", "hetgt"])
def test_explainer_masks_the_nodes_of_the_right_graph(method):
    batch = random_batch(5, 6)
    model, extra = Graphormer(4, 8, 1, edge_dim=3), {"edge_attr": batch.edge_attr}
    if method == "hetgt":
        model, extra = HetGT(4, 1, 2), {"edge_type": torch.randint(2, (batch.num_edges,))}
    config = {"mode": "multiclass_classification", "task_level": "node", "return_type": "raw"}
    explainer = Explainer(model, GNNExplainer(epochs=3), "model", config, node_mask_type="object")
    mask = explainer(batch.x, batch.edge_index, index=2, batch=batch.batch, **extra).node_mask
    assert mask[:5].all() and not mask[5:].any()


def test_samples_of_a_large_graph_keep_its_degrees():
    whole = random_graph(30_000)
    whole = AddDegree()(Data(whole.x, to_undirected(whole.edge_index)))
    model = Graphormer(4, 16, 1, 2, heads=2)
    with pytest.raises(ValueError, match="k_hop_subgraph"):
        model(whole.x, whole.edge_index)
    y, optimizer = (whole.in_degree > 4).long(), torch.optim.Adam(model.parameters(), lr=0.02)
    for seeds in torch.randperm(30_000)[:640].split(16):
        nodes, edges, _, _ = k_hop_subgraph(seeds, 1, whole.edge_index, relabel_nodes=True, num_nodes=30_000)
        # Most sampled nodes are on the rim, where the sample's own edges say nothing of the label.
        logits = model(whole.x[nodes], edges, in_degree=whole.in_degree[nodes], out_degree=whole.out_degree[nodes])
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(logits, y[nodes]).backward()
        optimizer.step()
    assert (logits.argmax(1) == y[nodes]).float().mean() > 0.9
