import copy
import pickle
from unittest import mock

import pytest
import torch
import torch_geometric.typing
from safetensors.torch import load_file
from torch_geometric.data import Batch, HeteroData

from benchmarks.padded_hetgt import padded_encoder
from pyg_ext.io import load_model, save_model
from pyg_ext.nn import GraphToSequence, HetGT, HetGTConv, hetgt, subgraphs
from tests import hetgt_oracle as oracle
from tests.graphs import assert_same_with_gradients, randomise
from tests.shared_data import shared_path
from tests.typed_graphs import inputs, state_batch


def assert_close(actual, expected):
    torch.testing.assert_close(actual, expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize("aggregation", ["residual", "jump", "dense"])
def test_reproduces_the_authors_encoder(aggregation, backend):
    saved = load_file(shared_path("reference", "hetgt", f"encoder_{aggregation}.safetensors"))
    model = HetGT(16, 2, 2, aggregation=aggregation, ffn_channels=32).eval()
    model.load_state_dict({name: saved[name] for name in saved if name.startswith(("layers.", "final_"))})
    graph, calls = [saved[f"input.{name}"] for name in ("edge_index", "edge_type", "batch")], []
    hooks = [layer.register_forward_hook(lambda _, given, out: calls.append((given[0], out))) for layer in model.layers]
    assert_close(model(saved["input.x"], *graph), saved["expected.out"])
    for depth, (layer, hook, (x, out)) in enumerate(zip(model.layers, hooks, calls, strict=True)):
        hook.remove()
        assert_close(out, saved[f"expected.layers.{depth}.out"])
        values = layer.value(layer.attn_norm(x)).view(21, 2, 8)
        attended = [
            torch.zeros_like(values).index_add(0, pairs[1], alpha[..., None] * values[pairs[0]]).flatten(1)
            for pairs, alpha in layer(x, *graph, return_attention_weights=True)[1]
        ]
        assert_close(torch.stack(attended, 1), saved[f"expected.layers.{depth}.subgraphs"])


def test_reproduces_the_authors_input_formula():
    saved = load_file(shared_path("reference", "hetgt", "encoder_jump.safetensors"))
    model, seen = GraphToSequence(21, 16, 1, 2), []
    model.embedding.load_state_dict({"weight": saved["embedding.weight"]})
    model.encoder.register_forward_pre_hook(lambda _, given: seen.append(given[0]))
    model.generate(*(saved[f"input.{name}"] for name in ("token", "edge_index", "edge_type", "batch")), max_length=1)
    assert_close(seen[0], saved["input.x"])


@pytest.mark.parametrize(
    ("aggregation", "count"), [("residual", 23_636_242), ("jump", 25_477_906), ("dense", 30_986_002)]
)
def test_has_the_papers_parameter_counts(aggregation, count):
    with torch.device("meta"):
        assert sum(parameter.numel() for parameter in HetGT(512, 6, 8, aggregation=aggregation).parameters()) == count


@pytest.mark.parametrize(
    ("aggregation", "attention", "full", "edge_types"),
    [
        ("jump", "additive", True, [0, 1, 3, 4]),
        ("dense", "dot", True, [0, 1]),
        ("residual", "additive", False, [7, 2]),
        ("jump", "dot", False, [0]),
    ],
)
def test_matches_plain_loops(aggregation, attention, full, edge_types, backend):
    model = randomise(HetGT(8, 2, 2, edge_types, aggregation=aggregation, attention=attention, full=full)).double()
    data = state_batch(4, 1, 3, edge_types=edge_types, dtype=torch.float64)
    data.x.requires_grad_()
    expected = oracle.encoder(model.state_dict(keep_vars=True), model.config, *inputs(data))
    assert_same_with_gradients(model(*inputs(data)), expected, [data.x, *model.parameters()])


@pytest.mark.parametrize("attention", ["additive", "dot"])
def test_matches_dense_masked_attention(attention):
    model = randomise(HetGT(8, 2, 2, attention=attention)).double()
    data = state_batch(9, 1, 5, dtype=torch.float64)
    assert_same_with_gradients(model(*inputs(data)), padded_encoder(model, *inputs(data)), list(model.parameters()))


def test_a_batch_equals_its_graphs_alone(device):
    model, data = randomise(HetGT(8, 2, 2)).to(device), state_batch(2, 4, 1).to(device)
    assert_close(model(*inputs(data)), torch.cat([model(*inputs(graph)) for graph in data.to_data_list()]))


def test_an_unsorted_batch_gives_the_same_states_and_weights():
    conv, data, order = randomise(HetGTConv(8, 2)), state_batch(3, 5, 2), torch.randperm(10)
    out, weights = conv(*inputs(data), return_attention_weights=True)
    shuffled = data.x[order], order.argsort()[data.edge_index], data.edge_type, data.batch[order]
    assert_close(conv(*shuffled), out[order])
    moved_weights = conv(*shuffled, return_attention_weights=True)[1]
    for (pairs, alpha), (moved, moved_alpha) in zip(weights, moved_weights, strict=True):
        expected = torch.sparse_coo_tensor(pairs, alpha, check_invariants=True).to_dense()
        assert_close(torch.sparse_coo_tensor(order[moved], moved_alpha, check_invariants=True).to_dense(), expected)


def test_learns_what_only_edge_types_tell_on_a_hetero_graph():
    """A user's label is whether the items they bought outweigh those they returned."""

    def shop():
        data = HeteroData()
        data["user"].x, data["item"].x = torch.zeros(4, 8), torch.randn(8, 1).expand(-1, 8) * torch.arange(-3.5, 4)
        items = torch.randperm(8).view(2, 4)
        for name, own in zip(("bought_by", "returned_by"), items, strict=True):
            data["item", name, "user"].edge_index = torch.stack([own, torch.arange(4)])
        data["user"].y = (data["item"].x[items[0], -1] > data["item"].x[items[1], -1]).float()
        return data

    train, test = (Batch.from_data_list([shop() for _ in range(40)]).to_homogeneous() for _ in range(2))
    assert (train.batch.diff() < 0).any()
    model = HetGT(8, 1, 2)
    optimizer = torch.optim.Adam(model.parameters(), 0.02)
    for _ in range(40):
        logits = model(*inputs(train))[train.node_type == 0, 0]
        optimizer.zero_grad()
        torch.nn.functional.binary_cross_entropy_with_logits(logits, train.y[train.node_type == 0]).backward()
        optimizer.step()
    # The norm keeps only an item's sign, which decides half of the cases and leaves the rest to chance.
    assert ((model(*inputs(test))[:, 0] > 0) == test.y)[test.node_type == 0].float().mean() > 0.68


def test_listed_loops_and_repeated_edges_change_nothing():
    conv, x = randomise(HetGTConv(8, 2)), torch.randn(3, 8)
    plain = conv(x, torch.tensor([[0], [1]]), torch.tensor([0]))
    assert plain.isfinite().all()  # type 1 is absent, and node 2 has no neighbour
    assert_close(conv(x, torch.tensor([[0, 0, 1, 2], [1, 1, 1, 2]]), torch.tensor([0, 0, 1, 99])), plain)


@pytest.mark.parametrize("nodes", [0, 1, 3])
@pytest.mark.parametrize("edge_types", [0, 2])
def test_runs_without_edges(nodes, edge_types):
    none = torch.zeros(2, 0, dtype=torch.long)
    out = HetGT(8, 1, 2, edge_types)(torch.randn(nodes, 8), none, none[0])
    assert out.shape == (nodes, 8) and out.isfinite().all()


def test_subgraphs_are_built_once_per_forward():
    with mock.patch.object(hetgt, "build_subgraphs", wraps=subgraphs.build_subgraphs) as build:
        HetGT(8, 3, 2)(*inputs(state_batch(4)))
    assert build.call_count == 1


def test_passes_ptr_where_torch_scatter_is_installed(monkeypatch):
    """PyG hands `segment` to torch_scatter. Here that call gets a stand-in, unless the package is really there."""
    model, data = randomise(HetGT(8, 1, 2)), state_batch(4, 3)
    segment_csr = mock.Mock(side_effect=lambda src, ptr, reduce: torch.segment_reduce(src, reduce, offsets=ptr))
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", False)
    expected = model(*inputs(data))
    monkeypatch.setattr(torch_geometric.typing, "WITH_TORCH_SCATTER", True)
    monkeypatch.setattr("torch_geometric.utils._segment.torch_scatter", mock.Mock(segment_csr=segment_csr))
    assert_close(model(*inputs(data)), expected)
    assert [call.kwargs["reduce"] for call in segment_csr.call_args_list] == ["max", "sum", "sum"]


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("attention", ["additive", "dot"])
def test_autocast_stays_close(dtype, attention):
    model, data = HetGT(8, 2, 2, attention=attention), state_batch(5, 2)
    with torch.autocast("cpu", dtype):
        out = model(*inputs(data))
    out.sum().backward()
    torch.testing.assert_close(out.float(), model(*inputs(data)), atol=0.15, rtol=0)
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_survives_copying_and_saving(tmp_path):
    model, data = randomise(HetGT(8, 2, 2, [0, 1, 3], aggregation="dense", dropout=0.5)).eval(), state_batch(4, 2)
    save_model(model, tmp_path / "model")
    for other in (copy.deepcopy(model), pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model")):
        assert torch.equal(other(*inputs(data)), model(*inputs(data)))
    assert not torch.equal(model.train()(*inputs(data)), other(*inputs(data)))


@pytest.mark.parametrize("model", [HetGT(8, 2, 2, aggregation="dense"), GraphToSequence(9, 8, 1, 2, node_types=2)])
def test_reset_parameters_reaches_every_parameter(model):
    before = copy.deepcopy(randomise(model).state_dict())
    model.reset_parameters()
    assert not [name for name, tensor in model.state_dict().items() if torch.equal(tensor, before[name])]


def test_compiles_once_for_all_batches():
    torch.compiler.reset()
    model = HetGT(8, 2, 2)
    compiled = torch.compile(model, dynamic=True, backend="eager")
    compiled(*inputs(state_batch(5, 7, 9, 3)))
    with torch.compiler.set_stance("fail_on_recompile"):
        for data in (state_batch(4, 6), state_batch(3, 11, 2, 6)):
            assert_close(compiled(*inputs(data)), model(*inputs(data)))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"edge_type": torch.tensor([5])}, r"'edge_type' holds 5.*\[0, 1\]"),
        ({"edge_type": torch.tensor([0, 1])}, "'edge_type' must be integers of shape"),
        ({"edge_type": None}, "'edge_type' must be"),
        ({"edge_index": torch.tensor([[0], [3324]])}, "names node 3324"),
        ({"edge_index": torch.tensor([[-1], [0]])}, "names node -1"),
        ({"edge_index": torch.tensor([[0.0], [1.0]])}, "'edge_index' must be integers"),
        ({"batch": torch.tensor([0, 1, 1])}, "two different graphs"),
        ({"batch": torch.tensor([0, 0])}, "'batch' must be"),
        ({"x": torch.randn(3, 5)}, "'x'"),
    ],
)
def test_refuses_bad_input(change, message):
    good = {"x": torch.randn(3, 8), "edge_index": torch.tensor([[0], [1]]), "edge_type": torch.tensor([0])}
    with pytest.raises(ValueError, match=message):
        HetGTConv(8, 2)(**good | change)


@pytest.mark.parametrize(
    "change",
    [{"heads": 3}, {"edge_types": [0, 0]}, {"edge_types": -1}, {"attention": "gat"}, {"aggregation": "sum"}],
)
def test_refuses_bad_arguments(change):
    with pytest.raises(ValueError, match=next(iter(change))):
        HetGT(**{"channels": 8, "num_layers": 1, "heads": 2} | change)
