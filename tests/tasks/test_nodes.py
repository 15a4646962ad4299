import math
import pickle
import shutil
from copy import deepcopy
from unittest import mock

import pytest
import torch
from torch import nn
from torch_geometric.data import Data
from torch_geometric.datasets import WebKB
from torch_geometric.nn import GAT, GCN, MLP, GraphSAGE

from pyg_ext.losses import ClusterSCLLoss
from pyg_ext.nn import Graphormer
from pyg_ext.tasks import fit_node_classifier
from tests.shared_data import shared_path

LOSSES = ["ce", "supcon", "clusterscl"]


class FeaturesOnly(nn.Module):
    def __init__(self, network):
        super().__init__()
        self.network = network

    def forward(self, x, edge_index):
        return self.network(x)


ENCODERS = {
    "GCN": lambda: GCN(6, 16, 2, dropout=0.2),
    "GAT": lambda: GAT(6, 16, 2, heads=2, dropout=0.2),
    "lazy GraphSAGE": lambda: GraphSAGE(-1, 16, 2),
    "MLP with batch norm": lambda: FeaturesOnly(MLP([6, 16, 16])),
    "Graphormer": lambda: Graphormer(6, 16, 1, heads=2),
}


def communities(noise=0.3):
    """Three classes of 30 nodes, linked within their class, with noisy one-hot features."""
    y, source = torch.arange(90) % 3, torch.arange(90).repeat(3)
    edge_index = torch.stack([source, 3 * torch.randint(30, (270,)) + y[source]])
    part = torch.arange(90) // 30
    masks = {name: part == index for index, name in enumerate(["train_mask", "val_mask", "test_mask"])}
    return Data(torch.eye(6)[y] + noise * torch.randn(90, 6), edge_index, y=y, **masks)


def fit(encoder, data, loss="clusterscl", **settings):
    quick = {"contrastive_epochs": 4, "epochs": 8, "progress": False}
    return fit_node_classifier(encoder, data, loss, **{**quick, **settings})


def same_weights(first, second):
    return all(map(torch.equal, first.state_dict().values(), second.state_dict().values()))


@pytest.mark.parametrize("loss", LOSSES)
@pytest.mark.parametrize("name", ENCODERS)
def test_any_encoder_learns_and_the_scores_are_the_models(name, loss):
    data, encoder = communities(noise=0.2), ENCODERS[name]()
    result = fit(encoder, data, loss, epochs=20)
    correct = pickle.loads(pickle.dumps(result.model))(data.x, data.edge_index).argmax(1) == data.y
    assert result.model.encoder is encoder and not any(module.training for module in result.model.modules())
    assert result.valid_accuracy == correct[data.val_mask].sum().item() / 30
    assert result.test_accuracy == correct[data.test_mask].sum().item() / 30 > 0.8
    assert (result.cluster is not None) == (loss == "clusterscl")


@pytest.mark.parametrize("loss", LOSSES[1:])
def test_stage_one_alone_separates_the_classes(loss):
    data = communities()
    data.x[:, 3:] *= 8  # noise that an untrained encoder passes on
    encoder = FeaturesOnly(nn.Linear(6, 8))
    untrained = fit(deepcopy(encoder), data, loss, lr=1e-9, freeze_encoder=True)
    trained = fit(encoder, data, loss, lr=0.05, contrastive_epochs=40, epochs=1, freeze_encoder=True)
    assert trained.test_accuracy > untrained.test_accuracy + 0.2


def test_stops_early_and_keeps_the_best_epoch():
    result = fit(GCN(6, 16, 2), communities(noise=2), epochs=500, patience=5)
    scores = [epoch["valid"] for epoch in result.history if epoch["stage"] == 2]
    assert len(scores) == scores.index(max(scores)) + 1 + 5
    assert result.valid_accuracy == max(scores)


def test_a_frozen_encoder_leaves_stage_two_as_it_entered():
    data, start = communities(), ENCODERS["MLP with batch norm"]()
    frozen, tuned = (fit(deepcopy(start), data, freeze_encoder=freeze).model.encoder for freeze in (True, False))
    with mock.patch("pyg_ext.tasks.nodes._Trainer.classify"):
        after_stage_one = fit(deepcopy(start), data).model.encoder
    assert same_weights(frozen, after_stage_one)
    assert not same_weights(frozen, start) and not same_weights(frozen, tuned)
    assert all(parameter.requires_grad for parameter in frozen.parameters())


@pytest.mark.parametrize("dropout", [False, True])
def test_stage_one_trains_batch_norm_and_drops_out_only_if_asked(dropout):
    network, modes = nn.Sequential(nn.Linear(6, 8), nn.BatchNorm1d(8), nn.Dropout()), set()
    network.register_forward_pre_hook(lambda *_: modes.add((network[1].training, network[2].training)))
    fit(FeaturesOnly(network), communities(), contrastive_dropout=dropout, freeze_encoder=True)
    assert modes == {(False, False), (True, dropout)}


def test_prototypes_are_reset_from_all_nodes_around_every_epoch():
    original = ClusterSCLLoss.reset_prototypes
    with mock.patch.object(ClusterSCLLoss, "reset_prototypes", autospec=True, side_effect=original) as reset:
        result = fit(GCN(6, 16, 2), communities(), num_clusters=5)
    assert [(len(call.args[1]), len(call.args[2].unique())) for call in reset.call_args_list] == [(90, 5)] * 5
    assert result.cluster.shape == (90,)


def test_the_seed_decides_and_the_callers_data_and_random_state_stay():
    data, start = communities(), ENCODERS["GCN"]()
    before, state = data.clone(), torch.get_rng_state()
    first, again, other = (fit(deepcopy(start), data, seed=seed).model for seed in (1, 1, 2))
    assert same_weights(first, again) and not same_weights(first, other)
    assert torch.equal(state, torch.get_rng_state())
    torch.testing.assert_close(data.to_dict(), before.to_dict())


def test_test_labels_have_no_influence():
    data, start = communities(noise=1), ENCODERS["GCN"]()
    changed = data.clone()
    changed.y[data.test_mask] = 0
    assert same_weights(fit(deepcopy(start), data).model, fit(deepcopy(start), changed).model)


def test_split_picks_the_column():
    data, start = communities(), ENCODERS["GCN"]()
    stacked = data.clone()
    stacked.train_mask = torch.stack([data.val_mask, data.train_mask], 1)
    stacked.val_mask = torch.stack([data.train_mask, data.val_mask], 1)
    assert same_weights(fit(deepcopy(start), data).model, fit(deepcopy(start), stacked, split=1).model)


def test_float64_column_labels_and_no_test_nodes():
    data = communities()
    data.x, data.y, data.test_mask = data.x.double(), data.y[:, None].int(), torch.zeros(90, dtype=torch.bool)
    result = fit(GCN(6, 16, 2).double(), data)
    assert result.valid_accuracy > 0.8 and math.isnan(result.test_accuracy)


def test_autocast_follows_float32_training():
    data, start = communities(), GCN(6, 16, 2)
    expected = fit(deepcopy(start), data)
    with torch.autocast("cpu", torch.bfloat16):
        result = fit(start, data)
    assert result.history[3]["train_loss"] == pytest.approx(expected.history[3]["train_loss"], abs=0.02)
    assert result.model(data.x, data.edge_index).dtype == torch.float32


def test_unlabelled_nodes_in_a_mask_are_left_out_with_a_warning():
    data = communities()
    data.y[:2] = -1
    with pytest.warns(UserWarning, match="'train_mask' selects 2"):
        assert fit(GCN(6, 16, 2), data).test_accuracy > 0.8


def test_texas_with_a_class_of_one_training_node_or_none(tmp_path):
    shutil.copytree(shared_path("data", "nodes", "texas"), tmp_path / "texas", copy_function=shutil.copyfile)
    for folder in (tmp_path / "texas", tmp_path / "texas" / "raw"):
        folder.chmod(0o755)
    data = WebKB(tmp_path, "texas")[0]
    members = data.train_mask[data.y == 1].sum(0).tolist()
    for split in (members.index(1), members.index(0)):
        result = fit(GraphSAGE(-1, 16, 1), data, split=split, temperature=0.005, num_clusters=60)
        assert all(math.isfinite(epoch["train_loss"]) for epoch in result.history)
        assert result.valid_accuracy > 0.5


@pytest.mark.parametrize("progress", [True, False])
def test_progress_goes_to_standard_error(capsys, progress):
    fit(GCN(6, 16, 2), communities(), progress=progress)
    printed = capsys.readouterr()
    assert not printed.out and ("Stage 1" in printed.err and "Stage 2" in printed.err) == progress


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("loss", "triplet"),
        ("split", 1),
        ("split", -1),
        ("num_clusters", 0),
        ("batch_size", 0),
        ("lr", 0),
        ("temperature", 0),
        ("epochs", 0),
    ],
)
def test_bad_settings_are_named(name, value):
    with pytest.raises(ValueError, match=f"'{name}'"):
        fit(GCN(6, 16, 2), communities(), **{name: value})


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("val_mask", None),
        ("val_mask", torch.zeros(90, dtype=torch.bool)),
        ("train_mask", torch.arange(30)),
        ("y", torch.ones(90)),
        ("x", torch.full((90, 6), math.nan)),
        ("edge_index", torch.tensor([[0], [90]])),
    ],
)
def test_bad_data_is_named(name, value):
    data = communities()
    setattr(data, name, value)
    with pytest.raises(ValueError, match=f"'{name}'"):
        fit(GCN(6, 16, 2), data)


def test_an_encoder_that_pools_is_refused():
    with pytest.raises(ValueError, match=r"'encoder' must return floats of shape \[90, channels\]"):
        fit(Graphormer(6, 16, 1, heads=2, readout="mean"), communities())
