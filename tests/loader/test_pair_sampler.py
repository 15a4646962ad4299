from collections import Counter

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.utils.data import DataLoader

from pyg_ext.loader import PositivePairSampler


def pairs_of(batch):
    return list(zip(batch[: len(batch) // 2], batch[len(batch) // 2 :], strict=True))


@given(st.lists(st.sampled_from([-2, -1, 0, 1, 5, 10**9]), max_size=30), st.integers(1, 12))
def test_each_labelled_position_is_an_anchor_once_with_a_partner_of_its_class(y, batch_size):
    sampler = PositivePairSampler(torch.tensor(y, dtype=torch.long), batch_size)
    batches = list(sampler)
    pairs = [pair for batch in batches for pair in pairs_of(batch)]
    assert len(batches) == len(sampler)
    assert all(len(batch) == 2 * batch_size for batch in batches[:-1])
    assert sorted(anchor for anchor, _ in pairs) == [position for position, label in enumerate(y) if label >= 0]
    for anchor, partner in pairs:
        assert y[anchor] == y[partner]
        assert (anchor == partner) == (y.count(y[anchor]) == 1)


def test_partners_are_uniform():
    sampler = PositivePairSampler(torch.zeros(4, dtype=torch.long), 4)
    counts = Counter(pair for _ in range(900) for batch in sampler for pair in pairs_of(batch))
    assert len(counts) == 12 and all(240 < count < 360 for count in counts.values())


def test_passes_differ_and_follow_the_generator():
    y = torch.arange(30) % 3
    first, second = (PositivePairSampler(y, 8, generator=torch.Generator().manual_seed(1)) for _ in range(2))
    passes = [list(first), list(first)]
    assert passes == [list(second), list(second)] and passes[0] != passes[1]


def test_serves_as_a_batch_sampler():
    y = torch.arange(10) % 3
    batches = list(DataLoader(y, batch_sampler=PositivePairSampler(y, 4)))
    assert [len(labels) for labels in batches] == [8, 8, 4]
    assert all(torch.equal(*labels.chunk(2)) for labels in batches)


@pytest.mark.parametrize(
    ("name", "y", "batch_size"),
    [("y", torch.ones(3), 2), ("y", torch.ones(3, 2, dtype=torch.long), 2), ("batch_size", torch.arange(3), 0)],
)
def test_bad_input_is_named(name, y, batch_size):
    with pytest.raises(ValueError, match=f"'{name}'"):
        PositivePairSampler(y, batch_size)
