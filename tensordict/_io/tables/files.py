"""Opening the files of tables: paths or file objects, compression and text encodings."""

import codecs
import importlib
import io
import os
from collections.abc import Generator, Iterable, Iterator
from contextlib import closing, contextmanager, nullcontext
from itertools import chain
from pathlib import Path
from typing import Any

import numpy as np

from tensordict._errors import MissingFileError, StoreError
from tensordict._io.location import local_path, url_of
from tensordict._io.replace import replacing
from tensordict._io.urls import Remote, downloaded

_CHUNK = 2**19
_COMPRESSIONS = {".gz": "gzip", ".bz2": "bz2", ".xz": "lzma"}
_MARKS = {
    codecs.BOM_UTF8: "utf-8-sig",
    codecs.BOM_UTF32_LE: "utf-32",
    codecs.BOM_UTF32_BE: "utf-32",
    codecs.BOM_UTF16_LE: "utf-16",
    codecs.BOM_UTF16_BE: "utf-16",
}
_OTHER_FORMATS = {
    b"PK\x03\x04": "a zip archive, such as an .xlsx workbook. Save or unpack it as text",
    b"\xd0\xcf\x11\xe0": "an .xls workbook. Save it as CSV",
    b"PAR1\x15": "a Parquet file. Use from_parquet",
    b"\x1f\x8b": "compressed with gzip. Add the suffix .gz to its name",
}
_ARROW_SCHEMES = ("s3", "gs", "gcs", "abfs", "abfss", "hdfs", "viewfs")


def name_of(source: Any) -> str:
    """Return the name of a path or a file object, for a message."""
    if isinstance(source, (str, os.PathLike)):
        return str(source)
    return str(getattr(source, "name", "the file"))


def _compression(path: Any) -> Any:
    module = _COMPRESSIONS.get(Path(path).suffix.lower())
    return None if module is None else importlib.import_module(module)


def _chunks(source: Any) -> Generator[Any, None, None]:
    """Yield the content of a file in chunks. A path is decompressed, and a file object is not."""
    if hasattr(source, "read"):
        while chunk := source.read(_CHUNK):
            yield chunk
        return
    with downloaded(source) as local, open(Path(local).expanduser(), "rb") as file:
        if (compression := _compression(source)) is None:
            yield from _chunks(file)
            return
        try:
            if not file.peek(1):  # gzip would read an empty file as valid and empty.
                raise EOFError("It has no bytes")
            with compression.open(file) as content:
                yield from _chunks(content)
        except Exception as error:  # Each compression module has its own exception classes.
            raise ValueError(
                f"Cannot decompress {name_of(source)}: {error}. Copy or write the file again, "
                "or remove its suffix if it is not compressed."
            ) from error


def read_text(source: Any, encoding: str | None) -> Generator[str, None, None]:
    """Yield a file's text in pieces, decoded by `encoding`, its byte-order mark or as UTF-8."""
    with closing(_chunks(source)) as chunks:
        first = next(chunks, "")
        if isinstance(first, str):
            pieces: Iterator[str] = chain([first], chunks)
        else:
            pieces = _decoded(bytes(first), chunks, encoding, name_of(source))
        yield next(filter(None, pieces), "").removeprefix("\ufeff")
        yield from pieces


def _decoded(first: bytes, rest: Iterator[bytes], encoding: str | None, name: str) -> Iterator[str]:
    for start, what in _OTHER_FORMATS.items():
        if first.startswith(start):
            raise ValueError(f"{name} is {what}.")
    marked = next((code for mark, code in _MARKS.items() if first.startswith(mark)), None)
    if encoding is None and marked is None and b"\0" in first[:4]:
        guess = "utf-16-be" if first[0] == 0 else "utf-16-le"
        raise ValueError(
            f"{name} looks like UTF-16 without a byte-order mark. Pass encoding={guess!r}, or "
            "the file's encoding if it has another."
        )
    encoding = encoding or marked or "utf-8"
    if marked is None:
        # The incremental decoder of "utf-16" requires a byte-order mark, so add one.
        first = "".encode(encoding) + first
    decoder, line = codecs.getincrementaldecoder(encoding)(), 1
    try:
        for chunk in chain([first], rest, [b""]):
            yield decoder.decode(chunk, final=not chunk)
            line += int(np.count_nonzero(np.frombuffer(chunk, np.uint8) == ord("\n")))
    except UnicodeDecodeError as error:
        line += error.object.count(b"\n", 0, error.start)
        raise ValueError(
            f"Line {line} of {name} is not valid {error.encoding}. Pass the file's encoding, "
            "such as encoding='cp1252' for a spreadsheet saved on Western Windows."
        ) from None


def for_arrow(source: Any, options: dict[str, Any]) -> tuple[Any, dict[str, Any]]:
    """Return the source and options that make pyarrow read a URL through fsspec.

    pyarrow then fetches only the requested columns. If pyarrow supports the protocol itself, the
    URL is returned unchanged when fsspec cannot open it, or when it has credentials or a query.
    """
    url = url_of(source)
    if url is None or options.get("filesystem") is not None or url.startswith("fsspec+"):
        return source, options
    is_arrows = url.partition(":")[0] in _ARROW_SCHEMES
    if is_arrows and ("?" in url or "@" in url):
        return source, options
    try:
        remote = Remote(url)
    except (ImportError, StoreError):
        if is_arrows:
            return source, options
        raise
    if not remote.info():
        raise MissingFileError(f"There is no file at {url}. Check the URL.")
    return remote.path(), options | {"filesystem": remote.system}


@contextmanager
def writing(target: Any) -> Iterator[Any]:
    """Yield a file to write to: `target` itself, or one that atomically replaces that path."""
    if hasattr(target, "write"):
        yield target
        return
    with (
        replacing(url_of(target) or Path(local_path(target)).expanduser()) as temporary,
        open(temporary, "wb") as file,
    ):
        yield file


def write_text(target: Any, pieces: Iterable[str], encoding: str) -> None:
    """Write text to a file object or a path. A path's suffix selects the compression."""
    if isinstance(target, io.TextIOBase) or hasattr(target, "encoding"):
        target.writelines(pieces)
        return
    compression = None if hasattr(target, "write") else _compression(target)
    with (
        writing(target) as file,
        nullcontext(file) if compression is None else compression.open(file, "wb") as sink,
    ):
        for chunk in codecs.iterencode(pieces, encoding):
            sink.write(chunk)
