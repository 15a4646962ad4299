"""Graphormer's equations in plain loops, for one graph. It shares only the parameters with the package."""

import math

import networkx as nx
import torch


def shortest_paths(num_nodes, edge_index):
    """`{(i, j): paths}`, each path a list of edge columns; parallel edges make distinct paths."""
    edges = edge_index.T.tolist()
    distances = dict(
        nx.shortest_path_length(nx.DiGraph({u: [v for s, v in edges if s == u] for u in range(num_nodes)}))
    )

    def between(i, j):
        if i == j:
            return [[]]
        closer = [(e, v) for e, (u, v) in enumerate(edges) if u == i and distances[v].get(j) == distances[i][j] - 1]
        return [[edge, *rest] for edge, v in closer for rest in between(v, j)]

    return {(i, j): between(i, j) if j in distances[i] else [] for i in range(num_nodes) for j in range(num_nodes)}


def official_path(paths, edge_index):
    """The least Σ 2^v over interior nodes, then the last of parallel edges."""
    return min(paths, key=lambda path: (sum(2 ** int(edge_index[1, edge]) for edge in path[:-1]), -sum(path)))


def centrality(encoding, x, edge_index):
    sources, targets = edge_index.tolist()
    return torch.stack(
        [
            x[i]
            + encoding.in_weight[min(targets.count(i), encoding.max_degree)]
            + encoding.out_weight[min(sources.count(i), encoding.max_degree)]
            for i in range(len(x))
        ]
    )


def spatial(encoding, num_nodes, edge_index):
    paths = shortest_paths(num_nodes, edge_index).values()
    return torch.stack([encoding.weight[min(len(tied[0]), encoding.max_dist) + 1 if tied else 0] for tied in paths])


def edge_path(encoding, num_nodes, edge_index, edge_attr):
    rows = []
    for tied in shortest_paths(num_nodes, edge_index).values():
        if tied and encoding.paths == "one":
            tied = [official_path(tied, edge_index)]
        row = torch.zeros_like(encoding.weight[0, 0])
        for path in tied:
            kept = path[: encoding.max_hops]
            for position, edge in enumerate(kept):
                row = row + edge_attr[edge] @ encoding.weight[position] / len(kept) / len(tied)
        rows.append(row)
    return torch.stack(rows)


def attention(q, k, v, bias):
    """`q`, `k` and `v` are `[n, heads, c]`, and `bias` is `[n², heads]`."""
    n, heads, c = q.shape
    rows = []
    for i in range(n):
        for head in range(heads):
            scores = [torch.exp(q[i, head] @ k[j, head] / math.sqrt(c) + bias[i * n + j, head]) for j in range(n)]
            rows.append(sum(score * v[j, head] for j, score in enumerate(scores)) / sum(scores))
    return torch.stack(rows).view(n, heads, c)


def layer(block, x, bias):
    def attend(h):
        q, k, v = (
            torch.stack([third[:, head :: block.heads] for head in range(block.heads)], dim=1)
            for third in block.qkv(h).chunk(3, dim=1)
        )
        return block.out(attention(q, k, v, bias).transpose(1, 2).flatten(1))

    def feed_forward(h):
        hidden = block.ffn_in(h)
        return block.ffn_out(hidden * (1 + torch.erf(hidden / math.sqrt(2))) / 2)

    if block.norm_first:
        x = x + attend(block.attn_norm(x))
        return x + feed_forward(block.ffn_norm(x))
    x = block.attn_norm(x + attend(x))
    return block.ffn_norm(x + feed_forward(x))


def encode(encodings, x, data):
    bias = spatial(encodings.spatial, len(x), data.edge_index)
    bias = bias + edge_path(encodings.edge_path, len(x), data.edge_index, data.edge_attr)
    return centrality(encodings.centrality, x, data.edge_index), bias


def model(graphormer, data):
    x, bias = encode(graphormer.encodings, graphormer.embedding.linear(data.x), data)
    n = len(x)
    if graphormer.readout == "token":
        x = torch.cat([graphormer.token.state[None], x])
        link = graphormer.token.link_bias
        bias = torch.stack([link if -1 in (i, j) else bias[i * n + j] for i in range(-1, n) for j in range(-1, n)])
    for block in graphormer.layers:
        x = layer(block, x, bias)
    x = graphormer.final(x)
    pooled = {None: x, "token": x[:1], "mean": x.mean(0)[None], "sum": x.sum(0)[None], "max": x.amax(0)[None]}
    return graphormer.head(pooled[graphormer.readout])
