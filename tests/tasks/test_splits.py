from collections import Counter
from pathlib import Path

import pytest
from hypothesis import assume, given
from hypothesis import strategies as st

from pyg_ext.io.smiles import parse_smiles
from pyg_ext.tasks.splits import PARTS, group_key, split_by_column, split_by_group


@pytest.mark.filterwarnings("ignore:The .* set has only")
@given(st.lists(st.integers(0, 30).map(str), min_size=3, max_size=200), st.integers(0, 9))
def test_groups_stay_whole_and_no_part_is_empty(keys, seed):
    assume(len(set(keys)) >= 3)
    parts = split_by_group(keys, seed)
    assert set(parts) == set(PARTS)
    assert len(set(zip(keys, parts, strict=True))) == len(set(keys))


def test_shares_are_80_10_10():
    assert Counter(split_by_group([str(index // 2) for index in range(200)], 0)) == {
        "train": 160,
        "valid": 20,
        "test": 20,
    }
    with pytest.raises(ValueError, match="--split random"):
        split_by_group(["a"] * 9, 0)


def test_spellings_salts_and_stereoisomers_share_a_key():
    def keys(by_scaffold, *smiles):
        return {group_key(parse_smiles(text), by_scaffold) for text in smiles}

    assert len(keys(False, "N[C@@H](C)c1ccccc1", "c1ccccc1[C@@H](C)N", "Cl.CC(N)C1=CC=CC=C1")) == 1
    assert len(keys(False, "Cc1ccccc1", "Oc1ccccc1")) == len(keys(True, "CCO", "CCN")) == 2
    assert len(keys(True, "Cc1ccccc1", "Oc1ccccc1")) == 1


def test_column_split_moves_duplicates_and_names_bad_cells():
    molecules = [parse_smiles(text) for text in ("OCC", "CCO", "CCN", "CCC")]
    with pytest.warns(UserWarning, match="first on line 2"):
        parts = split_by_column(["Test", "train", "val", "test"], [2, 3, 4, 5], molecules, 0, Path("a.csv"))
    assert parts == ["train", "train", "valid", "test"]
    with pytest.warns(UserWarning, match="no validation set"):
        assert "valid" in split_by_column(["train"] * 4, [2, 3, 4, 5], molecules, 0, Path("a.csv"))
    with pytest.raises(ValueError, match="line 3: the split is 'tset'"):
        split_by_column(["train", "tset"], [2, 3], molecules[:2], 0, Path("a.csv"))
