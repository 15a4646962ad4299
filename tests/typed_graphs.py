"""Small graphs with typed edges, and a toy graph-to-text corpus."""

import json
import random

import torch
from torch_geometric.data import Batch, Data


def typed_graph(num_nodes, edge_types=(0, 1), **attributes):
    """Likely to have loops, repeated edges, and nodes without neighbours of some type."""
    edge_type = torch.tensor(edge_types)[torch.randint(len(edge_types), (2 * num_nodes,))]
    edge_index = torch.randint(num_nodes, (2, 2 * num_nodes))
    return Data(edge_index=edge_index, edge_type=edge_type, num_nodes=num_nodes, **attributes)


def state_batch(*sizes, edge_types=(0, 1), dtype=torch.float32):
    """Nodes have 8 floats."""
    return Batch.from_data_list([typed_graph(size, edge_types, x=torch.randn(size, 8, dtype=dtype)) for size in sizes])


def token_batch(*sizes, vocab_size=9):
    return Batch.from_data_list([typed_graph(size, x=torch.randint(3, vocab_size, (size,))) for size in sizes])


def inputs(data):
    return data.x, data.edge_index, data.edge_type, data.batch


_SENTENCES = {"birthPlace": "{} was born in {}.", "employer": "{} works for {}.", "teacher": "{1} taught {0}."}


def toy_records(count, seed=0):
    """One triple each, between invented names."""
    rng = random.Random(seed)

    def name():
        return "".join(rng.choices("abcdeiklmnorstu", k=rng.randint(2, 6))).title()

    triples = [[name(), rng.choice(list(_SENTENCES)), name()] for _ in range(count)]
    return [{"triples": [triple], "text": _SENTENCES[triple[1]].format(*triple[::2])} for triple in triples]


def write_json_lines(path, records):
    path.write_text("".join(json.dumps(record, ensure_ascii=False) + "\n" for record in records), encoding="utf-8")
    return path
