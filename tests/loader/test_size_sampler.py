import pytest
from hypothesis import given
from hypothesis import strategies as st
from torch_geometric.loader import DataLoader

from pyg_ext.loader import SizeBatchSampler
from tests.graphs import chain


@given(st.lists(st.integers(0, 30), max_size=40), st.integers(1, 900), st.booleans(), st.integers(1, 4))
def test_caps_pairs_and_gives_each_graph_to_one_process(sizes, max_pairs, shuffle, world_size):
    shares = []
    for rank in range(world_size):
        sampler = SizeBatchSampler(sizes, max_pairs, shuffle, max_graphs=7, rank=rank, world_size=world_size)
        length = len(sampler)
        shares.append(list(sampler))
        assert len(shares[-1]) == length
    batches = [batch for share in shares for batch in share]
    assert all(len(batch) == 1 or sum(sizes[index] ** 2 for index in batch) <= max_pairs for batch in batches)
    assert all(1 <= len(batch) <= 7 for batch in batches)
    seen = sorted(index for batch in batches for index in batch)
    too_few_to_share = all(len(batch) == 1 for batch in batches)
    assert (sorted(set(seen)) if shuffle and too_few_to_share else seen) == list(range(len(sizes)))
    if shuffle or not too_few_to_share:
        assert len({len(share) for share in shares}) == 1


def test_oversized_graph_is_alone_and_order_is_kept():
    loader = DataLoader([chain(size) for size in (2, 3, 50, 2)], batch_sampler=SizeBatchSampler([2, 3, 50, 2], 20))
    assert [batch.ptr.diff().tolist() for batch in loader] == [[2, 3], [50], [2]]


def test_each_pass_has_a_new_repeatable_order():
    sampler = SizeBatchSampler([3] * 50, 45, shuffle=True)
    first, second = list(sampler), list(sampler)
    sampler.set_epoch(0)
    assert first != second and list(sampler) == first


@pytest.mark.parametrize(
    ("arguments", "name"), [(([1.5], 9), "num_nodes"), (([-1], 9), "num_nodes"), (([1], 0), "max_pairs")]
)
def test_bad_arguments_are_named(arguments, name):
    with pytest.raises(ValueError, match=name):
        SizeBatchSampler(*arguments)
