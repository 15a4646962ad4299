"""Predicting a long file takes the memory of a short one."""

from functools import partial
from itertools import cycle, islice

from benchmarks.measure import peak_memory
from pyg_ext.io import save_model
from pyg_ext.presets import MOLECULE_PRESETS
from pyg_ext.tasks import load_run
from pyg_ext.tasks.demo import demo_graphs
from pyg_ext.tasks.recipe import Recipe


def predict(run, path):
    with path.with_suffix(".csv").open("w") as out:
        run.predict_file(path, out)


def prepare(folder, path):
    return partial(predict, load_run(folder), path)


def test_prediction_memory(report, tmp_path):
    save_model(Recipe.resolve(MOLECULE_PRESETS, "cpu").model(1), tmp_path / "model")
    smiles, peaks = [graph.smiles for graph in demo_graphs()], {}
    for count in (10_000, 100_000):
        path = tmp_path / f"{count}.smi"
        path.write_text("\n".join(islice(cycle(smiles), count)))
        peaks[count] = peak_memory(prepare, tmp_path / "model", path)[1]
        assert len(path.with_suffix(".csv").read_text().splitlines()) == count + 1
    report(", ".join(f"the process peaks at {peak:.0f} MiB for {count:,} molecules" for count, peak in peaks.items()))
