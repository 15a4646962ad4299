"""Measurements as people type them: decimal commas, gaps, bounds and yes-or-no words."""

import math
import re
from collections.abc import Iterable

# A bound's sign: the true value is above (1) or below (-1) the number.
RELATIONS = {">": 1, ">=": 1, ">>": 1, "≥": 1, "<": -1, "<=": -1, "<<": -1, "≤": -1, "=": 0, "==": 0, "~": 0, "≈": 0}

_GAPS = {"", "-", "--", "–", "—", "?", ".", "na", "n/a", "n.a.", "#n/a", "nan", "nd", "n.d.", "nt", "none", "null"}
_WORDS = dict.fromkeys(("true", "yes", "y", "active", "positive"), 1.0)
_WORDS |= dict.fromkeys(("false", "no", "n", "inactive", "negative"), 0.0)
_MEASUREMENT = re.compile(
    r"(?P<relation>[<>=≤≥~≈]{0,2})\s*(?P<digits>[-+]?[\d.,]*\d[.,]?)(?P<exponent>e[-+]?\d+)?\s*%?"
)
# The minus sign, and full-width characters. Unicode's own normalisation would also turn 10² into 102.
_TO_ASCII = {ord("−"): ord("-")} | {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_SPACED_THOUSANDS = re.compile(r"(?<=\d)[\s'’](?=\d{3}(?!\d))")


def is_gap(cell: str) -> bool:
    return cell.casefold() in _GAPS


def relation_sign(cell: str) -> int | None:
    """The sign in a relation column's cell, which ChEMBL puts in single quotes; `None` if it holds something else."""
    return 0 if is_gap(cell) else RELATIONS.get(cell.strip("'\" "))


def _match(cell: str) -> re.Match[str] | None:
    return _MEASUREMENT.fullmatch(_SPACED_THOUSANDS.sub("", cell.translate(_TO_ASCII).casefold().removeprefix("'")))


def is_value(cell: str) -> bool:
    return cell.casefold() in _WORDS or _match(cell) is not None


def _is_grouped(digits: str, mark: str) -> bool:
    return re.fullmatch(rf"[-+]?[1-9]\d{{0,2}}(\{mark}\d{{3}})+", digits) is not None


def _own_mark(digits: str) -> str | None:
    """The decimal mark that a number shows by itself. `1,234` shows none."""
    marks = re.findall("[.,]", digits)
    if len(marks) > 1 and len(set(marks)) == 1:
        other = "," if marks[0] == "." else "."
        return other if _is_grouped(digits, marks[0]) else None  # a date shows none
    return marks[-1] if marks and not _is_grouped(digits, marks[-1]) else None


def decimal_mark(cells: Iterable[str]) -> str | None:
    """The decimal mark that `cells` show, `".,"` if they show both, and `None` if they show none."""
    matches = (match for match in map(_match, cells) if match is not None)
    return "".join(sorted({_own_mark(match["digits"]) or "" for match in matches}, reverse=True)) or None


def parse_value(cell: str, column_mark: str | None) -> tuple[float, int]:
    """Returns the value, NaN for a gap, and the sign of its bound. `column_mark` settles a number like `1,234`."""
    if is_gap(cell):
        return math.nan, 0
    if cell.casefold() in _WORDS:
        return _WORDS[cell.casefold()], 0
    match = _match(cell)
    if match is None or (match["relation"] or "=") not in RELATIONS:
        raise ValueError(f"{cell!r} is not a number, a bound such as >10, a yes or no, or empty")
    digits = match["digits"]
    mark = _own_mark(digits) or column_mark
    if mark not in (".", ",") and "," in digits:
        raise ValueError(f"the comma in {cell!r} could mark decimals or thousands: write it with a point, or with none")
    mark, grouping = (",", ".") if mark == "," else (".", ",")
    whole, _, fraction = digits.partition(mark)
    if not (fraction or "0").isdigit() or (grouping in whole and not _is_grouped(whole, grouping)):
        raise ValueError(f"{cell!r} is not a number")
    value = float(f"{whole.replace(grouping, '')}.{fraction}{match['exponent'] or ''}")
    if math.isinf(value):
        raise ValueError(f"{cell!r} is too large")
    return value, RELATIONS[match["relation"] or "="]


def spreadsheet_cell(cell: str, mark: str | None) -> str:
    """A copied cell as a comma-separated file should hold it: a number with a decimal point, or text that no
    spreadsheet takes for a formula."""
    if mark == "," and re.fullmatch(r"[-+<>=]*\d+,\d+([eE][-+]?\d+)?", cell):
        cell = cell.replace(",", ".")
    is_number = re.fullmatch(r"[-+]?(\d[\d,]*\.?\d*|\.\d+)([eE][-+]?\d+)?%?", cell)
    return f"'{cell}" if cell.startswith(("=", "+", "-", "@")) and not is_number else cell
