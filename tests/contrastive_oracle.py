"""The losses' equations in plain loops, sharing no code or shortcut with the package."""

import torch


def labelled_unit_rows(h, y):
    kept = [i for i in range(len(y)) if y[i] >= 0]
    return [h[i] / h[i].square().sum().sqrt() for i in kept], [int(y[i]) for i in kept]


def mean_over_anchors(labels, term):
    means = []
    for i, label in enumerate(labels):
        positives = [p for p in range(len(labels)) if p != i and labels[p] == label]
        if positives:
            means.append(sum(term(i, p) for p in positives) / len(positives))
    return sum(means) / len(means) if means else 0


def supcon(h, y, tau):
    h, y = labelled_unit_rows(h, y)

    def log_likelihood(i, p):
        total = sum(torch.exp(h[i] @ h[j] / tau) for j in range(len(h)) if j != i)
        return torch.log(torch.exp(h[i] @ h[p] / tau) / total)

    return -mean_over_anchors(y, log_likelihood)


def clusterscl(h, y, prototypes, tau, kappa, eta):
    h, y = labelled_unit_rows(h, y)
    rows, clusters = range(len(h)), range(len(prototypes))
    prior, likelihood = {}, {}
    for i in rows:
        for m, w in enumerate(prototypes):
            prior[i, m] = torch.exp(h[i] @ w / kappa) / sum(torch.exp(h[i] @ other / kappa) for other in prototypes)
            scores = {}
            for j in rows:
                if j != i:
                    alpha = torch.exp(h[i] @ h[j]) / (torch.exp(h[i] @ h[j]) + torch.exp(h[i] @ w))
                    interpolated = alpha * h[j] + (1 - alpha) * w
                    scores[j] = torch.exp(h[i] @ interpolated / tau)
            total = sum(scores.values())
            likelihood[i, m] = {j: score / total for j, score in scores.items()}

    def elbo(i, p):
        evidence = sum(prior[i, m] * likelihood[i, m][p] for m in clusters)
        q = [prior[i, m] * likelihood[i, m][p] / evidence for m in clusters]
        return sum(q[m] * (likelihood[i, m][p].log() + prior[i, m].log() - q[m].log()) for m in clusters)

    negative_entropy = sum(share * share.log() for share in prior.values()) / len(h)
    return -mean_over_anchors(y, elbo) + eta * negative_entropy
