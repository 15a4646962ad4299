"""Fixtures for the speed benchmarks. Every figure is a ratio of two measurements taken in turns."""

import statistics

import pytest
import torch

from benchmarks.measure import seconds

FIGURES = pytest.StashKey[list[str]]()


@pytest.fixture(params=[1, 2], ids=["1 thread", "2 threads"])
def threads(request):
    before = torch.get_num_threads()
    torch.set_num_threads(request.param)
    yield request.param
    torch.set_num_threads(before)


@pytest.fixture
def report(request):
    """`report(text)` adds a line to the closing summary, under the test's name."""
    return lambda text: request.config.stash.setdefault(FIGURES, []).append(f"{request.node.name}: {text}")


@pytest.fixture
def race(benchmark):
    """`race(ours, baseline, rounds)` returns the median seconds of each, after a warm-up of both.

    The baseline runs before each of our rounds, so that a change in the machine's speed meets both.
    """

    def run(ours, baseline, rounds=7):
        ours()
        baseline()
        baseline_times = []
        benchmark.pedantic(ours, setup=lambda: baseline_times.append(seconds(baseline)), rounds=rounds)
        benchmark.extra_info["baseline_median"] = statistics.median(baseline_times)
        return benchmark.stats.stats.median, benchmark.extra_info["baseline_median"]

    return run


def pytest_terminal_summary(terminalreporter, config):
    terminalreporter.section("ratios")
    for line in config.stash.get(FIGURES, []):
        terminalreporter.line(line)
