"""The committed package, installed as users get it and run outside the checkout. `make test-install` runs these; they
compile every kernel afresh, which is too slow for `make test`."""

import os
import re
import subprocess
import sys

import pytest

from tests.shared_data import REPOSITORY


def pip(*arguments):
    subprocess.run([sys.executable, "-m", "pip", "--quiet", *map(str, arguments), "--no-deps"], check=True)


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_demo_runs_from_a_read_only_install(tmp_path, source):
    site, requirement = tmp_path / "site", f"git+{REPOSITORY.as_uri()}"
    if source == "wheel":
        pip("wheel", requirement, "--wheel-dir", tmp_path)
        (requirement,) = tmp_path.glob("*.whl")
    pip("install", requirement, "--target", site, "--no-compile")
    # A file in the place of each cache folder stops writes even for root, whom permissions do not.
    for package in site.glob("pyg_ext/**/__init__.py"):
        package.with_name("__pycache__").touch()
    installed = set(site.rglob("*"))

    environment = {**os.environ, "PYTHONPATH": str(site), "XDG_CACHE_HOME": str(tmp_path / "cache")}
    demo = [site / "bin" / "pyg-ext", "demo", "--epochs", "2"]
    result = subprocess.run(demo, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert result.returncode == 0, result.stderr
    assert float(re.search(r"Ratio: (\S+)", result.stdout)[1]) < 1
    assert set(site.rglob("*")) == installed
    assert list((tmp_path / "cache").rglob("attention.forward*.nbi")), "the installed copy's kernels were not cached"
