"""The manual's examples run as written, and its links and flags exist."""

import re
import shlex

import pytest

from benchmarks.leaderboard import mol, pcqm4mv2, zinc
from pyg_ext.commands import cli
from tests.shared_data import REPOSITORY

PAGES = {path.name: path for path in [REPOSITORY / "README.md", *sorted((REPOSITORY / "docs").glob("*.md"))]}
SCRIPTS = {
    f"benchmarks/leaderboard/{script.__name__.rpartition('.')[2]}.py": script.main for script in (mol, pcqm4mv2, zinc)
}


def blocks(page, language):
    return re.findall(rf"```{language}\n(.*?)```", PAGES[page].read_text(encoding="utf-8"), re.DOTALL)


# The ClusterSCL page has a test of its own, which also checks what its examples learn.
@pytest.mark.parametrize("page", [page for page in PAGES if blocks(page, "python") and page != "clusterscl.md"])
def test_python_examples_run(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {}
    for block in blocks(page, "python"):
        exec(compile(block, page, "exec"), names)


def test_commands_parse():
    lines = [
        shlex.split(line, comments=True)
        for page in PAGES
        for block in blocks(page, "sh")
        for line in block.splitlines()
    ]
    checked = 0
    for words in filter(None, lines):
        command, arguments = (cli, words[1:]) if words[0] == "pyg-ext" else (SCRIPTS.get(words[1]), words[2:])
        while hasattr(command, "commands"):
            command = command.commands[arguments.pop(0)]
        if command is not None:
            command.make_context("example", arguments)
            checked += 1
    assert checked > 10


@pytest.mark.parametrize("page", PAGES)
def test_links_lead_somewhere(page):
    for target, heading in re.findall(
        r"\]\((?!http)([^)#]*)#?([^)]*)\)", re.sub(r"`[^`]*`", "", PAGES[page].read_text(encoding="utf-8"))
    ):
        path = PAGES[page].parent / (target or page)
        assert path.exists(), target
        if heading:
            titles = re.findall(r"^#+ (.*)", path.read_text(encoding="utf-8"), re.MULTILINE)
            assert heading in [re.sub(r"[^\w -]", "", title).lower().replace(" ", "-") for title in titles]
