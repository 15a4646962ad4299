"""The Muon optimiser (Jordan et al., 2024), with its steps scaled as in Liu et al., arXiv:2502.16982.

`torch.optim.Muon` takes matrices alone, where the loop needs one optimiser for a whole model. It also works on one
matrix at a time and in bfloat16, which many CPUs only emulate.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from typing import Any

import torch
from torch import Tensor
from torch.optim.adamw import adamw

# Liu et al.'s steps have an RMS of a fifth of the rate. This factor, chosen on validation, makes it the rate.
MATRIX_RATE = 5.0
_MOMENTUM = 0.95
_POLYNOMIAL, _ITERATIONS = (3.4445, -4.775, 2.0315), 5


def orthogonalise(matrices: Tensor) -> Tensor:
    """Moves the singular values of `[matrices, rows, columns]` close to 1, by Newton-Schulz iteration."""
    if matrices.size(1) > matrices.size(2):  # the smaller Gram matrix is cheaper
        return orthogonalise(matrices.mT).mT
    linear, cubic, quintic = _POLYNOMIAL
    matrices = matrices / torch.linalg.matrix_norm(matrices, keepdim=True).clamp(min=1e-7)
    for _ in range(_ITERATIONS):
        gram = matrices @ matrices.mT
        matrices = matrices.baddbmm(gram.baddbmm(gram, gram, beta=cubic, alpha=quintic), matrices, beta=linear)
    return matrices


class Muon(torch.optim.Optimizer):
    """Muon at `MATRIX_RATE` times `lr` for the hidden `matrices`, and AdamW at `lr` for the `others`."""

    def __init__(
        self, matrices: Iterable[Tensor], others: Iterable[Tensor], lr: float, weight_decay: float, fused: bool = False
    ) -> None:
        groups = [{"params": list(matrices)}, {"params": list(others)}]
        super().__init__(groups, {"lr": lr, "weight_decay": weight_decay, "fused": fused})

    def step(self, closure: Callable[[], Any] | None = None) -> Any:
        loss = None if closure is None else closure()
        for update, group in zip((self._update_matrices, self._update_others), self.param_groups, strict=True):
            with torch.no_grad():
                update([weight for weight in group["params"] if weight.grad is not None], group)
        return loss

    def _update_matrices(self, weights: list[Any], group: dict[str, Any]) -> None:
        rate, by_shape = MATRIX_RATE * group["lr"], defaultdict(list)
        for weight in weights:
            if not self.state[weight]:
                self.state[weight]["momentum"] = torch.zeros_like(weight)
            momentum = self.state[weight]["momentum"].lerp_(weight.grad, 1 - _MOMENTUM)
            by_shape[weight.shape].append((weight, weight.grad.lerp(momentum, _MOMENTUM)))  # Nesterov's look-ahead
        for shape, pairs in by_shape.items():
            alike, directions = zip(*pairs, strict=True)
            for weight, step in zip(alike, orthogonalise(torch.stack(directions)), strict=True):
                weight.mul_(1 - rate * group["weight_decay"]).sub_(step, alpha=rate * 0.2 * max(shape) ** 0.5)

    def _update_others(self, weights: list[Any], group: dict[str, Any]) -> None:
        for weight in weights:
            if not self.state[weight]:
                step = torch.zeros((), device=weight.device if group["fused"] else "cpu")
                self.state[weight].update(mean=torch.zeros_like(weight), square=torch.zeros_like(weight), step=step)
        means, squares, steps = ([self.state[weight][key] for weight in weights] for key in ("mean", "square", "step"))
        adamw(
            weights,
            [weight.grad for weight in weights],
            means,
            squares,
            [],
            steps,
            fused=group["fused"],
            amsgrad=False,
            beta1=0.9,
            beta2=0.999,
            lr=group["lr"],
            weight_decay=group["weight_decay"],
            eps=1e-8,
            maximize=False,
        )
