import copy
import math
import pickle

import pytest
import torch
import torch.nn.functional as F
from safetensors.torch import load_file

from pyg_ext.losses import ClusterSCLLoss, SupConLoss, _blocks
from tests import contrastive_oracle as oracle
from tests.graphs import assert_same_with_gradients
from tests.shared_data import shared_path

CASES = "tiny default eta_zero first_epoch one_cluster one_class duplicates odd_sizes many_clusters cold".split()  # noqa: SIM905
TOLERANCES = {torch.float64: {"atol": 1e-10, "rtol": 0}, torch.float32: {"atol": 1e-5, "rtol": 1e-4}}


@pytest.fixture(params=["supcon", "clusterscl"])
def criterion(request):
    return SupConLoss() if request.param == "supcon" else ClusterSCLLoss(4, 3)


@pytest.fixture(params=["one block", "blocks of 3"])
def blocks(request, monkeypatch):
    if request.param != "one block":
        monkeypatch.setattr(_blocks, "CPU_BLOCK_SCORES", 1)
        monkeypatch.setattr(_blocks, "MIN_BLOCK_ROWS", 3)


@pytest.fixture(scope="module")
def reference():
    tensors = load_file(shared_path("reference", "clusterscl", "cases.safetensors"))
    assert {key.split(".")[0] for key in tensors} == set(CASES)
    return tensors


def rows(count, dtype=torch.float32):
    return torch.randn(count, 4, dtype=dtype, requires_grad=True)


def value_and_gradients(criterion, h, y):
    loss = criterion(h, torch.as_tensor(y, dtype=torch.long))
    return loss, *torch.autograd.grad(loss, [h, *criterion.parameters()])


def all_finite(tensors):
    return all(tensor.isfinite().all() for tensor in tensors)


@pytest.mark.parametrize("dtype", TOLERANCES)
@pytest.mark.parametrize("name", CASES)
def test_reference_values_and_gradients(reference, blocks, name, dtype):
    case = {key.split(".")[1]: tensor for key, tensor in reference.items() if key.startswith(f"{name}.")}
    tau, kappa, eta = (case[field].item() for field in ("tau", "kappa", "eta"))
    clusterscl = ClusterSCLLoss(*reversed(case["prototypes"].shape), tau, kappa, eta).to(dtype)
    clusterscl.load_state_dict({"prototypes": case["prototypes"]})
    h = case["h_raw"].to(dtype, copy=True).requires_grad_()
    actual = value_and_gradients(clusterscl, h, case["y"]) + value_and_gradients(SupConLoss(tau), h, case["y"])
    fields = ("loss", "grad_h_raw", "grad_prototypes", "supcon_loss", "supcon_grad_h_raw")
    expected = {field: case[field].to(dtype) for field in fields}
    torch.testing.assert_close(dict(zip(fields, actual, strict=True)), expected, **TOLERANCES[dtype])


@pytest.mark.parametrize("y", [[0, 1, 1, 3], [4, 4, 4, 4], [2, 0, -1, 7, 2, 0, 2, -5, 9, 2, 0], [0, 0]], ids=str)
@pytest.mark.parametrize("num_clusters", [1, 3])
def test_against_plain_loops(blocks, y, num_clusters):
    h, y = rows(len(y), torch.float64), torch.tensor(y)
    clusterscl = ClusterSCLLoss(4, num_clusters, 0.2, 0.3, 0.4).double()
    expected = oracle.clusterscl(h, y, clusterscl.prototypes, 0.2, 0.3, 0.4)
    assert_same_with_gradients(clusterscl(h, y), expected, [h, clusterscl.prototypes])
    assert_same_with_gradients(SupConLoss(0.2)(h, y), oracle.supcon(h, y, 0.2), [h])


def test_unlabelled_rows_take_no_part_whatever_they_hold(criterion):
    h, kept = rows(6), [0, 1, 4, 5]
    h.data[2] = torch.nan
    loss, grad, *others = value_and_gradients(criterion, h, [0, 0, -1, -1, 1, 1])
    torch.testing.assert_close((loss, grad[kept], *others), value_and_gradients(criterion, h[kept], [0, 0, 1, 1]))
    assert not grad[2:4].any()


@pytest.mark.parametrize("y", [[5, 70, 900], [3], [-1, -1, -1], []], ids=str)
@pytest.mark.parametrize("criterion", [SupConLoss(), ClusterSCLLoss(4, 3, entropy_weight=0)], ids=["supcon", "cluster"])
def test_no_positives_give_a_differentiable_zero(criterion, y):
    assert not any(tensor.any() for tensor in value_and_gradients(criterion, rows(len(y)), y))


def test_without_positives_the_entropy_term_remains_for_labelled_rows():
    criterion, h, y = ClusterSCLLoss(4, 3).double(), rows(3, torch.float64), torch.tensor([5, 70, 900])
    torch.testing.assert_close(criterion(h, y), oracle.clusterscl(h, y, criterion.prototypes, 0.07, 0.07, 0.1))
    assert criterion(h, -y) == 0


@pytest.mark.parametrize("y", [torch.tensor([1000000, 1000000, 7]), torch.tensor([200, 200, 7], dtype=torch.uint8)])
def test_only_equality_of_labels_matters(criterion, y):
    h = rows(3)
    torch.testing.assert_close(criterion(h, y), criterion(h, torch.tensor([0, 0, 1])))


def test_equal_rows_give_the_log_of_the_number_of_others():
    assert SupConLoss()(torch.ones(16, 4), torch.arange(16) % 5).item() == pytest.approx(math.log(15))


def test_a_cluster_that_no_row_is_near():
    criterion, h = ClusterSCLLoss(4, 3), rows(8).abs()
    criterion.prototypes.data[0] = -1000
    assert all_finite(value_and_gradients(criterion, h, [0, 1] * 4))
    assert not criterion.assign(h)[:, 0].any()


@pytest.mark.parametrize(
    "criterion", [SupConLoss(0.005), ClusterSCLLoss(4, 3, 0.005, 0.005)], ids=["supcon", "cluster"]
)
def test_cold_under_autocast_equals_float32(criterion):
    h, y = (100 * rows(40)).bfloat16(), torch.arange(40) % 21
    with torch.autocast("cpu", torch.bfloat16):
        loss = criterion(h, y)
    assert loss.dtype == torch.float32 and loss == criterion(h.float(), y)
    assert all_finite([loss, *torch.autograd.grad(loss, [h, *criterion.parameters()])])


def test_same_value_without_gradients_and_on_each_device(criterion, blocks, device):
    h, y = rows(10), torch.arange(10) % 3
    expected = criterion(h, y)
    with torch.inference_mode():
        actual = copy.deepcopy(criterion).to(device)(h.to(device), y.to(device))
    torch.testing.assert_close(actual.cpu(), expected)


def test_prototypes_learn_from_fixed_embeddings():
    criterion, h, y = ClusterSCLLoss(4, 3), rows(6), torch.arange(6) % 2
    criterion(h.detach(), y).backward()
    torch.testing.assert_close(criterion.prototypes.grad, value_and_gradients(criterion, h, y)[2])


def test_backward_keeps_only_tensors_linear_in_the_batch(criterion):
    sizes = []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: sizes.append(tensor.numel()), lambda _: None):
        criterion(rows(500), torch.arange(500) % 3)
    assert 0 < sum(sizes) < 50 * 500


def test_second_derivatives_are_refused(criterion):
    h = rows(6)
    (grad,) = torch.autograd.grad(criterion(h, torch.arange(6) % 2), h, create_graph=True)
    with pytest.raises(RuntimeError, match="no second derivative"):
        grad.square().sum().backward()


def test_forward_mode_is_refused(criterion):
    with pytest.raises(RuntimeError, match="no forward-mode derivative"):
        torch.func.jvp(lambda h: criterion(h, torch.arange(6) % 2), (rows(6),), (rows(6),))


def test_compiles_once_for_all_batches(criterion):
    torch.compiler.reset()
    compiled = torch.compile(criterion, dynamic=True, fullgraph=True, backend="aot_eager")
    for call, size in enumerate([10, 23, 300]):
        h, y = rows(size), torch.randint(-1, 3 + call, (size,))
        with torch.compiler.set_stance("fail_on_recompile" if call else "default"):
            actual = value_and_gradients(compiled, h, y)
        torch.testing.assert_close(actual, value_and_gradients(criterion, h, y))


def test_copies_and_pickles(criterion):
    h, y = rows(6), torch.arange(6) % 2
    assert copy.deepcopy(criterion)(h, y) == pickle.loads(pickle.dumps(criterion))(h, y) == criterion(h, y)


def test_prototypes_are_the_only_state_and_can_be_reset():
    criterion = ClusterSCLLoss(4, 3)
    before = criterion.prototypes.clone()
    criterion.reset_parameters()
    assert list(criterion.state_dict()) == list(dict(criterion.named_parameters())) == ["prototypes"]
    assert (criterion.prototypes != before).all()


def test_assign_is_the_softmax_of_affinities():
    criterion, h = ClusterSCLLoss(4, 3, cluster_temperature=0.5), rows(5)
    torch.testing.assert_close(criterion.assign(h), (F.normalize(h) @ criterion.prototypes.T / 0.5).softmax(1))


def test_reset_takes_part_means_in_place_and_keeps_an_empty_part():
    criterion = ClusterSCLLoss(2, 3)
    parameter, kept = criterion.prototypes, criterion.prototypes[1].tolist()
    criterion.reset_prototypes(torch.tensor([[3.0, 0], [0, -2], [0, 5]]), torch.tensor([0, 2, 0]))
    assert criterion.prototypes is parameter
    assert parameter.tolist() == [[0.5, 0.5], kept, [0, -1]]


def test_reset_without_parts_finds_the_blobs():
    criterion, blob = ClusterSCLLoss(4, 4), torch.arange(80) % 4
    h = torch.eye(4)[blob] + 0.02 * torch.randn(80, 4)
    criterion.reset_prototypes(h)
    found = criterion.assign(h).argmax(1)
    assert torch.equal(found[:, None] == found, blob[:, None] == blob)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("count", [0, 1, 5])
def test_reset_with_fewer_distinct_rows_than_clusters(count):
    criterion = ClusterSCLLoss(4, 3)
    before = criterion.prototypes.clone()
    criterion.reset_prototypes(torch.ones(count, 4))
    assert criterion.prototypes[(criterion.prototypes != before).any(1)].tolist() == [[0.5] * 4] * min(count, 1)


@pytest.mark.parametrize(
    ("name", "call"),
    [
        ("temperature", lambda: SupConLoss(0)),
        ("temperature", lambda: ClusterSCLLoss(4, 3, math.nan)),
        ("cluster_temperature", lambda: ClusterSCLLoss(4, 3, cluster_temperature=-1)),
        ("entropy_weight", lambda: ClusterSCLLoss(4, 3, entropy_weight=-0.1)),
        ("num_clusters", lambda: ClusterSCLLoss(4, 0)),
        ("channels", lambda: ClusterSCLLoss(4.0, 3)),
        ("y", lambda: SupConLoss()(rows(4), torch.arange(3))),
        ("y", lambda: ClusterSCLLoss(4, 3)(rows(4), torch.arange(3))),
        ("y", lambda: SupConLoss()(rows(4), torch.ones(4))),
        ("h", lambda: SupConLoss()(torch.ones(4), torch.arange(4))),
        ("h", lambda: ClusterSCLLoss(5, 3)(rows(4), torch.arange(4))),
        ("h", lambda: ClusterSCLLoss(4, 3).reset_prototypes(rows(4) * math.nan)),
        ("cluster", lambda: ClusterSCLLoss(4, 3).reset_prototypes(rows(4), torch.arange(4))),
        ("cluster", lambda: ClusterSCLLoss(4, 3).reset_prototypes(rows(4), torch.arange(3))),
    ],
)
def test_bad_input_is_named(name, call):
    with pytest.raises(ValueError, match=f"^'{name}'"):
        call()
