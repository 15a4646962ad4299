import shutil
import subprocess
import sys
from urllib.error import URLError

import pytest
import torch

from pyg_ext.io.ogb import load_ogbg
from tests.ogb_folders import write_ogbg


def test_opens_twice_and_leaves_safe_loading_as_it_was(tmp_path):
    write_ogbg(tmp_path, "ogbg-molhiv", 1)
    allowed = set(torch.serialization.get_safe_globals())
    for _ in range(2):
        graphs, split = load_ogbg("ogbg-molhiv", tmp_path)
        assert (len(graphs), len(split["train"])) == (60, 40)
    assert set(torch.serialization.get_safe_globals()) == allowed


def test_read_only_folder_is_not_written(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "cache"))
    folder = write_ogbg(tmp_path / "data", "ogbg-molhiv", 1)
    before = set(folder.parent.rglob("*"))
    folder.chmod(0o555)
    assert [len(load_ogbg("ogbg-molhiv", folder.parent)[0]) for _ in range(2)] == [60, 60]
    assert set(folder.parent.rglob("*")) == before
    folder.chmod(0o755)


def test_incomplete_folder_is_reported_and_kept(tmp_path):
    folder = write_ogbg(tmp_path, "ogbg-molhiv", 1)
    (folder / "RELEASE_v1.txt").unlink()
    with pytest.raises(FileNotFoundError, match=r"lacks RELEASE_v1\.txt"):
        load_ogbg("ogbg-molhiv", tmp_path)
    assert (folder / "raw" / "edge.csv.gz").exists()
    with pytest.raises(ValueError, match="ogbg-molpcba"):
        load_ogbg("ogbg-ppa", tmp_path)


def test_failed_download_can_be_retried(tmp_path, monkeypatch):
    def offline(url, folder):
        raise URLError("no network")

    monkeypatch.setattr("pyg_ext.io.ogb.download_url", offline)
    with pytest.raises(OSError, match=r"hiv\.zip failed"):
        load_ogbg("ogbg-molhiv", tmp_path / "root")
    write_ogbg(tmp_path / "server", "ogbg-molhiv", 1).rename(tmp_path / "server" / "hiv")
    archive = shutil.make_archive(tmp_path / "hiv", "zip", tmp_path / "server")
    monkeypatch.setattr("pyg_ext.io.ogb.download_url", lambda url, folder: archive)
    assert len(load_ogbg("ogbg-molhiv", tmp_path / "root")[0]) == 60


def test_import_makes_no_update_check(tmp_path):
    (tmp_path / "outdated.py").write_text("def check_outdated(*_): return False, ''")  # a stand-in that asks no server
    program = "from pyg_ext.io.ogb import import_ogb; assert import_ogb('version').check_outdated is None"
    result = subprocess.run([sys.executable, "-c", program], cwd=tmp_path, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
