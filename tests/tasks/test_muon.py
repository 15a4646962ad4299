import pytest
import torch

from pyg_ext.tasks.muon import MATRIX_RATE, Muon, orthogonalise


@pytest.mark.parametrize("shape", [(12, 4), (4, 12), (1, 5)])
def test_orthogonalise_keeps_directions_and_levels_singular_values(shape):
    torch.manual_seed(0)
    matrices = torch.randn(3, *shape) * torch.tensor([1e-3, 1, 1e3])[:, None, None]
    left, _, right = torch.linalg.svd(matrices, full_matrices=False)
    core = left.mT @ orthogonalise(matrices) @ right.mT
    values = core.diagonal(dim1=1, dim2=2)
    torch.testing.assert_close(core, values.diag_embed(), atol=1e-4, rtol=0)
    assert values.min() > 0.65 and values.max() < 1.25
    assert not orthogonalise(torch.zeros(1, *shape)).any()


@pytest.mark.parametrize("fused", [False, True])
def test_steps_equal_torchs_muon_and_adamw(fused):
    torch.manual_seed(0)
    start = [torch.randn(shape) for shape in [(24, 8), (8, 16), (24, 8), (5, 8), (8,)]]
    ours, theirs = ([weight.clone().requires_grad_() for weight in start] for _ in range(2))
    frozen = [torch.ones(24, 8), torch.ones(3)]
    optimizers = [
        Muon([*ours[:3], frozen[0]], [*ours[3:], frozen[1]], 0.01, 0.2, fused),
        torch.optim.Muon(theirs[:3], MATRIX_RATE * 0.01, weight_decay=0.2, adjust_lr_fn="match_rms_adamw"),
        torch.optim.AdamW(theirs[3:], 0.01, weight_decay=0.2),
    ]
    for _ in range(5):
        for own, other in zip(ours, theirs, strict=True):
            own.grad = torch.randn_like(own)
            other.grad = own.grad.clone()
        for optimizer in optimizers:
            optimizer.step()
    for own, other, first in zip(ours[:3], theirs, start, strict=False):
        assert (own - other).norm() < 0.02 * (other - first).norm()  # torch iterates in bfloat16
    torch.testing.assert_close(ours[3:], theirs[3:])
    assert all((weight == 1).all() for weight in frozen)
