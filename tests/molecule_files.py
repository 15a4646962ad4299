"""A small made-up assay: the value of a molecule follows from its oxygen and carbon counts."""

from itertools import product

_RINGS = [
    "c1ccccc1",
    "C1CCCCC1",
    "c1ccncc1",
    "C1CCCC1",
    "c1ccsc1",
    "C1CC1",
    "c1cncnc1",
    "C1CCNCC1",
    "C1CCC1",
    "c1cc[nH]c1",
]
_RINGS += ["c1ccc2ccccc2c1", "C1CCCCCC1"]
_CHAINS = ["C", "CCC", "OC", "OCC(O)", "OCC(O)C(O)"]
SMILES = [chain + ring for ring, chain in product(_RINGS, _CHAINS)]
VALUES = [1000 + 100 * smiles.count("O") - 2.5 * smiles.count("C") for smiles in SMILES]
ACTIVE = [int("O" in smiles) for smiles in SMILES]


def write_table(path, **columns):
    rows = [list(columns), *zip(*columns.values(), strict=True)]
    path.write_text("".join(",".join(map(str, row)) + "\n" for row in rows), encoding="utf-8")
    return path
