import json

import numpy as np
import pytest
import torch

from benchmarks.leaderboard import mol, pcqm4mv2, zinc
from pyg_ext import options
from pyg_ext.io import load_model, save_model
from pyg_ext.io.ogb import import_ogb
from pyg_ext.presets import CPU_CHANGES, MOLECULE_PRESETS, PUBLISHED_PRESETS
from pyg_ext.tasks import load_run
from pyg_ext.tasks.leaderboard import leaderboard_recipe
from tests.commands import fail, succeed
from tests.molecule_files import ACTIVE, SMILES, VALUES, write_table
from tests.ogb_folders import write_ogbg, write_pcqm4mv2, write_zinc
from tests.shared_data import shared_path

TINY = ["--layers", 2, "--width", 8, "--heads", 2, "--ffn-width", 8, "--epochs", 2, "--no-progress"]


def results_of(script, root, *arguments):
    succeed("--root", root, "--out", root / "out", *TINY, *arguments, command=script.main)
    return json.loads((root / "out" / "results.json").read_text())


def test_reports_what_the_form_asks(tmp_path):
    write_ogbg(tmp_path, "ogbg-molhiv", 1)
    results = results_of(mol, tmp_path, "--runs", 3)
    assert [run["seed"] for run in results["runs"]] == [0, 1, 2]
    for part in ("valid", "test"):
        scores = torch.tensor([run[part] for run in results["runs"]])
        assert (results[f"{part}_mean"], results[f"{part}_std"]) == pytest.approx(
            (float(scores.mean()), float(scores.std()))
        )
    model = tmp_path / "out" / "model-3"
    assert results["parameters"] == sum(parameter.numel() for parameter in load_model(model).parameters())
    given = {"y_true": torch.tensor(ACTIVE[50:])[:, None], "y_pred": load_run(model).predict(SMILES[50:])}
    assert import_ogb("graphproppred").Evaluator("ogbg-molhiv").eval(given)["rocauc"] == results["runs"][2]["test"]

    assert "--resume or --overwrite" in fail("--root", tmp_path, "--out", tmp_path / "out", command=mol.main)
    extended = results_of(mol, tmp_path, "--runs", 4, "--resume")["runs"]
    assert extended[:3] == results["runs"] and extended[3]["seed"] == 3


def test_resuming_outlasts_a_retuned_preset_and_new_options(tmp_path, monkeypatch):
    write_ogbg(tmp_path, "ogbg-molhiv", 1)
    out, new_options = tmp_path / "out", ("optimizer", "mask_dist")
    with monkeypatch.context() as patch:  # as the first release trained, and what it recorded
        patch.setitem(MOLECULE_PRESETS, "cpu", {"dropout": 0.1, "weight_decay": 0.2, "average": 0.1})
        patch.setitem(CPU_CHANGES, "ogbg-molhiv", {"batch_size": 128, "negative_share": 0.15})
        patch.setattr("pyg_ext.options._INCIDENTAL", (*options._INCIDENTAL, *new_options))
        unbroken = results_of(mol, tmp_path, "--runs", 2)["runs"]
        weights = load_model(out / "model-2").state_dict()
        results_of(mol, tmp_path, "--runs", 1, "--overwrite")
    assert not set(new_options) & set(json.loads((out / "run.json").read_text())["settings"])

    resume = ["--root", tmp_path, "--out", out, *TINY, "--resume"]
    assert "optimizer was 'adamw', now 'muon'" in fail(*resume, "--optimizer", "muon", command=mol.main)
    assert "lr was 0.002, now 0.001" in fail(*resume, "--preset", "slim", command=mol.main)
    resumed = results_of(mol, tmp_path, "--runs", 2, "--resume")["runs"]
    assert [run["valid"] for run in resumed] == [run["valid"] for run in unbroken]
    torch.testing.assert_close(load_model(out / "model-2").state_dict(), weights, atol=0, rtol=0)


@pytest.mark.parametrize("mask_dist", [0, 2])
def test_mask_dist_reaches_the_model_and_survives_fine_tuning(tmp_path, mask_dist):
    save_model(leaderboard_recipe("ogbg-molhiv", "cpu", mask_dist=mask_dist).model(1), tmp_path / "model")
    tuning = leaderboard_recipe("ogbg-molhiv", "cpu", init=tmp_path / "model")
    assert (tuning.options.mask_dist, tuning.model(1).mask_dist) == (mask_dist, mask_dist or None)
    assert tuning.options.optimizer == "adamw"
    with pytest.raises(ValueError, match="'mask_dist' is 5"):
        leaderboard_recipe("ogbg-molhiv", "cpu", init=tmp_path / "model", mask_dist=5)


@pytest.mark.parametrize("dataset", ["ogbg-molesol", *CPU_CHANGES])
def test_cpu_preset_takes_any_width_that_8_heads_divide(dataset):
    assert leaderboard_recipe(dataset, "cpu", width=40).model(1).heads == 8
    with pytest.raises(ValueError, match="heads"):
        leaderboard_recipe(dataset, "cpu", width=40, heads=16).model(1)


def test_molpcba_with_missing_labels_and_flag(tmp_path):
    write_ogbg(tmp_path, "ogbg-molpcba", 128)
    results = results_of(mol, tmp_path, "--dataset", "ogbg-molpcba", "--preset", "molpcba-v1", "--runs", 1)
    assert (results["metric"], results["method"], results["test_std"]) == ("ap", "Graphormer + FLAG", None)
    assert 0 < results["test_mean"] <= 1


def test_real_regression_set(tmp_path):
    (tmp_path / "ogbg_molesol").mkdir()
    for entry in shared_path("data", "molecules", "ogbg_molesol").iterdir():
        (tmp_path / "ogbg_molesol" / entry.name).symlink_to(entry)
    results = results_of(mol, tmp_path, "--dataset", "ogbg-molesol", "--runs", 1, "--lr", 0.02)
    assert results["metric"] == "rmse" and results["test_mean"] < 2.31  # that of the training mean


def test_pcqm4mv2_writes_the_best_seeds_submission(tmp_path):
    write_pcqm4mv2(tmp_path)
    results = results_of(pcqm4mv2, tmp_path, "--runs", 2)
    best = "model" if results["runs"][0]["valid"] < results["runs"][1]["valid"] else "model-2"
    expected = load_run(tmp_path / "out" / best).predict([SMILES[index] for index in (57, 50, 53)])[:, 0]
    assert results["test_mean"] is None
    torch.testing.assert_close(torch.from_numpy(np.load(tmp_path / "out" / pcqm4mv2.SUBMISSION)["y_pred"]), expected)


def test_full_size_submission_goes_through_ogb(tmp_path):
    predictions = torch.rand(pcqm4mv2.TEST_DEV_SIZE, 1, dtype=torch.float64)
    pcqm4mv2.write_submission(import_ogb("lsc").PCQM4Mv2Evaluator(), predictions, tmp_path)
    assert np.array_equal(np.load(tmp_path / pcqm4mv2.SUBMISSION)["y_pred"], predictions[:, 0].float())


def test_zinc_in_both_layouts(tmp_path):
    write_zinc(tmp_path)
    assert results_of(zinc, tmp_path, "--runs", 1)["test_mean"] < 200
    table = write_table(tmp_path / "z.csv", smiles=SMILES, y=VALUES, split=["train"] * 40 + ["valid", "test"] * 10)
    results = results_of(zinc, tmp_path, "--runs", 1, "--table", table, "--overwrite")
    assert results["dataset"] == "z.csv" and results["test_mean"] < 200


@pytest.mark.parametrize("preset", PUBLISHED_PRESETS)
def test_published_presets_build(preset):
    recipe = leaderboard_recipe("ogbg-molhiv", preset)
    with torch.device("meta"):
        millions = sum(parameter.numel() for parameter in recipe.model(1).parameters()) / 1e6
    # The published counts, less the official tables' unused rows.
    assert millions == pytest.approx({"zinc": 0.5, "molpcba": 114}.get(preset.split("-")[0], 43), rel=0.03)
