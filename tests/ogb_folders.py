"""Small data sets in the layouts of the real ones."""

import pickle

import numpy as np
import pandas
import torch
from torch_geometric.utils import to_dense_adj

from pyg_ext.io import from_smiles
from tests.molecule_files import ACTIVE, SMILES, VALUES

SPLIT = {"train": np.arange(40), "valid": np.arange(40, 50), "test": np.arange(50, 60)}


def _write(path, rows, header=False):
    path.parent.mkdir(parents=True, exist_ok=True)
    pandas.DataFrame(rows).to_csv(path, header=header, index=False)


def write_ogbg(root, name, tasks):
    folder, graphs = root / name.replace("-", "_"), [from_smiles(smiles) for smiles in SMILES]
    labels = np.tile(np.array(ACTIVE, float)[:, None], tasks)
    labels[::3, 1:] = np.nan
    tables = {
        "edge": torch.cat([graph.edge_index.T[::2] for graph in graphs]).numpy(),
        "edge-feat": torch.cat([graph.edge_attr[::2] for graph in graphs]).numpy(),
        "node-feat": torch.cat([graph.x for graph in graphs]).numpy(),
        "num-edge-list": [graph.num_edges // 2 for graph in graphs],
        "num-node-list": [graph.num_nodes for graph in graphs],
        "graph-label": labels,
    }
    for table, rows in tables.items():
        _write(folder / "raw" / f"{table}.csv.gz", rows)
    for part, positions in SPLIT.items():
        _write(folder / "split" / "scaffold" / f"{part}.csv.gz", positions)
    (folder / "RELEASE_v1.txt").write_text("made up")
    return folder


def write_pcqm4mv2(root):
    folder = root / "pcqm4m-v2"
    _write(folder / "raw" / "data.csv.gz", {"smiles": SMILES, "homolumogap": VALUES[:50] + [np.nan] * 10}, header=True)
    tests = {"test-dev": np.array([57, 50, 53]), "test-challenge": np.array([51, 52])}
    torch.save({"train": SPLIT["train"], "valid": SPLIT["valid"], **tests}, folder / "split_dict.pt")
    (folder / "RELEASE_v1.txt").write_text("made up")


def write_zinc(root):
    raw = root / "ZINC" / "raw"
    raw.mkdir(parents=True)
    molecules = [
        {
            "atom_type": graph.x[:, 0],
            "bond_type": to_dense_adj(graph.edge_index)[0],
            "logP_SA_cycle_normalized": torch.tensor([value]),
        }
        for graph, value in zip(map(from_smiles, SMILES), VALUES, strict=True)
    ]
    for name, positions in zip(("train", "val", "test"), SPLIT.values(), strict=True):
        (raw / f"{name}.pickle").write_bytes(pickle.dumps(molecules))
        (raw / f"{name}.index").write_text(",".join(map(str, positions)) + "\n")
