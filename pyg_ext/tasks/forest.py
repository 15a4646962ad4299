"""The baseline that a molecule model has to beat: a random forest on Morgan fingerprints."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
from rdkit.Chem import rdFingerprintGenerator
from scipy.sparse import csr_matrix, vstack
from sklearn.ensemble import RandomForestRegressor
from torch import Tensor

_TREES = 200
_FEATURE_SHARES = ("sqrt", 0.2)


def forest_predictions(molecules: Sequence[Any], y: Tensor, parts: np.ndarray, seed: int) -> Tensor:
    """`[molecules, tasks]`, from one forest per task, trained where `parts` is "train" and chosen where it is "valid".

    The mean of 0/1 labels is a probability, so one kind of forest serves both kinds of task. Bounds count as values.
    """
    generator = rdFingerprintGenerator.GetMorganGenerator(radius=2, fpSize=2048)
    rows = [csr_matrix(generator.GetCountFingerprintAsNumPy(molecule), dtype=np.float32) for molecule in molecules]
    counts, columns = vstack(rows, format="csr"), []
    for labels in y.T.numpy():
        train, valid = (np.flatnonzero((parts == part) & ~np.isnan(labels)) for part in ("train", "valid"))
        candidates = []
        for share in _FEATURE_SHARES:
            forest = RandomForestRegressor(
                _TREES, max_features=share, random_state=seed, n_jobs=torch.get_num_threads()
            )
            # Threads would add the trees' votes in a changing order.
            candidates.append(forest.fit(counts[train], labels[train]).set_params(n_jobs=1).predict(counts))
        columns.append(min(candidates, key=lambda predicted: np.square(predicted - labels)[valid].sum()))
    return torch.from_numpy(np.stack(columns, axis=1))
