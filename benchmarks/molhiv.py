"""The batches and models of the Graphormer speed benchmarks. No model uses dropout."""

from functools import cache

import torch
from torch import nn
from torch_geometric.data import Batch
from torch_geometric.nn import GINEConv, global_mean_pool

from pyg_ext.io.ogb import load_ogbg
from pyg_ext.io.smiles import ATOM_CATEGORIES, BOND_CATEGORIES
from pyg_ext.nn import Graphormer
from pyg_ext.nn.features import feature_embedding
from tests.shared_data import REPOSITORY, shared_path

BATCH_SIZE = 128
LAYERS, WIDTH, HEADS = 12, 80, 8


@cache
def molhiv():
    return load_ogbg("ogbg-molhiv", shared_path("data", "molecules"), cache=REPOSITORY / ".benchmarks" / "ogb")[0]


def batch_of(positions):
    return Batch.from_data_list([molhiv()[int(position)] for position in positions])


def largest_graph(batch):
    return int(batch.ptr.diff().max())


@cache
def random_batches(count=8):
    order = torch.randperm(len(molhiv()), generator=torch.Generator().manual_seed(0))
    return [batch_of(positions) for positions in order.split(BATCH_SIZE)[:count]]


def typical_batch():
    return min(random_batches(32), key=lambda batch: abs(largest_graph(batch) - 80))


def sorted_batches(count=8):
    """Evenly spaced batches of the whole set in order of size: almost no padding."""
    batches = molhiv().slices["x"].diff().argsort(stable=True).split(BATCH_SIZE)
    return [batch_of(batches[len(batches) * (2 * index + 1) // (2 * count)]) for index in range(count)]


def slim():
    torch.manual_seed(0)
    return Graphormer(ATOM_CATEGORIES, WIDTH, LAYERS, 1, heads=HEADS, edge_dim=BOND_CATEGORIES, readout="token")


def step(model, *batches):
    """Forward and backward. Nothing is precomputed, so a Graphormer searches its paths here."""
    for batch in batches:
        model.zero_grad()
        model(batch.x, batch.edge_index, batch.edge_attr, batch.batch).sum().backward()


class GINE(nn.Module):
    """OGB's baseline sizes: 5 layers, 300 wide."""

    def __init__(self, layers=5, width=300):
        super().__init__()
        self.atoms = feature_embedding("x", ATOM_CATEGORIES, width)
        self.bonds = nn.ModuleList(feature_embedding("edge_attr", BOND_CATEGORIES, width) for _ in range(layers))
        self.convs = nn.ModuleList(
            GINEConv(
                nn.Sequential(
                    nn.Linear(width, 2 * width), nn.BatchNorm1d(2 * width), nn.ReLU(), nn.Linear(2 * width, width)
                )
            )
            for _ in range(layers)
        )
        self.norms = nn.ModuleList(nn.BatchNorm1d(width) for _ in range(layers))
        self.head = nn.Linear(width, 1)

    def forward(self, x, edge_index, edge_attr, batch):
        x = self.atoms(x)
        for bonds, conv, norm in zip(self.bonds, self.convs, self.norms, strict=True):
            x = norm(conv(x, edge_index, bonds(edge_attr))).relu()
        return self.head(global_mean_pool(x, batch))


def peer():
    """transformers' Graphormer, at the slim size."""
    from transformers import GraphormerConfig, GraphormerForGraphClassification

    sizes = {
        "embedding_dim": WIDTH,
        "ffn_embedding_dim": WIDTH,
        "num_hidden_layers": LAYERS,
        "num_attention_heads": HEADS,
    }
    config = GraphormerConfig(**sizes, dropout=0.0, attention_dropout=0.0, activation_dropout=0.0)
    return GraphormerForGraphClassification(config).train()


def peer_inputs(batch):
    """The peer's own preprocessing and padding, which is never timed."""
    from transformers.models.deprecated.graphormer.collating_graphormer import GraphormerDataCollator, preprocess_item

    items = []
    for graph in batch.to_data_list():
        item = {"node_feat": graph.x, "edge_index": graph.edge_index, "edge_attr": graph.edge_attr}
        item = preprocess_item(
            {**{key: value.numpy() for key, value in item.items()}, "num_nodes": graph.num_nodes, "y": [0]}
        )
        # The model reads five hops. Cutting the rest here spares the peer gigabytes on disconnected molecules.
        item["input_edges"] = item["input_edges"][:, :, :5].copy()
        items.append(item)
    inputs = GraphormerDataCollator(spatial_pos_max=1024)(items)
    del inputs["labels"]
    return inputs


def peer_step(model, inputs):
    model.zero_grad()
    model(**inputs).logits.sum().backward()
