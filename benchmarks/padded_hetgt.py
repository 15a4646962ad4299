"""HetGT the way the authors' code runs it: graphs padded to the largest, and an n×n mask for each subgraph.

It reads the weights of a `HetGT` with jump aggregation, and is both the speed baseline and a dense oracle.
"""

import torch
import torch.nn.functional as F
from torch_geometric.utils import to_dense_batch


def padded_encoder(model, x, edge_index, edge_type, batch):
    x, is_node = to_dense_batch(x, batch)
    graphs, size = is_node.shape
    local = is_node.nonzero()[:, 1]
    loops = torch.eye(size, dtype=torch.bool).expand(graphs, -1, -1)
    typed = []
    for kind in model.edge_types:
        sources, targets = edge_index[:, edge_type == kind]
        typed.append(loops.index_put((batch[targets], local[targets], local[sources]), torch.tensor(True)))
    masks = [is_node[:, None].expand_as(loops), torch.stack(typed).any(0), *typed]
    states = [x]
    for layer in model.layers:
        states.append(_layer(layer, states[-1], [~mask[:, None] for mask in masks]))
    return model.final_proj(model.final_norm(torch.cat(states, 2)))[is_node]


def _layer(layer, x, hidden):
    normed = layer.attn_norm(x)
    q, k, v = (
        linear(normed).unflatten(2, (layer.heads, -1)).transpose(1, 2).contiguous()
        for linear in (layer.query, layer.key, layer.value)
    )
    dot, attended = (q * q.size(3) ** -0.5) @ k.mT, []
    for row, mask in enumerate(hidden, -1):
        scores = dot
        if layer.attention == "additive" and row >= 0:
            as_target, as_source = v @ layer.att_target[row] + layer.att_bias[row], v @ layer.att_source[row]
            scores = F.leaky_relu(as_target[..., None] + as_source[..., None, :], 0.01)
        attended.append((scores.masked_fill(mask, -torch.inf).softmax(3) @ v).transpose(1, 2).flatten(2))
    x = x + layer.merge(torch.cat(attended, 2))
    return x + layer.ffn_out(layer.ffn_in(layer.ffn_norm(x)).relu())
