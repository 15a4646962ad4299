import argparse
import json
import shutil
import subprocess
import sys
import warnings
from pathlib import Path

import pytest
import torch
from safetensors.torch import load_file, save_file
from torch_geometric.data import Batch, Data

from pyg_ext.io import load_model, save_model
from pyg_ext.nn import Graphormer
from tests.graphs import random_batch, randomise, run
from tests.shared_data import shared_path

FIXTURE = Path(__file__).parents[1] / "fixtures" / "graphormer_v1"
OPTIONAL = ["lightning", "ogb", "rdkit", "penman", "conllu", "sentencepiece", "sacrebleu", "matplotlib", "click"]
OPTIONAL += ["sklearn", "pandas", "transformers"]


@pytest.fixture
def reference():
    return shared_path("reference", "graphormer")


def assert_reproduces(model, key):
    records = json.loads(shared_path("reference", "graphormer", "expected.json").read_text())["molecules"]
    graphs = [
        Data(*(torch.tensor(record[name], dtype=torch.long) for name in ("x", "edge_index", "edge_attr")))
        for record in records
    ]
    for graph in graphs:
        graph.edge_attr = graph.edge_attr.view(-1, 3)
    expected = torch.tensor([record["outputs"][key] for record in records])
    assert len(graphs) == 24 and not model.training
    torch.testing.assert_close(run(model, Batch.from_data_list(graphs)), expected, atol=1e-5, rtol=0)
    torch.testing.assert_close(torch.cat([run(model, graph) for graph in graphs]), expected, atol=1e-5, rtol=0)


@pytest.mark.parametrize(
    ("name", "options", "key"),
    [
        ("fairseq_post_ln.pt", {}, "fairseq_post_ln"),
        ("fairseq_post_ln.safetensors", {}, "fairseq_post_ln"),
        ("fairseq_pre_ln.safetensors", {}, "fairseq_pre_ln"),
        ("fairseq_post_ln.pt", {"mask_dist": 4}, "fairseq_post_ln_spatial_pos_max_4"),
        ("hf", {"atom_offset": 3}, "hf"),
        ("hf", {"atom_offset": 3, "mask_dist": 19}, "hf_default_collator"),
    ],
)
def test_reproduces_the_official_outputs(backend, reference, tmp_path, name, options, key):
    model = load_model(reference / name, **options)
    assert_reproduces(model, key)
    save_model(model, tmp_path)
    assert_reproduces(load_model(tmp_path), key)


def fairseq_file(reference, path, extra=None, **changes):
    arguments = argparse.Namespace(**{**json.loads((reference / "fairseq_post_ln.json").read_text()), **changes})
    state = load_file(reference / "fairseq_post_ln.safetensors")
    torch.save({"model": state, "cfg": {"model": arguments}, "extra_state": extra}, path)
    return path


def test_masking_distance_comes_from_the_checkpoint(reference, tmp_path):
    path = fairseq_file(reference, tmp_path / "masked.pt", spatial_pos_max=4)
    assert_reproduces(load_model(path), "fairseq_post_ln_spatial_pos_max_4")
    config = {**json.loads((reference / "hf" / "config.json").read_text()), "spatial_pos_max": 20}
    (tmp_path / "config.json").write_text(json.dumps(config))
    torch.save(load_file(reference / "hf" / "model.safetensors"), tmp_path / "pytorch_model.bin")
    assert_reproduces(load_model(tmp_path, atom_offset=3), "hf_default_collator")


def test_hugging_face_folder_warns_of_its_atom_offset(reference, tmp_path):
    with pytest.warns(UserWarning, match="atom_offset=2"):
        assert_reproduces(load_model(reference / "hf"), "hf")
    state = load_file(reference / "fairseq_post_ln.safetensors")
    state["classifier.classifier.weight"] = state.pop("encoder.embed_out.weight")
    state["classifier.lm_output_learned_bias"] = state.pop("encoder.lm_output_learned_bias")
    save_file(state, tmp_path / "model.safetensors")
    shutil.copy(reference / "hf" / "config.json", tmp_path)
    with warnings.catch_warnings(action="error"):
        assert_reproduces(load_model(tmp_path, atom_offset=2), "fairseq_post_ln")


def test_pickled_code_is_not_run(reference, tmp_path):
    class WritesAFile:
        def __reduce__(self):
            return shutil.copy, (__file__, str(tmp_path / "written"))

    assert_reproduces(load_model(fairseq_file(reference, tmp_path / "a.pt", WritesAFile())), "fairseq_post_ln")
    assert not (tmp_path / "written").exists()


@pytest.mark.parametrize("change", [{"edge_type": "single"}, {"activation_fn": "relu"}, {"encoder_layers": 1}])
def test_unsupported_checkpoints_are_refused(reference, tmp_path, change):
    with pytest.raises(ValueError, match=r"odd\.pt has"):
        load_model(fairseq_file(reference, tmp_path / "odd.pt", **change))


def test_fresh_head_keeps_the_body(reference):
    original = load_model(reference / "fairseq_post_ln.pt").state_dict()
    with pytest.warns(UserWarning, match="3-output head is new"):
        state = load_model(reference / "fairseq_post_ln.pt", out_channels=3).state_dict()
    assert state["head.weight"].shape == (3, 16)
    assert all(torch.equal(state[name], original[name]) for name in original if not name.startswith("head."))


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64])
def test_round_trip_keeps_norm_placement_and_dtype(tmp_path, dtype):
    model = randomise(Graphormer(4, 8, 2, 2, heads=2, edge_dim=3, readout="sum", norm_first=False, dropout=0.5))
    batch = random_batch(4, 6, dtype=dtype)
    save_model(model.to(dtype), tmp_path)
    assert torch.equal(run(load_model(tmp_path), batch), run(model.eval(), batch))


def test_format_1_opens_in_a_new_process_without_extras():
    """The fixture was saved by the first release, with its output on `case.safetensors`. Never regenerate it."""
    program = f"""
import sys
for name in {OPTIONAL!r}:
    sys.modules[name] = None
import torch, safetensors.torch, pyg_ext.transforms, pyg_ext.nn, pyg_ext.losses, pyg_ext.loader
from pyg_ext.io import from_smiles, load_model
case = safetensors.torch.load_file({str(FIXTURE / "case.safetensors")!r})
expected = case.pop("expected")
torch.testing.assert_close(load_model({str(FIXTURE)!r})(**case), expected)
for attempt in (lambda: from_smiles("C"), lambda: __import__("pyg_ext.tasks")):
    try:
        attempt()
    except ImportError as error:
        print(error)
from pyg_ext.cli import main
main()
"""
    result = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert result.stdout.count('pip install ".[train]"') == 2, result.stderr
    assert result.returncode == 1 and result.stderr.splitlines()[-1].startswith("Error: This needs the package 'click'")


def test_bad_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"nowhere\.pt"):
        load_model(tmp_path / "nowhere.pt")
    with pytest.raises(FileNotFoundError, match=r"no config\.json"):
        load_model(tmp_path)
    for content in (b"", b"not a checkpoint", b"PK\x03\x04 cut short"):
        (tmp_path / "bad.pt").write_bytes(content)
        with pytest.raises(ValueError, match=r"bad\.pt"):
            load_model(tmp_path / "bad.pt")
    torch.save({"weight": torch.ones(1)}, tmp_path / "other.pt")
    with pytest.raises(ValueError, match=r"other\.pt is not a Graphormer checkpoint"):
        load_model(tmp_path / "other.pt")

    folder = shutil.copytree(FIXTURE, tmp_path / "model")
    config = json.loads((folder / "config.json").read_text())
    for change, message in [
        ({"format_version": 99}, "upgrade"),
        ({"class": "Popen"}, "unknown model class"),
        ({"arguments": {**config["arguments"], "num_layers": 5}}, r"model\.safetensors is damaged or does not fit"),
    ]:
        (folder / "config.json").write_text(json.dumps({**config, **change}))
        with pytest.raises(ValueError, match=message):
            load_model(folder)
    with pytest.raises(ValueError, match="not Linear"):
        save_model(torch.nn.Linear(1, 1), folder)
