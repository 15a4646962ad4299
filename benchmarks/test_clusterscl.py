"""Forward and backward of the contrastive losses at width 64, with 8 clusters, in float32."""

import pytest
import torch
from pytorch_metric_learning.losses import SupConLoss as PeerSupConLoss

from benchmarks.measure import peak_memory
from pyg_ext.losses import ClusterSCLLoss, SupConLoss

WIDTH, CLUSTERS = 64, 8


def make_step(name, rows, classes=8):
    torch.manual_seed(0)
    h, y = torch.randn(rows, WIDTH, requires_grad=True), torch.randint(classes, (rows,))
    if name == "clusterscl":
        criterion = ClusterSCLLoss(WIDTH, CLUSTERS)
        criterion.reset_prototypes(h, torch.arange(rows) % CLUSTERS)
    else:
        criterion = SupConLoss() if name == "supcon" else PeerSupConLoss(temperature=0.07)
    return lambda: criterion(h, y).backward()


@pytest.mark.parametrize(("name", "classes"), [("clusterscl", 8), ("clusterscl", 2), ("supcon", 8)])
def test_against_metric_learning_supcon(race, report, threads, name, classes):
    """Fewer classes mean more positive pairs, and so more work for ClusterSCL."""
    ours, baseline = race(make_step(name, 2048, classes), make_step("peer", 2048, classes), rounds=5)
    report(f"{ours / baseline:.2f}x its time at 2,048 rows; {ours * 1e3:.0f} ms against {baseline * 1e3:.0f} ms")


def prepare_step(name, rows):
    torch.set_num_threads(1)
    make_step(name, 32)()
    return make_step(name, rows)


@pytest.mark.parametrize(("name", "rows"), [("clusterscl", 16_384), ("peer", 2048)])
def test_peak_memory(report, name, rows):
    rise, process = peak_memory(prepare_step, name, rows)
    report(f"a step takes {rise:.0f} MiB; the whole process {process:.0f} MiB")
