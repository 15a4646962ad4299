import subprocess
import sys

import numpy as np
import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

from pyg_ext.nn import GraphormerLayer
from pyg_ext.ops import PairLayout, attention, use_backend
from pyg_ext.ops.dropout import dropout
from pyg_ext.ops.layout import MAX_BUCKETS
from tests import graphormer_oracle as oracle
from tests.graphs import assert_same_with_gradients


def inputs(sizes, heads, width, dtype=torch.float64, bias_heads=None):
    layout = PairLayout(np.array(sizes))
    q, k, v = (torch.randn(layout.num_nodes, heads, width, dtype=dtype, requires_grad=True) for _ in range(3))
    return q, k, v, layout, torch.randn(layout.num_pairs, bias_heads or heads, dtype=dtype, requires_grad=True)


@pytest.mark.parametrize(("heads", "width", "bias_heads"), [(1, 1, 1), (3, 4, 3), (8, 5, 1), (9, 2, 9)])
def test_equals_the_oracle(backend, heads, width, bias_heads):
    sizes = [4, 1, 6]
    q, k, v, layout, bias = inputs(sizes, heads, width, bias_heads=bias_heads)
    graphs = zip(q.split(sizes), k.split(sizes), v.split(sizes), bias.expand(-1, heads).split([16, 1, 36]), strict=True)
    expected = torch.cat([oracle.attention(*graph) for graph in graphs])
    assert_same_with_gradients(attention(q, k, v, layout, bias), expected, [q, k, v, bias])


@pytest.mark.parametrize("sizes", [[150], [0, 33, 1, 0, 97, 48, 49, 32, 5], [20] * 30])
@pytest.mark.parametrize(("heads", "width"), [(8, 10), (12, 7)])
@pytest.mark.parametrize("with_bias", [True, False])
def test_back_ends_agree_across_blocks_and_threads(two_threads, sizes, heads, width, with_bias):
    q, k, v, layout, bias = inputs(sizes, heads, width, torch.float32)
    outputs = []
    for name in ("fused", "portable"):
        with use_backend(name):
            outputs.append(attention(q, k, v, layout, 4 * bias if with_bias else None))
    assert_same_with_gradients(*outputs, [q, k, v, bias], atol=2e-5)


def test_one_graph_shared_by_many_threads(monkeypatch):
    q, k, v, layout, bias = inputs([3, 70, 2], 2, 3)
    with use_backend("portable"):
        expected = attention(q, k, v, layout, bias)

    def in_turn(serial, _, bounds, *args):
        for part in range(len(bounds) - 1):
            serial(part, bounds, *args)

    monkeypatch.setattr("pyg_ext.ops.fused.split_rows", lambda _: np.array([0, 2, 10, 10, 50, 73, 75]))
    monkeypatch.setattr("pyg_ext.ops.fused.launch", in_turn)
    assert_same_with_gradients(attention(q, k, v, layout, bias), expected, [q, k, v, bias])


@pytest.mark.parametrize("probability", [0.0, 0.4])
def test_gradcheck(backend, probability):
    q, k, v, layout, bias = inputs([3, 1, 4], 2, 3)

    def function(q, k, v, bias):
        torch.manual_seed(1)
        return attention(q, k, v, layout, bias, probability)

    assert torch.autograd.gradcheck(function, (q, k, v, bias))


def test_gradcheck_with_dropout_across_blocks():
    q, k, v, layout, bias = inputs([60], 9, 2)

    def function(q, k, v, bias):
        torch.manual_seed(1)
        return attention(q, k, v, layout, bias, 0.3)

    assert torch.autograd.gradcheck(function, (q, k, v, bias), fast_mode=True)


def test_dropout_drops_independent_weights_at_the_given_rate(backend):
    n, layout = 64, PairLayout(np.array([64]))
    zeros, one_hot = torch.zeros(n, 8, n), torch.eye(n)[:, None].expand(n, 8, n)  # the output is then the weights
    first, second = (attention(zeros, zeros, one_hot, layout, dropout=0.25) * n for _ in range(2))
    torch.testing.assert_close(first.unique(), torch.tensor([0, 1 / 0.75]))
    dropped = first == 0
    assert float(dropped.float().mean()) == pytest.approx(0.25, abs=0.01)
    for other in (second == 0, *(dropped.roll(1, dim) for dim in range(3))):
        assert float((dropped & other).float().mean()) == pytest.approx(0.25**2, abs=0.006)


def test_elementwise_dropout(backend):
    x = torch.ones(20_003, requires_grad=True)
    out = dropout(x, 0.2, training=True)
    assert out.unique().tolist() == [0, 1.25]
    assert float(out.detach().mean()) == pytest.approx(1, abs=0.02)
    assert torch.equal(torch.autograd.grad(out.sum(), x)[0], out)
    assert dropout(x, 0.2, training=False) is x


def test_masks_and_fully_masked_rows(backend):
    q, k, v, layout, bias = inputs([60, 2], 2, 3, torch.float32)
    queries, keys = layout.pair_index()
    masked = ((queries == 0) | ((queries == 1) & (keys != 59)))[:, None]
    out = attention(q, k, v, layout, bias.masked_fill(masked, -torch.inf))
    assert not out[0].any()
    torch.testing.assert_close(out[1], v[59])
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(out.sum(), [q, k, v, bias]))


def test_huge_logits_stay_finite_and_nan_stays_in_its_graph(backend):
    q, k, v, layout, bias = inputs([5, 5], 2, 3, torch.float32)
    assert attention(q * 1e4, k * 1e4, v, layout, bias).isfinite().all()
    k = k.detach().index_fill(0, torch.tensor([4]), torch.nan)
    out = attention(q, k, v, layout, bias)
    assert out[:5].isnan().all() and out[5:].isfinite().all()


def test_no_nodes(backend):
    q, k, v, layout, bias = inputs([], 2, 3)
    out = attention(q, k, v, layout, bias)
    out.sum().backward()
    assert out.shape == v.grad.shape == (0, 2, 3)


def test_bad_arguments_are_named():
    q, k, v, layout, bias = inputs([3, 2], 2, 3)
    for arguments, message in [
        ((q, k[1:], v, layout), "'q', 'k' and 'v'"),
        ((q[1:], k[1:], v[1:], layout), "4 nodes, but 'layout' has 5"),
        ((q, k, v, layout, bias[1:]), r"'bias' must be floats of shape \[13, 2\]"),
        ((q, k, v, layout, bias > 0), "'bias' must be floats"),
        ((q, k, v, layout, bias, 1.0), "'dropout'"),
    ]:
        with pytest.raises(ValueError, match=message):
            attention(*arguments)
    with use_backend("fused"), pytest.raises(ValueError, match="float32 or float64 on CPU"):
        attention(q.bfloat16(), k.bfloat16(), v.bfloat16(), layout)


def test_backward_keeps_nothing_per_pair_but_the_shared_bias():
    q, k, v, layout, bias = inputs([200], 8, 4, torch.float32)
    saved = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: saved.append(tensor) or tensor, lambda tensor: tensor):
        attention(q, k, v, layout, bias)
    assert [tensor.data_ptr() for tensor in saved if tensor.numel() >= layout.num_pairs] == [bias.data_ptr()]


def test_portable_layer_makes_few_attention_calls_and_no_host_reads():
    sizes, calls = np.arange(1, 60), []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, function, types, args=(), kwargs=None):
            calls.append(str(function))
            return function(*args, **(kwargs or {}))

    # Meta tensors hold no values, so any read back to the host would raise.
    layout, layer = PairLayout(sizes, torch.device("meta")), GraphormerLayer(16, 2).to("meta")
    x, bias = torch.empty(layout.num_nodes, 16, device="meta"), torch.empty(layout.num_pairs, 2, device="meta")
    with Recorder():
        out = layer(x, bias, layout=layout)
    out.sum().backward()
    assert 1 <= sum("softmax" in call or "scaled_dot_product" in call for call in calls) <= MAX_BUCKETS


def test_torch_thread_count_is_left_alone():
    """In a new process, because it is the start of Numba's pool that overwrites the count."""
    program = """
import os
os.environ["NUMBA_NUM_THREADS"] = "3"
import numba, torch
from pyg_ext.ops import PairLayout, attention
q = torch.randn(200, 8, 4)
for count in (2, 1, 5):
    torch.set_num_threads(count)
    attention(q, q, q, PairLayout.from_batch(torch.zeros(200, dtype=torch.long)))
    assert torch.get_num_threads() == count, (count, torch.get_num_threads())
print(numba.threading_layer())  # raises unless a threaded kernel ran
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
