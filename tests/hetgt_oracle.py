"""HetGT's equations in plain loops, sharing no code with the package. `weights` is a `state_dict`."""

import math

import torch
import torch.nn.functional as F


def linear(weights, name, x):
    return x @ weights[f"{name}.weight"].T + weights[f"{name}.bias"]


def norm(weights, name, x):
    centred = x - x.mean(-1, keepdim=True)
    scaled = centred / (centred.square().mean(-1, keepdim=True) + 1e-6).sqrt()
    return scaled * weights[f"{name}.weight"] + weights[f"{name}.bias"]


def part(weights, prefix):
    return {name.removeprefix(prefix): tensor for name, tensor in weights.items() if name.startswith(prefix)}


def neighbours(edge_index, edge_type, batch, edge_types, full):
    """For each subgraph, each node's sources."""
    nodes, edges = range(len(batch)), list(zip(*edge_index.tolist(), edge_type.tolist(), strict=True))
    subgraphs = [[[j for j in nodes if batch[j] == batch[i]] for i in nodes]] if full else []
    for kinds in [edge_types, *([kind] for kind in edge_types)]:
        subgraphs.append([sorted({i} | {j for j, to, kind in edges if to == i and kind in kinds}) for i in nodes])
    return subgraphs


def layer(weights, h, subgraphs, heads, attention, full):
    u = norm(weights, "attn_norm", h)
    v = linear(weights, "value", u).view(len(h), heads, -1)
    if full or attention == "dot":
        q, k = (linear(weights, name, u).view_as(v) for name in ("query", "key"))
    rows = []
    for i in range(len(h)):
        row = []
        for number, sources in enumerate(subgraphs):
            for head in range(heads):
                js, m = sources[i], number - full
                if attention == "dot" or m < 0:
                    scores = k[js, head] @ q[i, head] / math.sqrt(v.size(2))
                else:
                    scores = v[i, head] @ weights["att_target"][m] + v[js, head] @ weights["att_source"][m]
                    scores = F.leaky_relu(scores + weights["att_bias"][m], 0.01)
                row.append(scores.softmax(0) @ v[js, head])
        rows.append(torch.cat(row))
    return feed_forward(weights, h + linear(weights, "merge", torch.stack(rows)))


def feed_forward(weights, x):
    return x + linear(weights, "ffn_out", linear(weights, "ffn_in", norm(weights, "ffn_norm", x)).relu())


def encoder(weights, config, x, edge_index, edge_type, batch):
    subgraphs, states = neighbours(edge_index, edge_type, batch, config["edge_types"], config["full"]), [x]
    for depth in range(config["num_layers"]):
        own = part(weights, f"layers.{depth}.")
        h = linear(own, "dense_in", torch.cat(states, 1)) if config["aggregation"] == "dense" else states[-1]
        states.append(layer(own, h, subgraphs, config["heads"], config["attention"], config["full"]))
    if config["aggregation"] == "residual":
        return norm(weights, "final_norm", states[-1])
    return linear(weights, "final_proj", norm(weights, "final_norm", torch.cat(states, 1)))


def embed(matrix, tokens):
    width = matrix.size(1)
    waves = [
        [(math.cos if column % 2 else math.sin)(p / 10000 ** (column // 2 * 2 / width)) for column in range(width)]
        for p in range(len(tokens))
    ]
    return matrix[tokens] * math.sqrt(width) + matrix.new_tensor(waves)


def attend(query, keys, values, heads, bias=None):
    """One query over its keys. `bias` is `[heads, keys]`."""
    outputs = []
    for head, (q, k, v) in enumerate(zip(*(x.chunk(heads, -1) for x in (query, keys, values)), strict=True)):
        outputs.append((k @ q / math.sqrt(len(q)) + (0 if bias is None else bias[head])).softmax(0) @ v)
    return torch.cat(outputs)


def copying(labels, written):
    """For each written token, its share in each node `[n]`, and the hints `[3, n]`."""

    def matches(t, j, length):
        return min(t, j) + 1 >= length and written[t + 1 - length : t + 1] == labels[j + 1 - length : j + 1]

    nodes, shares, hints = range(len(labels)), [], []
    for t in range(len(written)):
        odds = torch.tensor([10 if matches(t, j, 2) else matches(t, j, 1) for j in nodes], dtype=torch.float64)
        shares.append(odds / odds.sum() if odds.any() else odds)
        follows = [odds.new_tensor([matches(t, j - 1, length) for j in nodes]) for length in (1, 2)]
        hints.append(2 * torch.stack([*follows, sum(shares).clamp(max=2)]))
    return torch.stack(shares), hints


def sentence_log_probs(model, labels, edge_index, edge_type, target):
    """`[len(target), vocab]` for one graph, in float64."""
    weights, config = model.state_dict(keep_vars=True), model.config
    matrix, heads, written = weights["embedding.weight"], config["heads"], [config["start_id"], *target[:-1]]
    graph = embed(matrix, labels), edge_index, edge_type, [0] * len(labels)
    nodes, steps = encoder(part(weights, "encoder."), config, *graph), range(len(written))
    shares, hints = copying(labels, written)
    x = embed(matrix, written) + (shares @ nodes if config["copy"] else 0)
    for depth in range(config["num_layers"]):
        own = part(weights, f"decoder.{depth}.")
        q, k, v = linear(own, "self_qkv", norm(own, "self_norm", x)).chunk(3, 1)
        x = x + linear(own, "self_out", torch.stack([attend(q[t], k[: t + 1], v[: t + 1], heads) for t in steps]))
        q, (k, v) = linear(own, "cross_query", norm(own, "cross_norm", x)), linear(own, "cross_kv", nodes).chunk(2, 1)
        read = [attend(q[t], k, v, heads, own["cross_hints"] @ hints[t] if config["copy"] else None) for t in steps]
        x = feed_forward(own, x + linear(own, "cross_out", torch.stack(read)))
    rows = []
    for t, state in enumerate(norm(weights, "decoder_norm", x)):
        probs = (matrix @ state + weights["output_bias"]).softmax(0)
        if config["copy"]:
            gates = linear(weights, "pointer.gates", state)
            scores = nodes @ linear(weights, "pointer.query", state) / math.sqrt(len(state)) + gates[:3] @ hints[t]
            choices = torch.cat([scores, gates[3:]]).softmax(0)
            probs = choices[-1] * probs
            for choice, label in zip(choices[:-1], labels, strict=True):
                probs = probs + choice * F.one_hot(torch.tensor(label), len(probs))
        rows.append(probs.log())
    return torch.stack(rows)


def beam_search(next_log_probs, end_id, beam_size, max_length, length_penalty):
    """One input's search, with lists. `next_log_probs(prefix)` gives `{token: log-probability}`."""
    live, ended = [(0.0, [])], []
    for length in range(1, max_length + 1):
        grown = [(total + own, [*ids, token]) for total, ids in live for token, own in next_log_probs(ids).items()]
        beam = sorted(grown, reverse=True)[:beam_size]
        ended += [(total / length**length_penalty, ids[:-1]) for total, ids in beam if ids[-1] == end_id]
        live = [(total, ids) for total, ids in beam if ids[-1] != end_id]
        if ended and (not live or max(ended)[0] >= live[0][0] / length**length_penalty):
            break
    return max(ended or live)[1]
