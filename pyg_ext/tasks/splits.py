"""Dividing molecules into training, validation and test sets, with no structure in two of them."""

import warnings
from collections import defaultdict
from collections.abc import Sequence
from pathlib import Path
from typing import Any

import numpy as np
from rdkit import Chem, rdBase
from rdkit.Chem.Scaffolds import MurckoScaffold

PARTS = ("train", "valid", "test")
_HELD_OUT_SHARE = 0.1
_PART_NAMES = {"train": "train", "training": "train", "test": "test", "testing": "test"}
_PART_NAMES |= dict.fromkeys(("valid", "val", "validation", "dev"), "valid")


def group_key(molecule: Any, by_scaffold: bool) -> str:
    """What molecules that must stay together share: their largest fragment without stereochemistry, or its Murcko
    scaffold. A molecule with no ring is its own scaffold."""
    fragments = Chem.GetMolFrags(molecule, asMols=True)
    parent = max(fragments, key=lambda fragment: (fragment.GetNumAtoms(), Chem.MolToSmiles(fragment)))
    with rdBase.BlockLogs():
        scaffold = MurckoScaffold.MurckoScaffoldSmiles(mol=parent, includeChirality=False) if by_scaffold else ""
    return scaffold or Chem.MolToSmiles(parent, isomericSmiles=False)


def split_by_group(keys: Sequence[str], seed: int, held_out: Sequence[str] = ("test", "valid")) -> list[str]:
    """Each molecule's part. Each held-out part takes random whole groups, up to a tenth of the molecules."""
    groups = defaultdict(list)
    for position, key in enumerate(keys):
        groups[key].append(position)
    ordered = [groups[key] for key in sorted(groups)]
    remaining = [ordered[index] for index in np.random.default_rng(seed).permutation(len(ordered))]
    if len(remaining) <= len(held_out):
        raise ValueError(
            f"The molecules fall into only {len(remaining)} groups of one scaffold or structure, too few to split. Try "
            f"--split random, or more molecules"
        )
    parts, quota = ["train"] * len(keys), max(1, round(_HELD_OUT_SHARE * len(keys)))
    for turn, part in enumerate(held_out):
        taken: list[int] = []
        # A large group would make the score that of one series. The parts still to fill need a group each.
        for group in [group for group in remaining if 2 * len(group) <= quota] or [min(remaining, key=len)]:
            if (not taken or len(taken) + len(group) <= quota) and len(remaining) > len(held_out) - turn:
                taken += group
                remaining.remove(group)
        for position in taken:
            parts[position] = part
        if 2 * len(taken) < quota:
            warnings.warn(f"The {part} set has only {len(taken)} molecules: consider --split random", stacklevel=2)
    return parts


def split_by_column(
    cells: Sequence[str], lines: Sequence[int], molecules: Sequence[Any], seed: int, path: Path
) -> list[str]:
    """The parts that the cells name. Without a validation set, one is taken from the training set by scaffold."""
    parts = []
    for cell, line in zip(cells, lines, strict=True):
        if cell.casefold() not in _PART_NAMES:
            raise ValueError(f"{path}, line {line}: the split is {cell!r}, but must be train, valid or test")
        parts.append(_PART_NAMES[cell.casefold()])
    keys, earliest = [Chem.MolToSmiles(molecule) for molecule in molecules], {}
    for key, part in sorted(zip(keys, parts, strict=True), key=lambda entry: -PARTS.index(entry[1])):
        earliest[key] = part
    if moved := [line for line, key, part in zip(lines, keys, parts, strict=True) if earliest[key] != part]:
        warnings.warn(
            f"{path}: {len(moved)} held-out molecules (the first on line {moved[0]}) also stand in an earlier "
            f"split, and were moved there",
            stacklevel=2,
        )
    parts = [earliest[key] for key in keys]
    train = [position for position, part in enumerate(parts) if part == "train"]
    if not train:
        raise ValueError(f"{path}: no molecule has the split 'train'")
    if "valid" not in parts:
        warnings.warn(f"{path} names no validation set, so a tenth of the training set is used", stacklevel=2)
        scaffolds = [group_key(molecules[position], by_scaffold=True) for position in train]
        for position, part in zip(train, split_by_group(scaffolds, seed, ["valid"]), strict=True):
            parts[position] = part
    return parts
