"""Finding the reference outputs and real data sets, which are not part of the repository."""

import os
from pathlib import Path

import pytest

REPOSITORY = Path(__file__).resolve().parents[1]


def shared_path(*parts):
    """A path under `PYG_EXT_SHARED`. If it is absent the calling test skips, or in CI fails."""
    path = Path(os.environ.get("PYG_EXT_SHARED", REPOSITORY.parent / "shared"), *parts).resolve()
    if not path.exists():
        stop = pytest.fail if os.environ.get("CI") else pytest.skip
        stop(f"{'/'.join(parts)} not found: set PYG_EXT_SHARED to the folder with the reference data")
    return path
