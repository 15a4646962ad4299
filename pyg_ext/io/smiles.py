"""Molecules as graphs, in OGB's feature coding."""

from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch_geometric.data import Data

from .._extras import needs_extra
from .ogb import import_ogb

# The category counts of ogb 1.3.6's nine atom and three bond columns.
ATOM_CATEGORIES = (119, 5, 12, 12, 10, 6, 6, 2, 2)
BOND_CATEGORIES = (5, 6, 2)


@cache
def _ogb_features() -> ModuleType:
    return import_ogb("utils.features")


def parse_smiles(smiles: str) -> Any:
    """Returns an RDKit molecule, or raises a `ValueError` that says what is wrong."""
    with needs_extra("train"):
        from rdkit import Chem, rdBase

    if not isinstance(smiles, str) or not smiles.strip():
        raise ValueError(f"{smiles!r} is not a SMILES string")
    text = smiles.strip()
    # RDKit would take whatever follows a space for a name, and return half the molecule. CXSMILES fields start with |.
    if not text.isascii() or not all(rest.startswith("|") for rest in text.split(maxsplit=1)[1:]):
        raise ValueError(f"{smiles!r} is not valid SMILES: it holds a space or a character outside ASCII")
    with rdBase.BlockLogs():
        molecule = Chem.MolFromSmiles(text)
        if molecule is not None:
            return molecule
        unchecked = Chem.MolFromSmiles(text, sanitize=False)
        problems = [] if unchecked is None else Chem.DetectChemistryProblems(unchecked)
    raise ValueError(f"{smiles!r} is not valid SMILES" + (f": {problems[0].Message().strip()}" if problems else ""))


def from_molecule(molecule: Any) -> Data:
    """What :func:`from_smiles` returns, for an RDKit molecule."""
    features = _ogb_features()
    # Indexing is several times faster than RDKit's Python iterators.
    atoms = map(molecule.GetAtomWithIdx, range(molecule.GetNumAtoms()))
    bonds = [molecule.GetBondWithIdx(index) for index in range(molecule.GetNumBonds())]
    x = np.array([features.atom_to_feature_vector(atom) for atom in atoms], np.int64)
    try:
        bond_rows = np.array([features.bond_to_feature_vector(bond) for bond in bonds], np.int64)
    except ValueError as error:
        raise ValueError(f"a bond's stereochemistry has no code among OGB's features ({error})") from error
    ends = np.array([(bond.GetBeginAtomIdx(), bond.GetEndAtomIdx()) for bond in bonds], np.int64).reshape(-1, 2)
    return Data(
        x=torch.from_numpy(x.reshape(-1, len(ATOM_CATEGORIES))),
        edge_index=torch.from_numpy(np.stack([ends.ravel(), ends[:, ::-1].ravel()])),
        edge_attr=torch.from_numpy(bond_rows.reshape(-1, len(BOND_CATEGORIES)).repeat(2, axis=0)),
    )


def from_smiles(smiles: str) -> Data:
    """The molecule's graph, as `ogb.utils.smiles2graph` codes it: `x` is `[atoms, 9]`, and `edge_attr` `[2 · bonds,
    3]`.

    Every molecule model here takes this coding. PyG's own `from_smiles` has the same shapes but other codes.
    """
    graph = from_molecule(parse_smiles(smiles))
    graph.smiles = smiles.strip()
    return graph
