import pickle

import pytest
import torch
import torch.nn.functional as F

from pyg_ext.io import load_model, save_model
from pyg_ext.nn import GraphToSequence
from tests import hetgt_oracle as oracle
from tests.graphs import assert_same_with_gradients, randomise
from tests.typed_graphs import inputs, token_batch

TARGET = torch.tensor([[4, 5, 6, 4, 5, 2], [7, 2, 0, 0, 0, 0], [3, 3, 8, 2, 0, 0]])


def model_of(copy=True, layers=2, **options):
    return randomise(GraphToSequence(9, 8, layers, 2, copy=copy, **options)).double().eval()


def three_graphs():
    data = token_batch(6, 1, 3)
    data.x = torch.tensor([4, 5, 6, 5, 4, 5, 7, 3, 3, 4])  # repeats, and runs that the targets follow
    return data


@pytest.mark.parametrize("copy", [True, False])
def test_matches_plain_loops(copy):
    model, data = model_of(copy), three_graphs()
    expected = [
        oracle.sentence_log_probs(model, graph.x.tolist(), graph.edge_index, graph.edge_type, target)
        for graph, target in zip(data.to_data_list(), TARGET.tolist(), strict=True)
    ]
    log_probs = model(*inputs(data), TARGET)
    assert_same_with_gradients(log_probs, torch.stack(expected), list(model.parameters()))
    torch.testing.assert_close(log_probs.exp().sum(2), torch.ones(3, 6).double())


@pytest.mark.parametrize("copy", [True, False])
def test_loss_without_smoothing_is_the_likelihood_of_forward(copy):
    model, data = model_of(copy), three_graphs()
    expected = F.nll_loss(model(*inputs(data), TARGET).mT, TARGET, ignore_index=0)
    assert_same_with_gradients(model.loss(*inputs(data), TARGET, label_smoothing=0), expected, list(model.parameters()))


def test_smoothing_spreads_over_all_but_the_right_token_and_padding():
    model, data = model_of(copy=False), three_graphs()
    wanted = torch.full((3, 6, 9), 0.1 / 7).double().scatter(2, TARGET[..., None], 0.9)
    wanted[..., 0] = 0
    expected = -(wanted * model(*inputs(data), TARGET)).sum(2)[TARGET != 0].mean()
    torch.testing.assert_close(model.loss(*inputs(data), TARGET), expected)


def test_sentences_can_share_an_encoded_graph():
    model, data, graphs = model_of(), three_graphs(), [2, 0, 2]
    repeated = type(data).from_data_list([data[graph] for graph in graphs])
    shared = model.loss(*inputs(data), TARGET, target_graph=torch.tensor(graphs))
    torch.testing.assert_close(shared, model.loss(*inputs(repeated), TARGET))


def test_interleaved_graphs_give_the_same_result():
    model, data, order = model_of(node_types=3), three_graphs(), torch.tensor([7, 0, 1, 6, 8, 2, 3, 9, 4, 5])
    types = torch.randint(3, (10,))
    mixed = data.x[order], order.argsort()[data.edge_index], data.edge_type, data.batch[order]
    expected = model(*inputs(data), TARGET, node_type=types)
    torch.testing.assert_close(model(*mixed, TARGET, node_type=types[order]), expected)
    assert not torch.allclose(model(*inputs(data), TARGET, node_type=2 - types), expected)


@pytest.mark.parametrize(
    ("copy", "beam_size", "length_penalty"), [(True, 1, 0), (True, 3, 0), (False, 3, 1), (True, 12, 1)]
)
def test_search_matches_one_written_with_lists(copy, beam_size, length_penalty):
    """With a beam of 1, the oracle is greedy decoding."""
    model, data = model_of(copy, layers=1), token_batch(5, 1, 3, 4)
    model.output_bias.data[2] += 1

    def search(graph):
        @torch.no_grad()
        def next_log_probs(prefix):
            return dict(list(enumerate(model(*inputs(graph), torch.tensor([[*prefix, 0]]))[0, -1].tolist()))[2:])

        return oracle.beam_search(next_log_probs, 2, beam_size, 5, length_penalty)

    expected = [search(graph) for graph in data.to_data_list()]
    for cache in (True, False):
        options = {"beam_size": beam_size, "max_length": 5, "length_penalty": length_penalty, "cache": cache}
        assert model.generate(*inputs(data), **options) == expected


def test_search_stops_at_the_limit_if_nothing_ends():
    model, data = model_of(dropout=0.5).train(), token_batch(3, 2)
    model.output_bias.data[2] = -1e4
    found = model.generate(*inputs(data), max_length=7)
    assert [len(ids) for ids in found] == [7, 7] and min(map(min, found)) > 2
    assert model.generate(*inputs(data), max_length=7) == found  # no dropout
    assert all(module.training for module in model.modules())


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
def test_trains_and_searches_under_autocast(dtype, device):
    model, data = GraphToSequence(9, 8, 1, 2, dropout=0.1, attn_dropout=0.1).to(device), three_graphs().to(device)
    with torch.autocast(device.type, dtype):
        loss = model.loss(*inputs(data), TARGET.to(device))
        assert model(*inputs(data), TARGET.to(device)).isfinite().all()
        assert len(model.generate(*inputs(data), max_length=4)) == 3
    loss.backward()
    assert all(parameter.grad.isfinite().all() for parameter in model.parameters())


def test_survives_pickling_and_saving(tmp_path):
    model, data = model_of(decoder_layers=1, decoder_heads=4).float(), three_graphs()
    save_model(model, tmp_path / "model")
    for other in (pickle.loads(pickle.dumps(model)), load_model(tmp_path / "model")):
        assert torch.equal(other(*inputs(data), TARGET), model(*inputs(data), TARGET))


def test_compiles_once_for_all_batches():
    torch.compiler.reset()
    model = model_of(layers=1)
    compiled = torch.compile(model, dynamic=True, backend="eager")
    compiled(*inputs(token_batch(5, 7, 11)), TARGET)
    with torch.compiler.set_stance("fail_on_recompile"):
        arguments = *inputs(token_batch(4, 6)), TARGET[:2, :5].clone()
        torch.testing.assert_close(compiled(*arguments), model(*arguments))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"x": torch.full((10,), 9)}, "'x' holds 9"),
        ({"x": torch.randn(10)}, "'x' must be"),
        ({"target": TARGET[:2]}, "2 rows for 3 graphs"),
        ({"target": TARGET - 1}, "'target' holds -1"),
        ({"target": TARGET.flip(1)}, "only at its end"),
        ({"target_graph": torch.tensor([0, 1, 3])}, "'target_graph' holds 3"),
        ({"node_type": torch.zeros(10).long()}, "'node_types'"),
        ({"batch": torch.tensor([0] * 7 + [2] * 3)}, "Graph 1 of 'batch' has no nodes"),
    ],
)
def test_refuses_bad_input(change, message):
    good = dict(zip(("x", "edge_index", "edge_type", "batch"), inputs(three_graphs()), strict=True), target=TARGET)
    with pytest.raises(ValueError, match=message):
        model_of().loss(**good | change)
