"""What the command and the benchmark scripts share: the training flags, and how errors end."""

import os
import sys
import warnings
from collections.abc import Callable, Collection
from dataclasses import fields
from pathlib import Path
from typing import Any

import click

from .._extras import MissingExtraError, needs_extra
from ..options import TrainOptions

Decorator = Callable[[Callable[..., Any]], Callable[..., Any]]

smiles_column_flag = click.option("--smiles-column", help="Needed only if several columns hold SMILES.")
init_flag = click.option("--init", type=Path, help="Fine-tune this run, model folder or published checkpoint.")
atom_offset_flag = click.option("--atom-offset", type=int, help="For a Hugging Face folder: 2 if from fairseq, else 3.")


def training_flags(options: type[TrainOptions], presets: Collection[str] = (), omit: Collection[str] = ()) -> Decorator:
    """Adds a flag for each option that has a help text, and `--preset` if there are presets. A flag that is not given
    arrives as `None`, so that the preset decides."""

    def decorate(command: Callable[..., Any]) -> Callable[..., Any]:
        for spec in reversed(fields(options)):
            help, choices, flag = spec.metadata["help"], spec.metadata["choices"], spec.name.replace("_", "-")
            if help is None or spec.name in omit:
                continue
            if spec.type is bool:
                names = f"--{flag}/--no-{flag}" if spec.default else f"--{flag}"
                command = click.option(names, is_flag=True, default=None, help=help)(command)
            else:
                command = click.option(f"--{flag}", type=click.Choice(choices) if choices else spec.type, help=help)(
                    command
                )
        if presets:
            help = "Sizes and recipe, which the flags below override."
            command = click.option("--preset", type=click.Choice(list(presets)), help=help)(command)
        return command

    return decorate


def run(command: click.Command) -> None:
    """Runs a command so that warnings take one line each, and a user's mistake ends with one line and a non-zero
    status. `PYG_EXT_DEBUG=1` shows the traceback."""
    warnings.formatwarning = lambda message, *_, **__: f"Warning: {message}\n"
    try:
        with needs_extra("train"):
            command(standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        sys.exit(error.exit_code)
    except click.ClickException as error:
        _fail(error.format_message(), error.exit_code)
    except click.Abort:
        _fail("interrupted", 130)
    except (ValueError, OSError, MissingExtraError) as error:
        if os.environ.get("PYG_EXT_DEBUG"):
            raise
        _fail(str(error), 1)


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
