"""The `pyg-ext` command's entry point."""

import sys

from ._extras import MissingExtraError, needs_extra


def main() -> None:
    try:
        with needs_extra("train"):
            from .commands import cli, run
    except MissingExtraError as error:
        sys.exit(f"Error: {error}")
    run(cli)


if __name__ == "__main__":
    main()
