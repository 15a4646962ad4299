"""OGB's molecule data sets and evaluators, on current torch and without prompts."""

import contextlib
import hashlib
import importlib
import os
import shutil
import sys
import tempfile
import warnings
import zipfile
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch_geometric.data import InMemoryDataset, download_url
from torch_geometric.data.data import DataEdgeAttr, DataTensorAttr
from torch_geometric.data.storage import GlobalStorage

from .._extras import needs_extra

Split = dict[str, Tensor]

_RELEASE_NOTE = "RELEASE_v1.txt"
_RAW_TABLES = ("edge", "edge-feat", "graph-label", "node-feat", "num-edge-list", "num-node-list")
_PCQM4MV2_URL = "https://dgl-data.s3-accelerate.amazonaws.com/dataset/OGB-LSC/pcqm4m-v2.zip"


def import_ogb(module: str) -> ModuleType:
    """Imports `ogb.<module>` without ogb's update check, whose request can hold up the interpreter's exit."""
    hide = "ogb" not in sys.modules and "outdated" not in sys.modules
    if hide:
        sys.modules["outdated"] = None  # type: ignore[assignment]
    try:
        with needs_extra("train"):
            return importlib.import_module(f"ogb.{module}")
    finally:
        if hide:
            del sys.modules["outdated"]


def load_ogbg(name: str, root: str | Path, *, cache: str | Path | None = None) -> tuple[InMemoryDataset, Split]:
    """Opens an `ogbg-mol*` data set with its official split, downloading it into `root` if it is not there.

    Args:
        name: Such as `"ogbg-molhiv"`.
        root: ogb's root folder.
        cache: Where ogb's processed copy goes, if `root` is to be left untouched. For a read-only data set it is
            under `~/.cache/pyg_ext` by default.
    """
    package = import_ogb("graphproppred")
    with needs_extra("train"):
        import pandas

    catalogue = pandas.read_csv(Path(str(package.__file__)).with_name("master.csv"), index_col=0, keep_default_na=False)
    if not name.startswith("ogbg-mol") or name not in catalogue:
        known = ", ".join(column for column in catalogue if column.startswith("ogbg-mol"))
        raise ValueError(f"Unknown data set {name!r}. Choose one of {known}")
    folder = Path(root, name.replace("-", "_"))
    files = [f"raw/{table}.csv.gz" for table in _RAW_TABLES]
    files += [f"split/{catalogue[name]['split']}/{part}.csv.gz" for part in ("train", "valid", "test")]
    with _opening(folder, files, catalogue[name]["url"], cache) as writable_root:
        dataset = package.PygGraphPropPredDataset(name, root=writable_root)
        return dataset, dataset.get_idx_split()


def load_pcqm4mv2(root: str | Path, *, cache: str | Path | None = None) -> tuple[InMemoryDataset, Split]:
    """Opens PCQM4Mv2 as :func:`load_ogbg` does the others."""
    package = import_ogb("lsc")
    folder = Path(root, "pcqm4m-v2")
    with _opening(folder, ["raw/data.csv.gz", "split_dict.pt"], _PCQM4MV2_URL, cache) as writable_root:
        dataset = package.PygPCQM4Mv2Dataset(root=writable_root)
        return dataset, dataset.get_idx_split()


@contextlib.contextmanager
def _opening(folder: Path, files: list[str], url: str, cache: str | Path | None) -> Iterator[str]:
    """Yields a root that ogb can read and write. A lock keeps DDP's processes from preparing it all at once."""
    with needs_extra("train"):
        from filelock import FileLock

    if cache is None and folder.exists() and not (os.access(folder, os.W_OK) and folder.stat().st_mode & 0o222):
        digest = hashlib.sha256(str(folder.resolve()).encode()).hexdigest()[:12]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache", "pyg_ext", digest)
    root = folder.parent if cache is None else Path(cache)
    root.mkdir(parents=True, exist_ok=True)
    with FileLock(root / f"{folder.name}.lock"), _loading():
        _ensure_present(folder, files, url)
        if cache is not None:
            _mirror(folder, root / folder.name)
        yield str(root)


def _ensure_present(folder: Path, files: list[str], url: str) -> None:
    """ogb prompts on an incomplete folder or a large download, and then may delete the folder: never let it see one."""
    if not any(path.is_file() for path in folder.rglob("*")):
        _download(url, folder)
    if missing := [name for name in (_RELEASE_NOTE, *files) if not (folder / name).is_file()]:
        raise FileNotFoundError(f"{folder} lacks {', '.join(missing)}. Move the folder away to download it again")


def _download(url: str, folder: Path) -> None:
    folder.parent.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=folder.parent) as scratch:
        try:
            with zipfile.ZipFile(download_url(url, scratch)) as archive:
                archive.extractall(Path(scratch, "unpacked"))
        except (OSError, zipfile.BadZipFile) as error:
            raise OSError(
                f"{folder} has no data, and downloading {url} failed ({error}). Unpack that archive there by hand, or "
                f"give a root that has it"
            ) from error
        unpacked = next(Path(scratch, "unpacked").glob("*/raw")).parent
        shutil.rmtree(folder, ignore_errors=True)  # at most empty folders
        unpacked.rename(folder)


def _mirror(folder: Path, mirror: Path) -> None:
    """ogb writes `processed/` beside `raw/`, so a folder that is not to be written gets a mirror of links."""
    mirror.mkdir(parents=True, exist_ok=True)
    for entry in folder.resolve().iterdir():
        link = mirror / entry.name
        if entry.name == "processed" or link.resolve() == entry.resolve():
            continue
        if link.is_symlink() or link.exists():
            raise FileExistsError(
                f"{mirror} is the cache of another copy of this data set. Choose another cache folder"
            )
        link.symlink_to(entry)


@contextlib.contextmanager
def _loading() -> Iterator[None]:
    """Lets ogb's bare `torch.load` calls read its own files, while safe loading stays on."""
    rebuild = np._core.multiarray._reconstruct  # type: ignore[attr-defined]
    allowed: list[Any] = [DataEdgeAttr, DataTensorAttr, GlobalStorage, np.ndarray, np.dtype, type(np.dtype("int64"))]
    allowed += [rebuild, (rebuild, "numpy.core.multiarray._reconstruct")]
    # Leaving the context removes its entries, even those that were allowed before.
    allowed = [entry for entry in allowed if entry not in torch.serialization.get_safe_globals()]
    with torch.serialization.safe_globals(allowed), contextlib.redirect_stdout(sys.stderr), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The given NumPy array is not writable")
        yield
