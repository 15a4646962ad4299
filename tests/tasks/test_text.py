import gzip
import json
import random
import shutil
import subprocess
import sys
from pathlib import Path
from unittest import mock

import pytest
import torch
from safetensors.torch import load_file

from pyg_ext.io import read_text_graphs
from pyg_ext.tasks import load_run, train_text
from pyg_ext.tasks.name_swap import NameSwapper
from pyg_ext.tasks.text_batches import TextBatches, to_examples
from pyg_ext.tasks.text_scores import bleu, text_scores
from pyg_ext.tasks.text_training import TextTask
from pyg_ext.tasks.vocabulary import Vocabulary
from pyg_ext.text_options import TEXT_PRESETS, TextOptions
from pyg_ext.transforms import SplitSubwords, ToLeviGraph
from tests.commands import fail, succeed
from tests.shared_data import shared_path
from tests.typed_graphs import toy_records, write_json_lines

RELEASED_RUN = Path(__file__).parents[1] / "fixtures" / "text_run_v1"
TINY = {"width": 16, "ffn_width": 16, "layers": 1, "heads": 2, "decoder_heads": 2, "merges": 20, "progress": False}
UNSEEN = [
    {"triples": [["McDonald", "employer", "Bjørn"]], "text": "McDonald works for Bjørn."},
    {"triples": [["Sam", "birthPlace", "Lisbon"]], "text": "Sam was born in Lisbon."},
]


def flags(**options):
    given = {name: value for name, value in (TINY | options).items() if name != "progress"}
    return ["--no-progress", *(f"--{name.replace('_', '-')}={value}" for name, value in given.items())]


@pytest.fixture
def toy(tmp_path):
    return write_json_lines(tmp_path / "toy.jsonl", toy_records(30))


@pytest.fixture
def unseen(tmp_path):
    return write_json_lines(tmp_path / "unseen.jsonl", UNSEEN)


def test_a_toy_task_is_learned_and_unseen_names_come_out_as_they_went_in(tmp_path, unseen):
    data, run = write_json_lines(tmp_path / "toy.jsonl", toy_records(300)), tmp_path / "run"
    options = flags(epochs=10, width=32, ffn_width=32, merges=40, lr=0.01)
    metrics = json.loads(succeed("train", "text", data, "--out", run, *options).stdout)
    assert metrics["valid"]["bleu"] > 95 and metrics["train"]["graphs"] + metrics["valid"]["graphs"] == 300
    assert {"vocabulary.model", "run.json", "metrics.json", "plot.png", "model"} <= {
        path.name for path in run.iterdir()
    }
    assert succeed("predict", run, unseen).stdout.splitlines() == [record["text"] for record in UNSEEN]
    scores = json.loads(succeed("evaluate", run, unseen, "--beam-size", 2).stdout)
    assert (scores["bleu"], scores["chrf++"], scores["beam_size"]) == (pytest.approx(100), pytest.approx(100), 2)
    assert "lower-cased" in scores["tokenisation"]


def test_a_run_of_the_first_release_still_opens(unseen):
    run = load_run(RELEASED_RUN)
    assert run.predict(read_text_graphs(unseen)) == [record["text"] for record in UNSEEN]
    assert run.predict([]) == []


def test_a_sentence_cut_at_the_limit_is_reported(unseen):
    result = succeed("predict", RELEASED_RUN, unseen, "--max-length", 3)
    assert len(result.stdout.splitlines()) == 2
    assert "2 sentence(s) reached the limit of 3" in result.stderr and "unseen.jsonl, line 1" in result.stderr


def test_prediction_refuses_what_it_cannot_do(tmp_path, unseen):
    amr = write_json_lines(tmp_path / "amr.jsonl", [{"amr": "(a / and)"}])
    assert "line 1: this graph is of kind 'amr'" in fail("predict", RELEASED_RUN, amr)
    assert "line 1: the graph has no sentence" in fail("evaluate", RELEASED_RUN, amr)
    assert "'beam_size'" in fail("predict", RELEASED_RUN, unseen, "--beam-size", 0)
    huge = write_json_lines(tmp_path / "huge.jsonl", [{"triples": [["a", "b", "z" * 5000]]}])
    assert "subwords are too many" in fail("predict", RELEASED_RUN, huge)
    run = shutil.copytree(RELEASED_RUN, tmp_path / "run")
    for damaged in (b"", b"not a model"):
        (run / "vocabulary.model").write_bytes(damaged)
        assert "vocabulary.model" in fail("predict", run, unseen)


def test_a_resumed_run_ends_as_an_unbroken_one(tmp_path, toy):
    options, save = TINY | {"epochs": 3, "beam_size": 1}, TextTask._save
    whole = train_text(toy, tmp_path / "whole", **options)

    def save_and_stop(task, path):
        save(task, path)
        raise OSError("power cut")

    with mock.patch.object(TextTask, "_save", save_and_stop), pytest.raises(OSError, match="power cut"):
        train_text(toy, tmp_path / "broken", **options)
    with pytest.raises(FileExistsError, match="--resume"):
        train_text(toy, tmp_path / "broken", **options)
    with pytest.raises(ValueError, match="other settings or data"):
        train_text(write_json_lines(tmp_path / "more", toy_records(31)), tmp_path / "broken", resume=True, **options)
    assert train_text(toy, tmp_path / "broken", resume=True, **options) == whole
    weights = [load_file(tmp_path / name / "model" / "model.safetensors") for name in ("whole", "broken")]
    torch.testing.assert_close(*weights, atol=0, rtol=0)


def test_two_processes_score_each_graph_once(tmp_path, toy):
    run, options = tmp_path / "run", flags(epochs=2, batch_size=10, devices=2, accelerator="cpu", beam_size=20)
    command = [Path(sys.executable).with_name("pyg-ext"), "train", "text", toy, "--test", toy, "--out", run, *options]
    result = subprocess.run(command, capture_output=True, text=True, timeout=300)
    assert result.returncode == 0, result.stderr
    together, alone = json.loads(result.stdout)["test"], load_run(run).evaluate_file(toy)
    assert together == pytest.approx({name: alone[name] for name in ("graphs", "bleu", "chrf++")})


def test_records_choose_their_split_and_overlap_is_reported(tmp_path):
    records = toy_records(12)
    marked = [record | {"split": "train", "category": "Person"} for record in records[:8]]
    marked += [record | {"split": "dev"} for record in records[7:9]]
    marked += [
        record | {"split": "test", "category": own}
        for record, own in zip(records[9:], ["Person", "Dog", "Dog"], strict=True)
    ]
    data = write_json_lines(tmp_path / "all.jsonl", marked)
    result = succeed("train", "text", data, "--out", tmp_path / "run", *flags(epochs=1, beam_size=1))
    assert "training and validation data overlap" in result.stderr and "1 of 2" in result.stderr
    metrics = json.loads(result.stdout)
    assert [metrics[part]["graphs"] for part in ("train", "valid", "test")] == [8, 2, 3]
    assert [metrics["test"][part]["graphs"] for part in ("seen", "unseen")] == [1, 2]
    assert load_run(tmp_path / "run").evaluate_file(data)["splits"]["test"]["chrf++"] == metrics["test"]["chrf++"]


@pytest.mark.parametrize(
    ("records", "arguments", "message"),
    [
        ([*UNSEEN, {"triples": [["a", "b", "c"]]}], [], "line 3: the graph has no sentence"),
        (UNSEEN[:1], [], "too few graphs"),
        ([UNSEEN[0] | {"split": "train"}, UNSEEN[1]], [], "line 2: the split must be"),
        (UNSEEN, ["--valid-targets", "x"], "--valid-targets needs --valid"),
        (UNSEEN, ["--swap-names", 2], "'swap_names'"),
        (UNSEEN, ["--heads", 7], "multiple of 'heads'"),
    ],
)
def test_training_refuses_bad_input_before_making_a_run(tmp_path, records, arguments, message):
    data = write_json_lines(tmp_path / "data.jsonl", records)
    assert message in fail("train", "text", data, "--out", tmp_path / "run", *arguments)
    assert not (tmp_path / "run").exists()


def test_english_trees_to_german_with_the_papers_recipe(tmp_path):
    english, german = (shared_path("data", "text", "ud_pud", f"{code}_pud-ud-test.conllu.gz") for code in ("en", "de"))
    trees, run = tmp_path / "en.conllu", tmp_path / "run"
    trees.write_bytes(b"\n\n".join(gzip.decompress(english.read_bytes()).split(b"\n\n")[20:30]))
    options = flags(preset="paper", epochs=1, merges=300, beam_size=1)
    metrics = json.loads(succeed("train", "text", trees, "--targets", german, "--out", run, *options).stdout)
    assert metrics["valid"]["graphs"] == 1
    loaded = load_run(run)
    assert loaded.model.config["edge_types"] == [0, 1, 3, 4]
    assert len(loaded.vocabulary.encode("der")) == 1  # it was learned from German
    assert len(succeed("predict", run, trees, "--max-length", 4).stdout.splitlines()) == 10
    assert json.loads(succeed("evaluate", run, trees, "--targets", german, "--max-length", 4).stdout)["graphs"] == 10
    assert "--targets" in fail("evaluate", run, trees)


@pytest.mark.parametrize("step", [1, 8000, 300_000])
def test_the_paper_preset_has_the_papers_learning_rates(step):
    task = mock.Mock(options=TextOptions.from_preset(TEXT_PRESETS, "paper"), global_step=step - 1)
    assert TextTask.learning_rate(task, 0.5) == pytest.approx(2 * 512**-0.5 * min(step**-0.5, step * 8000**-1.5))


@pytest.mark.parametrize(
    ("given", "epochs"), [({}, 40), ({"total_batches": 50}, 17), ({"total_batches": 5}, 10), ({"epochs": 99}, 99)]
)
def test_the_size_of_the_corpus_decides_the_epochs(tmp_path, toy, given, epochs):
    with mock.patch.object(TextTask, "fit", side_effect=InterruptedError), pytest.raises(InterruptedError):
        train_text(toy, tmp_path / "run", batch_size=9, **TINY, **given)  # 27 graphs make 3 batches
    assert json.loads((tmp_path / "run" / "run.json").read_text())["settings"]["epochs"] == epochs


def test_any_text_survives_the_vocabulary():
    vocabulary = Vocabulary.learn(["a small text", "another text"], [":ARG0", "a,b"], merges=5)
    for text in ("McDonald's (Zürich), 東京 ½ 🙂", "<s> :ARG0"):
        assert vocabulary.decode(vocabulary.encode(text)) == text
    assert [len(vocabulary.encode_relation(label)) for label in (":ARG0", "a,b", ":ARG1")] == [1, 1, 6]


def test_batches_hold_what_the_transforms_give_and_every_sentence_once(toy):
    graphs = read_text_graphs(toy)
    examples = to_examples(graphs, word_order=False)
    vocabulary = Vocabulary.learn([text for example in examples for text in example.references], [], merges=20)
    batches = TextBatches(examples, vocabulary, with_targets=True)
    split = SplitSubwords(lambda label: [str(id) for id in vocabulary.encode(label.replace("Place", "place"))])
    first, second = (split(ToLeviGraph()(graph)) for graph in graphs[:2])
    data = batches([0, 1])
    assert data.x.tolist() == [int(id) for id in first.node_text + second.node_text]
    assert torch.equal(data.node_type >= 4, torch.cat([first.is_relation, second.is_relation]))
    edges = torch.cat([first.edge_index, second.edge_index + first.num_nodes], 1).tolist()
    expected = zip(*edges, first.edge_type.tolist() + second.edge_type.tolist(), strict=True)
    assert sorted(zip(*data.edge_index.tolist(), data.edge_type.tolist(), strict=True)) == sorted(expected)
    for max_pairs in (10**6, 400):
        order = batches.training_order(4, max_pairs, (0, 0))
        assert sorted(position for batch in order for position in batch) == list(range(30))
        assert len(order) == 4 if max_pairs > 400 else len(order) > 4


def test_only_copied_words_are_swapped_and_alike_on_both_sides():
    cities = ["Paris", "Lisbon", "Madrid", "Vienna"]
    swapper = NameSwapper([([city, "size", "120"], [f"{city} is the home of 120."]) for city in cities])
    labels, sentences = ["Paris", "the", "Lisbon", "120"], ["Paris is the home of 120.", "Lisbon, Paris: the 120."]
    swaps = [swapper(labels, sentences, random.Random(seed)) for seed in range(20)]
    for (city, the, other, number), (first, second) in swaps:
        assert (the, other) == ("the", "Lisbon")  # not a name; not in every sentence
        assert (first, second) == (f"{city} is the home of {number}.", f"Lisbon, {city}: the {number}.")
    assert len({labels[0] for labels, _ in swaps}) > 5


def test_both_sides_get_the_same_tokenisation_and_all_references():
    references = [["a cat .", "The boy 's dog ."], ["one two three four"]]
    scores = text_scores(["the boy's dog.", "One two three four"], references)
    assert scores == pytest.approx({"graphs": 2, "bleu": 100, "chrf++": 100})


def test_printing_the_input_has_the_known_scores():
    graphs = read_text_graphs(shared_path("data", "text", "webnlg2017", "test.tar.gz"))

    def printed(graph):
        triples = zip(*graph.edge_index.tolist(), graph.edge_text, strict=True)
        return " ".join(f"{graph.node_text[u]} {relation} {graph.node_text[v]}" for u, v, relation in triples)

    for part, expected in ((graphs[:971], 28.27), (graphs[971:], 21.12)):
        assert round(bleu([printed(graph) for graph in part], [graph.references for graph in part]), 2) == expected
