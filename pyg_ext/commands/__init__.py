"""Argument parsing for `pyg-ext`. Each command imports its task when it runs, so that `--help` is instant."""

from .common import run
from .main import cli

__all__ = ["cli", "run"]
