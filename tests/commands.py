"""Running a command as a user would, but in this process, which spares each test the imports."""

import contextlib
import io
import sys
import warnings
from typing import NamedTuple
from unittest import mock

from pyg_ext.commands import cli, run


class Result(NamedTuple):
    status: int
    stdout: str
    stderr: str


def invoke(*arguments, command=cli):
    stdout, stderr, status = io.StringIO(), io.StringIO(), 0
    with (
        mock.patch.object(sys, "argv", ["pyg-ext", *map(str, arguments)]),
        mock.patch.object(warnings, "formatwarning"),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        warnings.catch_warnings(record=True) as caught,
    ):
        warnings.simplefilter("always", UserWarning)
        try:
            run(command)
        except SystemExit as exit:
            status = exit.code
    shown = "".join(f"Warning: {warning.message}\n" for warning in caught if warning.category is UserWarning)
    return Result(status, stdout.getvalue(), shown + stderr.getvalue())


def succeed(*arguments, command=cli):
    result = invoke(*arguments, command=command)
    assert result.status == 0, result.stderr
    return result


def fail(*arguments, command=cli):
    """Returns the one line that the command ends with."""
    result = invoke(*arguments, command=command)
    last = result.stderr.splitlines()[-1] if result.stderr else ""
    assert result.status != 0 and last.startswith("Error: "), result
    return last
