"""Small graphs for tests."""

import torch
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data


def graph(num_nodes, edges, undirected=False, **attributes):
    edges = [pair for u, v in edges for pair in ([(u, v), (v, u)] if undirected else [(u, v)])]
    return Data(edge_index=torch.tensor(edges, dtype=torch.long).view(-1, 2).T, num_nodes=num_nodes, **attributes)


def chain(num_nodes):
    return graph(num_nodes, [(node, node + 1) for node in range(num_nodes - 1)], undirected=True)


def with_features(data, dtype=torch.float32):
    """Adds 4 float node features and 3 float edge features."""
    data.x, data.edge_attr = torch.randn(data.num_nodes, 4, dtype=dtype), torch.randn(data.num_edges, 3, dtype=dtype)
    return data


def random_graph(num_nodes, dtype=torch.float32):
    """Directed, and likely to have loops, parallel edges, ties and unreachable pairs."""
    return with_features(Data(edge_index=torch.randint(num_nodes, (2, 2 * num_nodes)), num_nodes=num_nodes), dtype)


def random_batch(*sizes, dtype=torch.float32):
    return Batch.from_data_list([random_graph(size, dtype) for size in sizes])


def run(model, data, **extra):
    return model(data.x, data.edge_index, data.edge_attr, data.batch, **extra)


def randomise(module):
    """Replaces the starting weights, many of them zeros or ones, so that no mistake hides behind them."""
    for parameter in module.parameters():
        torch.nn.init.normal_(parameter, std=0.4)
    return module


def assert_same_with_gradients(actual, expected, inputs, atol=1e-9):
    torch.testing.assert_close(actual, expected, atol=atol, rtol=atol)
    direction = torch.randn_like(expected)
    gradients = [
        torch.autograd.grad(output, inputs, direction, retain_graph=True, materialize_grads=True)
        if output.requires_grad
        else [torch.zeros_like(tensor) for tensor in inputs]
        for output in (actual, expected)
    ]
    torch.testing.assert_close(*map(tuple, gradients), atol=atol, rtol=atol)


@st.composite
def multigraphs(draw, max_nodes=9):
    num_nodes = draw(st.integers(1, max_nodes))
    node = st.integers(0, num_nodes - 1)
    return graph(num_nodes, draw(st.lists(st.tuples(node, node), max_size=2 * num_nodes)), draw(st.booleans()))
