from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.data import Batch, Data
from torch_geometric.transforms import Compose

from pyg_ext.nn import Graphormer
from pyg_ext.ops import PairLayout, fused
from pyg_ext.transforms import AddDegree, AddEdgeSequences, AddShortestPaths
from tests import graphormer_oracle as oracle
from tests.graphs import (
    assert_same_with_gradients,
    chain,
    graph,
    multigraphs,
    random_batch,
    random_graph,
    randomise,
    run,
    with_features,
)

READOUTS = [None, "token", "mean", "sum", "max"]
precompute = Compose([AddDegree(), AddEdgeSequences()])


def small(num_layers=2, **options):
    return randomise(Graphormer(4, 8, num_layers, 3, **{"heads": 2, "edge_dim": 3, **options})).eval()


@pytest.mark.parametrize("readout", READOUTS)
@pytest.mark.parametrize("paths", ["all", "one"])
def test_equals_the_oracle(backend, readout, paths):
    model = small(readout=readout, paths=paths, max_degree=2, max_dist=2, max_hops=2).double()
    batch = random_batch(6, 1, 4, dtype=torch.float64)
    expected = torch.cat([oracle.model(model, data) for data in batch.to_data_list()])
    assert_same_with_gradients(run(model, batch), expected, list(model.parameters()))


def test_gradcheck(backend):
    model, batch = small(readout="token").double(), random_batch(3, 2, dtype=torch.float64)
    own_bias = torch.randn(13, 1, dtype=torch.float64)
    assert torch.autograd.gradcheck(
        lambda x, edge_attr, bias: model(x, batch.edge_index, edge_attr, batch.batch, attn_bias=bias),
        [tensor.requires_grad_() for tensor in (batch.x, batch.edge_attr, own_bias)],
    )


@pytest.mark.parametrize("readout", READOUTS)
def test_output_does_not_depend_on_the_batch(backend, readout):
    graphs = [
        random_graph(2),
        random_graph(70),
        with_features(graph(1, [])),
        with_features(graph(3, [])),
        random_graph(4),
    ]
    model = small(readout=readout)
    together = run(model, Batch.from_data_list(graphs))
    assert together.shape == (5 if readout else 80, 3)
    torch.testing.assert_close(together, torch.cat([run(model, data) for data in graphs]), atol=1e-4, rtol=0)
    assert all(gradient.isfinite().all() for gradient in torch.autograd.grad(together.sum(), list(model.parameters())))


@given(multigraphs(), st.randoms())
def test_output_does_not_depend_on_numbering(data, random):
    data, model = with_features(data), small()
    nodes, edges = (
        torch.tensor(random.sample(range(n), n), dtype=torch.long) for n in (data.num_nodes, data.num_edges)
    )
    renumbered = model(data.x[nodes], nodes.argsort()[data.edge_index[:, edges]], data.edge_attr[edges])
    torch.testing.assert_close(renumbered, run(model, data)[nodes], atol=1e-4, rtol=0)


@pytest.mark.parametrize("paths", ["all", "one"])
def test_edges_need_not_be_grouped_by_graph(backend, paths):
    model, batch = small(paths=paths), Batch.from_data_list([with_features(chain(4)), with_features(chain(5))])
    order = torch.randperm(batch.num_edges)
    shuffled = model(batch.x, batch.edge_index[:, order], batch.edge_attr[order], batch.batch)
    torch.testing.assert_close(shuffled, run(model, batch))


def test_precomputed_structure_is_used(monkeypatch):
    model, batch = small(paths="one"), precompute(random_batch(5, 7))
    expected = run(model, batch)
    for search in ("paths", "distances"):
        monkeypatch.delattr(f"pyg_ext.ops.kernels.search.{search}")
    given = {name: batch[name] for name in ("spd", "hops", "in_degree", "out_degree")}
    assert torch.equal(run(model, batch, **given), expected)
    assert not torch.equal(run(model, batch, **{**given, "in_degree": batch.in_degree + 1}), expected)


@given(multigraphs(), multigraphs())
def test_structure_of_another_graph_is_refused_unless_it_fits(first, second):
    first, model = precompute(first), small(paths="one")
    second = precompute(with_features(second))
    if torch.equal(first.spd, second.spd):
        assert torch.equal(run(model, second, spd=first.spd), run(model, second))
    else:
        with pytest.raises(ValueError, match="run AddEdgeSequences again"):
            run(model, second, spd=first.spd)


@pytest.mark.parametrize(
    ("name", "change"),
    [
        ("spd", lambda data: data.subgraph(torch.tensor([0, 1, 2]))),
        ("spd", lambda data: data.edge_subgraph(torch.arange(1, 8))),
        ("spd", lambda data: data.update({"edge_index": torch.tensor([2, 0, 1, 3, 4])[data.edge_index]})),
        ("spd", lambda data: data.update({"spd": data.spd.long() + 2**16})),
        ("hops", lambda data: data.edge_subgraph(torch.arange(8).flip(0))),
        ("hops", lambda data: data.edge_subgraph(torch.arange(9) % 8)),
        ("hops", lambda data: data.update({"hops": data.hops + 1000})),
        ("hops", lambda data: data.update({"hops": data.hops[:, :2]})),
        ("in_degree", lambda data: data.edge_subgraph(torch.arange(9) % 8)),
    ],
)
def test_stale_structure_names_its_transform(name, change):
    data = change(precompute(with_features(chain(5))))
    transform = {"spd": "AddShortestPaths", "hops": "AddEdgeSequences", "in_degree": "AddDegree"}[name]
    with pytest.raises(ValueError, match=f"'{name}' does not fit.*run {transform}"):
        run(small(paths="one" if name == "hops" else "all"), data, **{name: data[name]})


def test_bias_is_built_once_and_cost_is_linear_in_graphs():
    model, batch = small(num_layers=6), random_batch(*[25] * 64)
    with (
        mock.patch.object(fused, "path_mean", wraps=fused.path_mean) as path_mean,
        mock.patch.object(fused, "attention", wraps=fused.attention) as attention,
    ):
        run(model, batch)
    assert path_mean.call_count == 1
    assert [call.args[1].shape for call in attention.call_args_list] == [(64 * 25**2, 2)] * 6


def test_own_bias_can_isolate_nodes(backend):
    model, data = small(), random_graph(5)
    queries, keys = PairLayout.from_batch(torch.zeros(5, dtype=torch.long)).pair_index()
    bias = torch.zeros(25, 1).masked_fill(((queries != keys) | (queries == 4))[:, None], -torch.inf)
    before = run(model, data, attn_bias=bias)
    data.x[0] += 1
    after = run(model, data, attn_bias=bias)
    assert before.isfinite().all() and torch.equal(before[1:], after[1:]) and not torch.equal(before[0], after[0])


def test_node_emb_is_added_to_the_embedded_input():
    model, data, shift = small(readout="token"), random_graph(5), torch.randn(5, 4)
    expected = model(data.x + shift, data.edge_index, data.edge_attr)
    torch.testing.assert_close(run(model, data, node_emb=shift @ model.embedding.linear.weight.T), expected)


@pytest.mark.parametrize("readout", [None, "token"])
def test_with_every_encoding_off_edges_do_not_matter(backend, readout):
    model, data = small(max_degree=None, max_dist=None, edge_dim=None, readout=readout), random_graph(5)
    assert torch.equal(run(model, data), model(data.x, data.edge_index[:, :0]))


def test_takes_the_arguments_of_gat():
    data = random_graph(5)
    assert Graphormer(4, 16, 2)(data.x, data.edge_index).shape == (5, 16)
    lazy = Graphormer(-1, 16, 2, 7)
    assert lazy(data.x, data.edge_index).shape == (5, 7)
    assert lazy.config["in_channels"] == 4


@pytest.mark.parametrize("readout", ["token", "mean", "max"])
def test_empty_graphs_keep_their_rows(backend, readout):
    data, model = random_graph(3), small(readout=readout)
    out = model(data.x, data.edge_index, data.edge_attr, torch.ones(3, dtype=torch.long), batch_size=3)
    assert out.shape == (3, 3) and out.isfinite().all()
    torch.testing.assert_close(out[1:2], run(model, data))


def test_float_features_are_not_rounded_or_changed():
    model, data = small(), random_graph(3)
    before = data.clone()
    assert torch.equal(run(model, data), run(model, data))
    assert torch.equal(data.x, before.x) and torch.equal(data.edge_attr, before.edge_attr)
    for name in ("x", "edge_attr"):
        assert not torch.equal(run(model, data), run(model, before.clone().update({name: before[name] + 0.01})))


@pytest.mark.parametrize(("edge_dim", "edge_attr"), [(1, [0.5, 2.0]), ([3], [0, 2])])
def test_one_dimensional_edge_attr(edge_dim, edge_attr):
    model, data, edge_attr = small(edge_dim=edge_dim), with_features(chain(2)), torch.tensor(edge_attr)
    assert torch.equal(model(data.x, data.edge_index, edge_attr), model(data.x, data.edge_index, edge_attr[:, None]))


def test_categorical_columns_have_rows_of_their_own():
    model, edges = Graphormer([601, 601], 8, 1, heads=2), torch.empty(2, 0, dtype=torch.long)
    outputs = torch.cat([model(torch.tensor([x]), edges) for x in ([600, 0], [0, 600], [0, 88], [0, 0])])
    assert len(outputs.unique(dim=0)) == 4
    for value in (601, -1):
        with pytest.raises(ValueError, match=rf"x\[1, 0\] is {value}.*0 to 600"):
            model(torch.tensor([[0, 0], [value, 0]]), edges)


def test_bad_input_says_what_to_pass():
    data = random_graph(4)
    for changes, message in [
        ({"x": None}, r"torch.ones\(num_nodes, 1\)"),
        ({"x": data.x.long()}, "list of their counts"),
        ({"edge_attr": None}, "pass 'edge_attr'"),
        ({"batch": torch.tensor([0, 1, 0, 1])}, "'batch' must be sorted"),
        ({"edge_index": data.edge_index + 3324}, "out of range for 4 nodes"),
        ({"attn_bias": torch.zeros(4, 4)}, "'attn_bias' must be floats of shape"),
        ({"node_emb": torch.zeros(8)}, "'node_emb' must have shape"),
        ({"hops": precompute(data).hops}, "paths='one'"),
    ]:
        with pytest.raises(ValueError, match=message):
            small()(**{"x": data.x, "edge_index": data.edge_index, "edge_attr": data.edge_attr, **changes})
    with pytest.raises(ValueError, match="integer categories"):
        run(Graphormer([3] * 4, 8, 1), data)
    with pytest.raises(ValueError, match=r"4 nodes.*max_nodes=3"):
        run(small(max_nodes=3), data)


def test_triangle_attributes_are_not_confused():
    triangle = with_features(graph(3, [(0, 1), (1, 2), (2, 0)]))
    model, batch = small(paths="one"), Batch.from_data_list([precompute(triangle)] * 2)
    out = run(model, batch, spd=batch.spd, hops=batch.hops, in_degree=batch.in_degree, out_degree=batch.out_degree)
    torch.testing.assert_close(out, run(model, triangle).repeat(2, 1))


def test_chain_of_600(backend):
    data = AddShortestPaths()(with_features(chain(600)))
    assert run(small(num_layers=1), data, spd=data.spd).isfinite().all()


@pytest.mark.parametrize("dtype", [torch.bfloat16, torch.float16])
@pytest.mark.parametrize("paths", ["all", "one"])
def test_autocast(device, dtype, paths):
    model, batch = small(readout="token", paths=paths, mask_dist=3).to(device), random_batch(5, 9, 1).to(device)
    with torch.autocast(device.type, dtype):
        out = run(model, batch)
    out.sum().backward()
    assert out.dtype == dtype and all(parameter.grad.isfinite().all() for parameter in model.parameters())
    torch.testing.assert_close(out.float(), run(model, batch), atol=0.05, rtol=0.05)


def test_compiles_for_batches_of_changing_shape():
    torch.compiler.reset()
    model = randomise(Graphormer([5, 3], 8, 1, 2, heads=2, edge_dim=3, readout="token"))
    compiled = torch.compile(model, dynamic=True)
    for step, sizes in enumerate([(5, 9, 3), (4, 30), (7, 2, 2, 11, 6)]):
        batch = random_batch(*sizes)
        data = Data(torch.randint(3, (batch.num_nodes, 2)), batch.edge_index, batch.edge_attr, batch=batch.batch)
        with torch.compiler.set_stance("fail_on_recompile" if step else "default"):
            outputs = run(compiled, data), run(model, data)
            results = [(out, *torch.autograd.grad(out.square().sum(), list(model.parameters()))) for out in outputs]
        torch.testing.assert_close(*results, atol=1e-4, rtol=1e-4)
