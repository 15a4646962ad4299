"""The text inside a file, a `.gz`, a tar archive or a folder."""

import codecs
import gzip
import io
import re
import tarfile
import zlib
from collections.abc import Iterator
from pathlib import Path, PurePosixPath

MAX_BYTES = 512 * 2**20
_PAPERWORK = re.compile(r"(readme|licen[cs]e|copying)(\.(txt|md|rst))?", re.IGNORECASE)


def contents(path: Path) -> Iterator[tuple[str, bytes]]:
    """Each file's name and bytes: a folder's in sorted order, an archive's in its own. Nothing is unpacked to disk."""
    if path.is_dir():
        for child in sorted(path.iterdir()):
            if not _is_clutter(child.name):
                yield from contents(child)
        return
    if not path.exists():
        raise FileNotFoundError(f"{path} does not exist")
    try:
        with path.open("rb") as file:
            data = _unzipped(str(path), _bounded(str(path), file))
        if data[257:262] != b"ustar":
            yield str(path), data
            return
        with tarfile.open(fileobj=io.BytesIO(data)) as archive:
            total = 0
            for member in archive:
                name = f"{path}/{member.name}"
                if member.isdir() or any(map(_is_clutter, PurePosixPath(member.name).parts)):
                    continue
                if not member.isfile():
                    raise ValueError(f"{name} is not a plain file: unpack the archive and give the folder")
                data = _unzipped(name, _bounded(name, archive.extractfile(member)))  # type: ignore[arg-type]
                total += len(data)
                _check_size(str(path), total)
                yield name, data
    except (EOFError, gzip.BadGzipFile, zlib.error, tarfile.TarError) as error:
        raise ValueError(f"{path} is damaged or incomplete: {error}") from error


def decode_lines(name: str, data: bytes) -> list[str]:
    """The lines of UTF-8 text, or of UTF-16 with a byte-order mark, whatever their endings."""
    is_wide = data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE))
    try:
        text = data.decode("utf-16" if is_wide else "utf-8-sig")
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise ValueError(f"{name}, line {line}: this is not UTF-8 text. Save the file as UTF-8") from error
    # Not splitlines(), which also breaks at characters that a label may hold. Joined files carry marks inside.
    return [line.lstrip("\ufeff") for line in text.replace("\r\n", "\n").replace("\r", "\n").split("\n")]


def _is_clutter(name: str) -> bool:
    return name != ".." and (name.startswith((".", "__MACOSX")) or bool(_PAPERWORK.fullmatch(name)))


def _unzipped(name: str, data: bytes) -> bytes:
    return _bounded(name, gzip.GzipFile(fileobj=io.BytesIO(data))) if data.startswith(b"\x1f\x8b") else data


def _bounded(name: str, file: io.BufferedIOBase) -> bytes:
    data = bytearray()
    while chunk := file.read(2**20):
        data += chunk
        _check_size(name, len(data))
    return bytes(data)


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise ValueError(f"{name} holds more than {MAX_BYTES // 2**20} MiB: split it into a folder of smaller files")
