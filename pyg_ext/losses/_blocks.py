"""The contrastive term and its gradient, a block of anchors at a time, so that memory is linear in the batch.

With `s = h hᵀ` and `t = h prototypesᵀ`, anchor i in cluster m scores row j as `u_imj = SiLU(s_ij - t_im) / τ`, and a
positive pair's ELBO is `logsumexp_m(log_prior_im + log_softmax_j(u_imj))`. SupCon has one cluster and `u = s / τ`.
"""

from typing import Any

import torch
from torch import Tensor
from torch.autograd.forward_ad import unpack_dual

# Scores per block: few enough to stay in a CPU's cache, or many enough to fill an accelerator.
CPU_BLOCK_SCORES = 2**19
ACCELERATOR_BLOCK_SCORES = 2**24
MIN_BLOCK_ROWS = 16  # thinner matrix products are slow


def contrast(h: Tensor, y: Tensor, temperature: float, clusters: tuple[Tensor, Tensor] | None = None) -> Tensor:
    """The mean, over anchors that have a positive, of their positives' mean negative ELBO.

    Args:
        h: Unit rows, `[B, d]`.
        y: Labels, `[B]`; rows with a negative one take no part.
        clusters: `t` and `log_prior`, `[B, M]` each, or `None` for SupCon.
    """
    t, log_prior = clusters or (h.new_empty(len(h), 0), h.new_empty(len(h), 0))
    if any(unpack_dual(tensor).tangent is not None for tensor in (h, t)):  # the operator would pass them off as zero
        raise RuntimeError("SupConLoss and ClusterSCLLoss have no forward-mode derivative")
    needs_grad = torch.is_grad_enabled() and (h.requires_grad or t.requires_grad)
    return _contrast(h, t, log_prior, y, temperature, needs_grad)[0]


# As one operator, the loop is hidden from torch.compile, which would otherwise unroll it anew for each batch.
@torch.library.custom_op("pyg_ext::contrast", mutates_args=())
def _contrast(
    h: Tensor, t: Tensor, log_prior: Tensor, y: Tensor, temperature: float, needs_grad: bool
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Returns the loss, and its gradients in `h`, `t` and `log_prior` if `needs_grad`."""
    loss, grads = h.new_zeros(()), [tensor.new_zeros(tensor.shape) for tensor in (h, t, log_prior)]
    # Sorted by label, a block's positives all lie in one narrow range of columns.
    y, rows = y.long().sort(stable=True)
    y, rows = y[y >= 0], rows[y >= 0]
    class_start, class_stop = torch.searchsorted(y, y), torch.searchsorted(y, y, right=True)
    positives = (class_stop - class_start - 1).to(h.dtype)
    anchors = int(positives.count_nonzero())
    if not anchors:
        return loss, grads[0], grads[1], grads[2]
    weight = torch.where(positives > 0, 1 / (positives * anchors), 0)
    h, t, log_prior = h[rows], t[rows], log_prior[rows]
    grad_h, grad_t, grad_prior = (torch.zeros_like(tensor) for tensor in (h, t, log_prior))

    budget = CPU_BLOCK_SCORES if h.is_cpu else ACCELERATOR_BLOCK_SCORES
    size = min(len(h), max(MIN_BLOCK_ROWS, budget // (len(h) * max(t.size(1), 1))))
    scratch = h.new_empty(2, size, max(t.size(1), 1), len(h))
    starts, stops = class_start.tolist(), class_stop.tolist()
    for first in range(0, len(h), size):
        block = slice(first, min(first + size, len(h)))
        columns = slice(starts[first], stops[block.stop - 1])
        pair_weight = (y[block, None] == y[columns]) * weight[block, None]
        pair_weight.diagonal(first - columns.start).zero_()
        s = h[block] @ h.T
        if t.size(1):
            gap, score = scratch[:, : len(s)]
            torch.sub(s[:, None], t[block, :, None], out=gap)
            torch.ops.aten.silu.out(gap, out=score)
            loss += _block_loss(score, log_prior[block], pair_weight, first, columns, temperature, grad_prior[block])
            if not needs_grad:
                continue
            torch.ops.aten.silu_backward.grad_input(score, gap, grad_input=score)
            grad_t[block] = -score.sum(2)
            torch.sum(score, 1, out=s)
        else:
            loss += _block_loss(s[:, None], None, pair_weight, first, columns, temperature, None)
        if needs_grad:  # s now holds its own gradient
            grad_h[block].addmm_(s, h)
            grad_h.addmm_(s.T, h[block])
    for grad, sorted_grad in zip(grads, (grad_h, grad_t, grad_prior), strict=True):
        grad[rows] = sorted_grad
    return loss, grads[0], grads[1], grads[2]


def _block_loss(
    score: Tensor,
    log_prior: Tensor | None,
    pair_weight: Tensor,
    first: int,
    columns: slice,
    temperature: float,
    grad_prior: Tensor | None,
) -> Tensor:
    """The loss of the anchors from row `first` on. Overwrites `score`, `[b, M, B]`, and `grad_prior`, `[b, M]`, with
    their gradients. `pair_weight`, `[b, columns]`, is each positive pair's share of the loss, and 0 for other pairs."""
    joint = score[:, :, columns] / temperature
    # The anchor is masked before the shift is taken: at low temperatures it would make all other terms underflow.
    score.diagonal(first, 0, 2).fill_(-torch.inf)
    shift = score.amax(2, keepdim=True) / temperature
    total = torch.add(-shift, score, alpha=1 / temperature, out=score).exp_().sum(2, keepdim=True)
    log_total = total.log() + shift
    if log_prior is None:
        elbo, posterior = (joint - log_total)[:, 0], pair_weight[:, None]
    else:
        joint += log_prior[:, :, None] - log_total
        peak = joint.amax(1, keepdim=True)
        evidence = joint.sub_(peak).exp_().sum(1, keepdim=True)
        elbo, posterior = (evidence.log() + peak)[:, 0], joint.mul_(pair_weight[:, None] / evidence)
    mass = posterior.sum(2, keepdim=True)
    if grad_prior is not None:
        grad_prior.sub_(mass[:, :, 0])
    score.mul_(mass / (total * temperature))[:, :, columns].sub_(posterior, alpha=1 / temperature)
    return -(elbo * pair_weight).sum()


@_contrast.register_fake
def _(h: Tensor, t: Tensor, log_prior: Tensor, *_: Any) -> tuple[Tensor, ...]:
    return h.new_empty(()), *(tensor.new_empty(tensor.shape) for tensor in (h, t, log_prior))


def _save_gradients(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    ctx.set_materialize_grads(False)
    ctx.save_for_backward(*output[1:])


def _scale_gradients(ctx: Any, grad_loss: Tensor, *grad_gradients: Tensor | None) -> tuple[Tensor | None, ...]:
    # The saved gradients are outputs too, so differentiating them arrives here and cannot pass as zero.
    if any(grad is not None for grad in grad_gradients):
        raise RuntimeError("SupConLoss and ClusterSCLLoss have no second derivative")
    return *(None if grad_loss is None else grad_loss * grad for grad in ctx.saved_tensors), None, None, None


_contrast.register_autograd(_scale_gradients, setup_context=_save_gradients)
