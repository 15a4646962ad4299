import pytest
import torch
from torch_geometric.utils import scatter

from pyg_ext.nn import GraphormerConv, GraphormerLayer
from tests import graphormer_oracle as oracle
from tests.graphs import assert_same_with_gradients, random_batch, randomise, run


@pytest.mark.parametrize("norm_first", [True, False])
def test_layer_equals_the_oracle(backend, norm_first):
    layer = randomise(GraphormerLayer(6, 2, ffn_channels=5, norm_first=norm_first)).double()
    x, bias = (torch.randn(shape, dtype=torch.float64, requires_grad=True) for shape in [(7, 6), (25, 2)])
    expected = torch.cat([oracle.layer(layer, x[:3], bias[:9]), oracle.layer(layer, x[3:], bias[9:])])
    actual = layer(x, bias, torch.tensor([0, 0, 0, 1, 1, 1, 1]))
    assert_same_with_gradients(actual, expected, [x, bias, *layer.parameters()])


@pytest.mark.parametrize("paths", ["all", "one"])
def test_conv_equals_the_oracle(backend, paths):
    conv = randomise(GraphormerConv(4, 2, edge_dim=3, paths=paths)).double()
    batch = random_batch(6, 1, 4, dtype=torch.float64)
    expected = [oracle.layer(conv.layer, *oracle.encode(conv.encodings, data.x, data)) for data in batch.to_data_list()]
    assert_same_with_gradients(run(conv, batch), torch.cat(expected), list(conv.parameters()))


def test_attention_weights_follow_gatconv():
    conv, batch = randomise(GraphormerConv(4, 2, edge_dim=3)), random_batch(2, 3)
    out, (pairs, weights) = run(conv, batch, return_attention_weights=True)
    torch.testing.assert_close(out, run(conv, batch, return_attention_weights=False))
    assert pairs[:, :4].tolist() == [[0, 1, 0, 1], [0, 0, 1, 1]]
    torch.testing.assert_close(scatter(weights, pairs[1]), torch.ones(5, 2))


def test_attention_weights_of_a_fully_masked_row_are_zero():
    layer, x, bias = GraphormerLayer(4, 2), torch.randn(2, 4), torch.tensor([[-torch.inf]] * 3 + [[0.0]])
    out, (_, weights) = layer(x, bias, return_attention_weights=True)
    assert weights[:, 0].tolist() == [0, 0, 0, 1]
    torch.testing.assert_close(out, layer(x, bias))


@pytest.mark.parametrize("option", ["dropout", "attn_dropout", "ffn_dropout"])
def test_dropout_acts_in_training_only(backend, option):
    layer, x = GraphormerLayer(8, 2, **{option: 0.5}), torch.randn(6, 8)
    assert not torch.equal(layer(x), layer(x))
    assert torch.equal(layer.eval()(x), layer(x))


def test_bad_arguments_are_named():
    with pytest.raises(ValueError, match="multiple of 'heads'"):
        GraphormerLayer(10, 4)
    with pytest.raises(ValueError, match=r"'x' must have shape \[rows, 8\]"):
        GraphormerLayer(8, 2)(torch.randn(3, 5))
    with pytest.raises(ValueError, match="'x' has 3 nodes, but 'batch'"):
        GraphormerLayer(8, 2)(torch.randn(3, 8), batch=torch.tensor([0, 0]))
