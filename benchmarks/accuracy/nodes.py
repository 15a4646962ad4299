"""Node classification with cross-entropy, SupCon and ClusterSCL side by side.

    python benchmarks/accuracy/nodes.py --root DATA --out RESULTS

Finished runs are kept in RESULTS/runs.json, so the same command continues an interrupted comparison.
"""

import statistics
import sys
from pathlib import Path

import click
import torch
from matplotlib.figure import Figure
from sklearn.manifold import TSNE
from torch_geometric.datasets import Actor, Amazon, Planetoid
from torch_geometric.transforms import NormalizeFeatures
from tqdm import tqdm

if not __package__:  # run as a file
    sys.path.insert(0, str(Path(__file__).resolve().parents[2]))

from benchmarks.accuracy.node_encoders import GAT, GCN
from pyg_ext.commands.common import run
from pyg_ext.io.atomic import read_json, write_json
from pyg_ext.tasks import fit_node_classifier
from pyg_ext.tasks.nodes import WEIGHT_DECAYS
from pyg_ext.tasks.plots import save_figure

ENCODERS = {"GCN": GCN, "GAT": GAT}
# Each data set's encoders, its seeds, and how many of those choose the settings.
PLANS = {
    "Cora": (("GCN", "GAT"), 10, 3),
    "CiteSeer": (("GCN", "GAT"), 10, 3),
    "Photo": (("GCN",), 3, 1),
    "Actor": (("GCN",), 3, 1),
}
# Four settings for each loss, the defaults first.
CONTRASTIVE_GRID = [{}, {"weight_decay": 5e-4}, {"weight_decay": 5e-3}, {"weight_decay": 5e-3, "temperature": 0.6}]
GRIDS = {
    "ce": [{}, {"weight_decay": 1e-4}, {"weight_decay": 1e-3}, {"lr": 0.03}],
    "supcon": CONTRASTIVE_GRID,
    "clusterscl": CONTRASTIVE_GRID,
}
TUNED = ("lr", "weight_decay", "temperature")
TITLES = {"ce": "Cross-entropy", "supcon": "SupCon", "clusterscl": "ClusterSCL"}
LABELS_PER_CLASS = 20
PLOTTED_NODES = 1500


def load(name, root):
    if name == "Actor":
        return Actor(str(root / name))[0]
    if name == "Photo":
        return Amazon(str(root), name)[0]
    return Planetoid(str(root), name, transform=NormalizeFeatures())[0]


def with_split(data, seed):
    """A copy with the masks of run `seed`: the data's own, if it has several splits. Otherwise 20 random nodes a class
    train, and the rest validate, apart from the data's test nodes or, if it names none, a random half."""
    data, generator = data.clone(), torch.Generator().manual_seed(seed)
    if "train_mask" in data and data.train_mask.dim() == 2:
        for name in ("train_mask", "val_mask", "test_mask"):
            data[name] = data[name][:, seed % data[name].size(1)]
        return data
    if "test_mask" not in data:
        data.test_mask = torch.randperm(data.num_nodes, generator=generator) < data.num_nodes // 2
    # CiteSeer has 15 nodes with neither features nor a label, which PyG files under class 0.
    usable = ~data.test_mask & data.x.any(1)
    pool = usable.nonzero()[:, 0]
    pool = pool[torch.randperm(len(pool), generator=generator)]
    data.train_mask = torch.zeros_like(usable)
    for label in data.y.unique():
        data.train_mask[pool[data.y[pool] == label][:LABELS_PER_CLASS]] = True
    data.val_mask = usable & ~data.train_mask
    return data


class Comparison:
    """The three losses on one data set and encoder. Under one seed they share the split and the starting weights."""

    def __init__(self, dataset, data, encoder, out):
        self.name, self.data, self.out = f"{dataset} {encoder}", data, out
        self.encoder = ENCODERS[encoder](data)

    def fit(self, loss, settings, seed):
        torch.manual_seed(seed)
        self.encoder.reset_parameters()
        data = with_split(self.data, seed)
        return fit_node_classifier(self.encoder, data, loss, seed=seed, progress=False, **settings)

    def scores(self, loss, settings, seeds, part):
        """Each seed's accuracy on `part`, in percent. Only the runs that are not on file are made."""
        path = self.out / "runs.json"
        runs = read_json(path) if path.exists() else {}
        given = {**fit_node_classifier.__kwdefaults__, "weight_decay": WEIGHT_DECAYS[loss], **settings}
        resolved = {name: given[name] for name in TUNED}
        keys = {f"{self.name} {loss} {resolved} seed {seed}": seed for seed in range(seeds)}
        if missing := [key for key in keys if key not in runs]:
            for key in tqdm(missing, desc=f"{self.name} {loss} {settings}", leave=False, disable=None):
                result = self.fit(loss, settings, keys[key])
                runs[key] = {"valid": 100 * result.valid_accuracy, "test": 100 * result.test_accuracy}
                write_json(path, runs)
        return [runs[key][part] for key in keys]

    def tune(self, loss, seeds):
        return max(GRIDS[loss], key=lambda settings: statistics.mean(self.scores(loss, settings, seeds, "valid")))

    def plot(self, chosen):
        """t-SNE of seed 0's embeddings: by class for each loss, and by cluster for ClusterSCL."""
        figure = Figure((16, 4.3), layout="constrained")
        shown = torch.randperm(self.data.num_nodes, generator=torch.Generator().manual_seed(0))[:PLOTTED_NODES]
        panels = []
        for loss, settings in chosen.items():
            result = self.fit(loss, settings, seed=0)
            with torch.no_grad():
                z = result.model.encoder(self.data.x, self.data.edge_index)[shown]
            points = TSNE(max_iter=400, random_state=0).fit_transform(z.numpy())
            panels.append((f"{TITLES[loss]}, by class", points, self.data.y))
            if result.cluster is not None:
                panels.append((f"{TITLES[loss]}, by cluster", points, result.cluster))
        for axes, (title, points, groups) in zip(figure.subplots(1, len(panels)), panels, strict=True):
            axes.scatter(*points.T, c=groups[shown], cmap="tab10", vmin=0, vmax=9, s=8, linewidths=0)
            axes.set(title=title, xticks=[], yticks=[])
        figure.suptitle(self.name)
        save_figure(figure, self.out / "embeddings.png")


def summarise(accuracies):
    """Means and sample deviations, of each loss's accuracies and of ClusterSCL's lead seed by seed."""
    columns = {TITLES[loss]: values for loss, values in accuracies.items()}
    for loss in ("ce", "supcon"):
        pairs = zip(accuracies["clusterscl"], accuracies[loss], strict=True)
        columns[f"Lead over {TITLES[loss]}"] = [ours - theirs for ours, theirs in pairs]
    return {
        title: {"mean": statistics.mean(values), "std": statistics.stdev(values), "runs": values}
        for title, values in columns.items()
    }


def table(rows):
    header = ["Data and encoder", "Settings", *rows[0]["test"]]
    lines = [header, ["---"] * len(header)]
    for row in rows:
        cells = [f"{column['mean']:.1f} ± {column['std']:.1f}" for column in row["test"].values()]
        lines.append([row["name"], row["kind"], *cells])
    return "\n".join(f"| {' | '.join(line)} |" for line in lines)


@click.command(help=__doc__)
@click.option("--root", type=Path, required=True, help="Where PyG keeps the data sets; it downloads missing ones.")
@click.option("--out", type=Path, required=True, help="Folder for runs.json, results.json and embeddings.png.")
@click.option("--dataset", "datasets", type=click.Choice(list(PLANS)), multiple=True, help="By default all.")
@click.option("--encoder", "encoders", type=click.Choice(list(ENCODERS)), multiple=True, help="By default as planned.")
@click.option("--seeds", type=click.IntRange(2), help="By default 10 on Cora and CiteSeer, and 3 on the others.")
@click.option("--plot/--no-plot", default=True, help="Draw the embeddings of the first data set and encoder.")
def main(root, out, datasets, encoders, seeds, plot):
    rows = []
    for dataset in datasets or PLANS:
        planned_encoders, planned_seeds, tuning_seeds = PLANS[dataset]
        data, count = load(dataset, root), seeds or planned_seeds
        for encoder in encoders or planned_encoders:
            comparison = Comparison(dataset, data, encoder, out)
            tuned = {loss: comparison.tune(loss, min(tuning_seeds, count)) for loss in GRIDS}
            if plot and not rows:
                comparison.plot(tuned)
            for kind, chosen in (("tuned", tuned), ("default", {loss: {} for loss in GRIDS})):
                accuracies = {loss: comparison.scores(loss, chosen[loss], count, "test") for loss in GRIDS}
                rows.append({"name": comparison.name, "kind": kind, "settings": chosen, "test": summarise(accuracies)})
    write_json(out / "results.json", {"rows": rows})
    click.echo(table(rows))


if __name__ == "__main__":
    torch.set_flush_denormal(True)  # weight decay drives unused weights so near zero that arithmetic slows down
    run(main)
