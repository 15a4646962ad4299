"""Two-layer GCN and GAT for one fixed graph with sparse features.

They compute what PyG's `GCNConv` and `GATConv` do, several times faster on a CPU: every product with the features or
the edges is a sparse one whose pattern was sorted once. So they ignore the `x` and `edge_index` they are called with.
"""

import torch
import torch.nn.functional as F
from torch import nn
from torch_geometric.nn.conv.gcn_conv import gcn_norm
from torch_geometric.utils import add_self_loops, remove_self_loops

from pyg_ext.ops.dropout import dropout

WIDTH, HEADS, DROPOUT = 64, 8, 0.5


class Pattern:
    """Where a matrix of `shape` is not zero. `times(values, dense)` multiplies by it, with a value per `index`."""

    def __init__(self, index, shape):
        self.index, self.shape = index, shape
        self.sides = []
        for side, size in enumerate(shape):
            rows, order = index[side].sort(stable=True)
            self.sides.append((order, index[1 - side, order], torch.searchsorted(rows, torch.arange(size))))

    def times(self, values, dense):
        return _SparseProduct.apply(self, values, dense)

    def multiply(self, values, dense, transposed):
        order, columns, starts = self.sides[transposed]
        weights = values.detach().index_select(0, order)
        return F.embedding_bag(columns, dense.detach().contiguous(), starts, mode="sum", per_sample_weights=weights)


class _SparseProduct(torch.autograd.Function):
    @staticmethod
    def forward(ctx, pattern, values, dense):
        ctx.pattern = pattern
        ctx.save_for_backward(values, dense)
        return pattern.multiply(values, dense, transposed=False)

    @staticmethod
    def backward(ctx, grad):
        (values, dense), (rows, columns) = ctx.saved_tensors, ctx.pattern.index
        grad_values = None
        if ctx.needs_input_grad[1]:
            grad_values = (grad.index_select(0, rows) * dense.index_select(0, columns)).sum(1)
        return None, grad_values, ctx.pattern.multiply(values, grad, transposed=True)


class Encoder(nn.Module):
    """Two layers of dropout, a linear map, aggregation over the edges, a bias and ELU."""

    def __init__(self, data):
        super().__init__()
        self.features = Pattern(data.x.nonzero().T, data.x.shape)
        self.feature_values = data.x[tuple(self.features.index)]
        self.weights = nn.ParameterList(torch.empty(size, WIDTH) for size in (data.num_features, WIDTH))
        self.biases = nn.ParameterList(torch.empty(WIDTH) for _ in range(2))

    def reset_parameters(self):
        for parameter in self.parameters():
            (nn.init.zeros_ if parameter.dim() == 1 else nn.init.xavier_uniform_)(parameter)

    def drop(self, values):
        return dropout(values, DROPOUT, self.training)

    def forward(self, x, edge_index):
        h = self.features.times(self.drop(self.feature_values), self.weights[0])
        h = F.elu(self.aggregate(0, h) + self.biases[0])
        return F.elu(self.aggregate(1, self.drop(h) @ self.weights[1]) + self.biases[1])


class GCN(Encoder):
    def __init__(self, data):
        super().__init__(data)
        edge_index, self.edge_values = gcn_norm(data.edge_index, num_nodes=data.num_nodes)
        self.edges = Pattern(edge_index.flip(0), (data.num_nodes,) * 2)
        self.reset_parameters()

    def aggregate(self, layer, h):
        return self.edges.times(self.edge_values, h)


class GAT(Encoder):
    """The first layer joins `HEADS` heads of `WIDTH / HEADS` channels; the second has one head."""

    def __init__(self, data):
        super().__init__(data)
        edge_index, _ = add_self_loops(remove_self_loops(data.edge_index)[0], num_nodes=data.num_nodes)
        self.source, self.target = edge_index[:, edge_index[1].argsort(stable=True)]
        self.attention = nn.ParameterList(torch.empty(2 * heads, WIDTH // heads) for heads in (HEADS, 1))
        self.edges = []
        for heads in (HEADS, 1):  # each head of each node is a row of its own
            index = torch.stack([self.target, self.source])[:, None] + data.num_nodes * torch.arange(heads)[:, None]
            self.edges.append(Pattern(index.flatten(1), (data.num_nodes * heads,) * 2))
        self.reset_parameters()

    def aggregate(self, layer, h):
        nodes, channels = len(h), self.attention[layer].size(1)
        h = h.view(nodes, -1, channels).transpose(0, 1).contiguous()
        as_source, as_target = (self.attention[layer].view(-1, 2, channels) @ h.mT).unbind(1)  # [heads, nodes]
        source, target = (ends.expand(len(h), -1) for ends in (self.source, self.target))
        score = F.leaky_relu(as_source.gather(1, source) + as_target.gather(1, target), 0.2)
        peak = torch.full_like(as_target, -torch.inf).scatter_reduce_(1, target, score.detach(), "amax")
        share = (score - peak.gather(1, target)).exp()
        share = share / torch.zeros_like(as_target).scatter_add_(1, target, share).gather(1, target)
        out = self.edges[layer].times(self.drop(share).flatten(), h.flatten(0, 1))
        return out.view_as(h).transpose(0, 1).reshape(nodes, WIDTH)
