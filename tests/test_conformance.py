"""What every public layer, model and loss must do to drop into a PyG program."""

import copy
import io
import pickle
from typing import NamedTuple

import pytest
import torch
from torch.nn.attention import SDPBackend, sdpa_kernel
from torch.testing import assert_close

from pyg_ext import losses, nn
from pyg_ext.ops import use_backend
from pyg_ext.transforms import AddDegree, AddShortestPaths
from tests.graphs import random_batch, randomise

DROPOUT = {"dropout": 0.2, "attn_dropout": 0.2}
GRAPH, TYPED = "x edge_index edge_attr batch", "x edge_index edge_type batch"


class Case(NamedTuple):
    name: str
    args: tuple
    options: dict
    inputs: str

    def module(self):
        return randomise(getattr(losses if self.name.endswith("Loss") else nn, self.name)(*self.args, **self.options))

    def batch(self, sizes=(5, 9, 3), dtype=torch.float32, device="cpu"):
        data = AddShortestPaths()(AddDegree()(random_batch(*sizes, dtype=dtype)))
        data.edge_type, data.bias = torch.randint(2, (data.num_edges,)), torch.randn(len(data.spd), 2, dtype=dtype)
        data.y, data.tokens = torch.randint(3, (data.num_nodes,)), torch.randint(3, 11, (data.num_nodes,))
        data.target = torch.randint(3, 11, (len(sizes), max(sizes) + 4))
        return [data[name].to(device) for name in self.inputs.split()]


CASES = [
    Case("CentralityEncoding", (4,), {}, "x in_degree out_degree"),
    Case("SpatialEncoding", (2,), {}, "spd"),
    Case("EdgePathEncoding", (3, 2), {}, "edge_attr edge_index spd batch"),
    Case("GraphormerLayer", (4, 2), DROPOUT, "x bias batch"),
    Case("GraphormerConv", (4, 2), {"edge_dim": 3, "paths": "one", **DROPOUT}, GRAPH),
    Case("Graphormer", (4, 8, 2, 3), {"heads": 2, "edge_dim": 3, "readout": "mean", **DROPOUT}, GRAPH),
    Case("HetGTConv", (4, 2), DROPOUT, TYPED),
    Case("HetGT", (4, 2, 2), {"aggregation": "dense", "attention": "dot", **DROPOUT}, TYPED),
    Case("GraphToSequence", (11, 8, 1, 2), {"dropout": 0.2}, "tokens edge_index edge_type batch target"),
    Case("SupConLoss", (), {}, "x y"),
    Case("ClusterSCLLoss", (4, 3), {}, "x y"),
]


@pytest.fixture(params=CASES, ids=lambda case: case.name)
def case(request):
    return request.param


def total(output):
    """A scalar of any output. Log-probabilities of tokens that cannot come are -inf or nearly."""
    return output.clamp(min=-50).sin().sum()


def value_and_gradients(module, inputs):
    leaves = [tensor.requires_grad_() for tensor in inputs if tensor.is_floating_point()] + list(module.parameters())
    output = module(*inputs)
    return output, *torch.autograd.grad(total(output), leaves)


def test_every_public_name_has_a_case():
    assert {case.name for case in CASES} == {*nn.__all__, *losses.__all__}


def test_device_and_float64_agree_with_the_cpu(case, device):
    module, inputs = case.module().eval(), case.batch()
    expected = value_and_gradients(module, inputs)
    moved = [tensor.detach().to(device, torch.float64 if tensor.is_floating_point() else None) for tensor in inputs]
    actual = value_and_gradients(module.to(device, torch.float64), moved)
    assert (actual[0].dtype, actual[0].device.type) == (torch.float64, device.type)
    assert_close(
        *((total(out), *rest) for out, *rest in (actual, expected)),
        atol=1e-3,
        rtol=1e-3,
        check_device=False,
        check_dtype=False,
    )


def test_bfloat16_autocast(case, device):
    module, inputs = case.module().to(device).eval(), case.batch(device=device)
    with torch.autocast(device.type, torch.bfloat16):
        output = module(*inputs)
        gradients = value_and_gradients(module.train(), inputs)[1:]
    assert all(gradient.isfinite().all() for gradient in gradients)
    assert_close(output.float().clamp(min=-50), module.eval()(*inputs).clamp(min=-50), atol=0.15, rtol=0.05)


def test_a_seed_decides_weights_dropout_and_gradients(case, two_threads):
    def result(seed):
        torch.manual_seed(seed)
        return value_and_gradients(case.module(), case.batch((70, 40, 3)))

    assert_close(result(1), result(1), atol=0, rtol=0)
    assert not torch.equal(result(1)[0], result(2)[0])


def test_copies_are_equal_and_independent(case):
    module, inputs, file = case.module().eval(), case.batch(), io.BytesIO()
    expected = module(*inputs)
    torch.save(module.state_dict(), file)
    restored = case.module().eval()
    restored.load_state_dict(torch.load(io.BytesIO(file.getvalue()), weights_only=True))
    copies = [copy.deepcopy(module), pickle.loads(pickle.dumps(module)), restored]
    randomise(module)
    assert all(torch.equal(other(*inputs), expected) for other in copies)


@pytest.mark.parametrize("case", [case for case in CASES if case.name != "SupConLoss"], ids=lambda case: case.name)
def test_reset_parameters_reaches_every_parameter(case):
    module = case.module()
    for parameter in module.parameters():
        torch.nn.init.constant_(parameter, torch.nan)
    module.reset_parameters()
    assert all(parameter.isfinite().all() for parameter in module.parameters())


@pytest.mark.parametrize("name", ["fused", "portable"])
def test_second_derivatives_are_right_or_refused(case, name):
    module, inputs = case.module().double().eval(), case.batch((3, 2), torch.float64)
    leaf = next(module.parameters(), inputs[0]).requires_grad_()
    direction = torch.randn_like(leaf)

    def slope(create_graph=False):
        (gradient,) = torch.autograd.grad(total(module(*inputs)), leaf, create_graph=create_graph)
        return (gradient * direction).sum()

    with use_backend(name), sdpa_kernel(SDPBackend.MATH):
        try:
            (curvature,) = torch.autograd.grad(slope(create_graph=True), leaf)
        except RuntimeError as error:
            assert "second derivative" in str(error) and (name == "fused" or case.name.endswith("Loss"))
            return
        leaf.data += 1e-6 * direction
        above = slope()
        leaf.data -= 2e-6 * direction
        assert_close((curvature * direction).sum(), (above - slope()) / 2e-6, atol=1e-5, rtol=1e-4)


def test_compiles_once_for_batches_of_any_shape(case):
    torch.compiler.reset()
    module = case.module().eval()
    compiled = torch.compile(module, dynamic=True, backend="aot_eager")
    for step, sizes in enumerate([(5, 9, 3, 6, 7), (14, 30, 2), (7, 2, 2, 11, 6, 8)]):
        inputs = case.batch(sizes)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            actual = value_and_gradients(compiled, inputs)
        assert_close(actual, value_and_gradients(module, inputs), atol=1e-4, rtol=1e-4)
