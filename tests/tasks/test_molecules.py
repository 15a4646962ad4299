import csv
import io
import json
import shutil
import tracemalloc
from pathlib import Path

import pytest
import torch

from pyg_ext.io import from_smiles, load_model
from pyg_ext.tasks import load_run
from pyg_ext.tasks.explain import atom_attention
from pyg_ext.tasks.recipe import Recipe
from tests.commands import fail, succeed
from tests.graphs import run
from tests.molecule_files import ACTIVE, SMILES, VALUES, write_table
from tests.shared_data import shared_path

FIXTURES = Path(__file__).parents[1] / "fixtures"
TINY = ["--layers", 1, "--width", 16, "--ffn-width", 16, "--no-progress"]


@pytest.fixture(autouse=True, scope="module")
def small_forest():
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr("pyg_ext.tasks.forest._TREES", 10)
        yield


@pytest.fixture(scope="module")
def table(tmp_path_factory):
    values = ["", f">{VALUES[1] - 50}", *VALUES[2:]]
    return write_table(
        tmp_path_factory.mktemp("data") / "assay.csv", id=range(60), smiles=SMILES, value=values, active=ACTIVE
    )


@pytest.fixture(scope="module")
def trained(table):
    folder = table.with_name("run")
    arguments = [
        "--target",
        "value",
        "--target",
        "Active",
        "--ensemble",
        2,
        "--epochs",
        25,
        "--batch-size",
        16,
        "--lr",
        0.02,
    ]
    result = succeed("train", "molecules", table, "--out", folder, *arguments, "--readout", "sum", *TINY)
    assert "1 values of 'value' are bounds" in result.stderr
    return folder


def rows(text):
    return list(csv.DictReader(io.StringIO(text)))


def test_run_holds_scores_beside_a_forest(trained):
    metrics = json.loads((trained / "metrics.json").read_text())
    assert sum(metrics["molecules"].values()) == len(rows((trained / "split.csv").read_text())) == 60
    for method in ("model", "random_forest"):
        assert metrics[method]["test"]["value"]["r2"] > 0.5
        assert metrics[method]["test"]["active"]["roc_auc"] > 0.7
    assert json.loads((trained / "run.json").read_text())["settings"]["tasks"] == ["regression", "classification"]
    assert (trained / "plot.png").read_bytes().startswith(b"\x89PNG")


def test_evaluate_repeats_the_test_score(trained, table, tmp_path):
    lines = table.read_text().splitlines()
    test = [lines[int(row["line"]) - 1] for row in rows((trained / "split.csv").read_text()) if row["split"] == "test"]
    (tmp_path / "test.csv").write_text("\n".join([lines[0], *test, "99,oops,1,1"]))
    scores = json.loads(succeed("evaluate", trained, tmp_path / "test.csv").stdout)
    expected = json.loads((trained / "metrics.json").read_text())["model"]["test"]
    assert scores["unreadable"] == 1
    assert all(scores["targets"][name] == pytest.approx(expected[name], abs=1e-3) for name in expected)


def test_predictions_keep_every_row(trained, tmp_path):
    (tmp_path / "new.csv").write_text(
        "Name;SMILES;dose\n=1+1;OCC(O)C1CC1;-1,5\nbad;C1CC;2\nb;CC1CC1;3\n", encoding="utf-16"
    )
    result = succeed("predict", trained, tmp_path / "new.csv", "--out", tmp_path / "out.csv")
    first, bad, last = rows((tmp_path / "out.csv").read_text())
    assert "line 3" in result.stderr and not result.stdout
    assert list(first) == ["Name", "SMILES", "dose", "pred_value", "pred_active", "std_value", "std_active"]
    assert (first["Name"], first["dose"], bad["Name"], bad["pred_value"], bad["std_value"]) == (
        "'=1+1",
        "-1.5",
        "bad",
        "",
        "",
    )
    assert float(first["pred_value"]) == pytest.approx(1187.5, abs=50) and float(first["std_value"]) > 0
    assert 1 > float(first["pred_active"]) > 0.5 > float(last["pred_active"]) > 0

    with pytest.warns(UserWarning, match=r"inputs\[1\]"):
        predicted = load_run(trained).predict([first["SMILES"], "C1CC"])
    assert float(predicted[0, 0]) == pytest.approx(float(first["pred_value"])) and predicted[1].isnan().all()
    alone = [
        run(load_model(trained / name), from_smiles(first["SMILES"]))[0, 0].item() for name in ("model", "model-2")
    ]
    assert sum(alone) / 2 == pytest.approx(float(first["pred_value"]))


def test_prediction_streams(trained, tmp_path, monkeypatch):
    monkeypatch.setattr("pyg_ext.tasks.molecule_run._CHUNK", 50)
    monkeypatch.setattr("pyg_ext.io.molecules._SAMPLE_ROWS", 50)
    predictor, peaks = load_run(trained), []
    for count in (100, 100, 1000):  # the first pass warms up
        path = write_table(tmp_path / "many.csv", smiles=["CO"] * count, note=["x" * 500] * count)
        with (tmp_path / "out.csv").open("w") as out:
            tracemalloc.start()
            predictor.predict_file(path, out)
            peaks.append(tracemalloc.get_traced_memory()[1])
            tracemalloc.stop()
    assert len(rows((tmp_path / "out.csv").read_text())) == 1000
    assert peaks[2] < 1.5 * peaks[1]


def test_failed_prediction_leaves_the_old_file(trained, tmp_path):
    (tmp_path / "in.csv").write_text("smiles\n" + "CCO\n" * 1200 + "CCO,extra\n")
    (tmp_path / "out.csv").write_text("old")
    assert "line 1202" in fail("predict", trained, tmp_path / "in.csv", "--out", tmp_path / "out.csv")
    assert {path.name: path.read_text()[:3] for path in tmp_path.iterdir()} == {"in.csv": "smi", "out.csv": "old"}


@pytest.mark.parametrize(("name", "start"), [("a.png", b"\x89PNG"), ("a.svg", b"<?xml")])
def test_explain_draws(trained, tmp_path, name, start):
    report = json.loads(succeed("explain", trained, "OCc1ccccc1", "--out", tmp_path / name).stdout)
    assert [atom["element"] for atom in report["atoms"]] == ["O"] + ["C"] * 7
    assert sum(atom["attention"] for atom in report["atoms"]) == pytest.approx(1)
    assert (tmp_path / name).read_bytes().startswith(start)


def test_rollout_is_the_product_of_the_layers(monkeypatch):
    model = load_model(FIXTURES / "graphormer_v1")
    weights = torch.tensor([[[0, 1.0, 0], [0, 0, 1], [0, 0, 1]], [[0.5, 0.5, 0], [1, 0, 0], [1, 0, 0]]])
    for layer, matrix in zip(model.layers, weights, strict=True):
        monkeypatch.setattr(
            layer,
            "forward",
            lambda x, *_, m=matrix, return_attention_weights=False, **__: (
                (x, (None, m.view(9, 1))) if return_attention_weights else x
            ),
        )
    token_row = ((weights[1] + torch.eye(3)) @ (weights[0] + torch.eye(3)))[0, 1:]
    torch.testing.assert_close(atom_attention(model, from_smiles("CO")), token_row / token_row.sum())


def test_existing_run_is_never_overwritten_unasked(table, tmp_path):
    train = ["train", "molecules", table, "--out", tmp_path, "--epochs", 1, "--split", "random", *TINY, "--target"]
    (tmp_path / "notes.txt").write_text("mine")
    assert "is not a run" in fail(*train, "value")
    first = succeed(*train, "value", "--overwrite", "--ensemble", 2).stdout
    assert "--resume or --overwrite" in fail(*train, "value")
    assert "no column 'typo'" in fail(*train, "typo", "--overwrite")
    assert "targets was ['value']" in fail(*train, "active", "--resume", "--ensemble", 2)
    assert succeed(*train, "value", "--resume", "--ensemble", 2).stdout == first
    succeed(*train, "active", "--overwrite")
    assert (tmp_path / "notes.txt").exists() and not (tmp_path / "model-2").exists()
    (tmp_path / "metrics.json").unlink()
    assert "has not finished" in fail("predict", tmp_path, table)


def test_split_by_column_needs_no_test_set(tmp_path):
    path = write_table(tmp_path / "a.csv", smiles=SMILES, y=VALUES, set=["train"] * 50 + ["valid"] * 10)
    result = succeed("train", "molecules", path, "--out", tmp_path / "run", "--split", "set", "--epochs", 1, *TINY)
    assert json.loads(result.stdout)["molecules"] == {"train": 50, "valid": 10, "test": 0}


def test_mistakes_end_with_one_line(trained, table, tmp_path):
    train = ["train", "molecules", table, "--out", tmp_path / "run"]
    assert "choose among 'value', 'active'" in fail(*train)
    assert "classification needs 0 and 1" in fail(*train, "--target", "value", "--task", "classification")
    assert "no column 'fold'" in fail(*train, "--split", "fold")
    assert "leave it out" in fail(*train, "--init", trained, "--width", 32)
    assert not (tmp_path / "run").exists()
    assert "missing.csv" in fail("predict", trained, tmp_path / "missing.csv")
    assert "nowhere" in fail("predict", tmp_path / "nowhere", table)
    assert "replace the input" in fail("predict", trained, table, "--out", table)
    assert "--beam-size does not apply" in fail("predict", trained, table, "--beam-size", 2)
    assert "'C1CC' is not valid" in fail("explain", trained, "C1CC", "--out", tmp_path / "a.png")


@pytest.mark.parametrize("source", ["fairseq_post_ln.pt", "hf", None])
def test_fine_tuning(trained, table, tmp_path, source):
    init = shared_path("reference", "graphormer", source) if source else trained
    arguments = ["--init", init, "--target", "active", "--epochs", 1, "--no-progress"]
    succeed(
        "train", "molecules", table, "--out", tmp_path, *arguments, *(["--atom-offset", 2] if source == "hf" else [])
    )
    assert json.loads((tmp_path / "run.json").read_text())["settings"]["lr"] == 2e-4
    recipe = Recipe.resolve({"cpu": {}}, "cpu", init, 2 if source else None)
    start, tuned = recipe.model(1), load_model(tmp_path / "model")
    assert start.training and tuned.out_channels == 1
    assert torch.equal(start.embedding.weight, recipe.pretrained.embedding.weight)
    assert 0 < (tuned.embedding.weight - start.embedding.weight).abs().max() < 1e-3


def test_bare_checkpoint_predicts_and_evaluates(tmp_path):
    reference = shared_path("reference", "graphormer")
    records = json.loads((reference / "expected.json").read_text())["molecules"]
    expected = [record["outputs"]["fairseq_post_ln"][0] for record in records]
    path = write_table(tmp_path / "a.csv", smiles=[record["smiles"] for record in records], gap=expected)
    predicted = rows(succeed("predict", reference / "fairseq_post_ln.pt", path).stdout)
    assert [float(row["pred_0"]) for row in predicted] == pytest.approx(expected, abs=1e-5)
    assert (
        json.loads(succeed("evaluate", reference / "fairseq_post_ln.pt", path).stdout)["targets"]["gap"]["mae"] < 1e-5
    )


def test_format_1_run_opens(tmp_path):
    """The fixture was saved by the first release, with its predictions. Never regenerate it."""
    folder = FIXTURES / "molecule_run_v1"
    expected = rows((folder / "expected.csv").read_text())
    predicted = load_run(folder).predict([row["smiles"] for row in expected])
    torch.testing.assert_close(
        predicted, torch.tensor([[float(row["pred_value"]), float(row["pred_active"])] for row in expected])
    )
    newer = shutil.copytree(folder, tmp_path / "run")
    (newer / "run.json").write_text('{"format_version": 2}')
    with pytest.raises(ValueError, match="upgrade"):
        load_run(newer)


def test_real_files_train_as_they_are(tmp_path):
    folder = shared_path("data", "molecules", "csv")
    train = ["train", "molecules", "--epochs", 1, "--batch-size", 128, *TINY, "--overwrite", "--out", tmp_path]
    measured = "measured log solubility in mols per litre"
    assert measured in fail(*train, folder / "delaney-processed.csv")
    for arguments, target, count, score in [
        ([folder / "delaney-processed.csv", "--target", measured], measured, 1128, "rmse"),
        ([folder / "BBBP.csv"], "p_np", 2039, "roc_auc"),
        ([folder / "Lipophilicity.csv"], "exp", 4200, "rmse"),
    ]:
        metrics = json.loads(succeed(*train, *arguments).stdout)
        assert sum(metrics["molecules"].values()) == count and metrics["model"]["test"][target][score] > 0
