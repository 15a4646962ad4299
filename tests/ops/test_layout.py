from itertools import combinations

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

from pyg_ext.ops import PairLayout
from pyg_ext.ops.layout import MAX_BUCKETS


def test_pairs_are_row_major_graph_after_graph():
    layout = PairLayout.from_batch(torch.tensor([0, 0, 2]), batch_size=4)
    assert layout.pair_index().tolist() == [[0, 0, 1, 1, 2], [0, 1, 0, 1, 2]]
    assert (layout.num_graphs, layout.num_nodes, layout.num_pairs) == (4, 3, 5)


@pytest.mark.parametrize("batch", [[0, 1, 0, 1], [-1, 0], [0.0, 1.0], [[0, 1]], [0, 5]])
def test_bad_batch_is_refused(batch):
    with pytest.raises(ValueError, match="'batch'"):
        PairLayout.from_batch(torch.tensor(batch), batch_size=2)


@given(st.lists(st.integers(1, 40), min_size=1, max_size=10))
def test_buckets_pad_as_little_as_possible(sizes):
    buckets, positions = PairLayout(np.array(sizes)).buckets
    assert len(buckets) <= MAX_BUCKETS
    assert torch.cat([bucket.nodes.flatten() for bucket in buckets])[positions].tolist() == list(range(sum(sizes)))
    choices = [(*limits, max(sizes)) for count in range(MAX_BUCKETS) for limits in combinations(sizes, count)]
    best = min(sum(min(limit for limit in limits if limit >= size) ** 2 for size in sizes) for limits in choices)
    assert sum(bucket.nodes.numel() * bucket.nodes.size(1) for bucket in buckets) == best


def test_buckets_cover_hundreds_of_sizes():
    buckets, _ = PairLayout(np.arange(400)).buckets
    assert len(buckets) == MAX_BUCKETS
    assert sum(int(bucket.is_real.sum()) for bucket in buckets) == sum(range(400))
