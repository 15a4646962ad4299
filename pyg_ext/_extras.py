"""Clear errors for optional dependencies."""

from collections.abc import Iterator
from contextlib import contextmanager


class MissingExtraError(ImportError):
    """An optional dependency is not installed."""


@contextmanager
def needs_extra(extra: str) -> Iterator[None]:
    """Wraps imports of the packages that `pip install ".[extra]"` brings."""
    try:
        yield
    except ModuleNotFoundError as error:
        package = (error.name or "").partition(".")[0]
        if package == "pyg_ext":
            raise
        raise MissingExtraError(
            f"This needs the package '{package}', from pyg_ext's '{extra}' extra. "
            f'In the pyg_ext checkout, run: pip install ".[{extra}]"'
        ) from error
