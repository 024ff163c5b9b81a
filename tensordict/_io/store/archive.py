"""Stores as single zip files, whose uncompressed arrays can be mapped."""

import os
import struct
import zipfile
import zlib
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO, Any

import numpy as np

from tensordict._errors import RESTORE, MissingFileError, StoreError
from tensordict._io.replace import replacing
from tensordict._io.store.directory import (
    MAX_METADATA,
    count_members,
    too_long,
)
from tensordict._io.store.names import META
from tensordict._io.store.write import Content, backdate, chunks_of, progress_bar, size_of
from tensordict._system import system
from tensordict._threads import in_threads
from tensordict._typing import Array
from tensordict.backend._mapping import MemoryMap, is_mapped_for_writing

_METHODS = {
    "stored": zipfile.ZIP_STORED,
    "deflate": zipfile.ZIP_DEFLATED,
    "bzip2": zipfile.ZIP_BZIP2,
    "lzma": zipfile.ZIP_LZMA,
}
_LEVELS = {zipfile.ZIP_DEFLATED: range(-1, 10), zipfile.ZIP_BZIP2: range(1, 10)}
_ALIGNMENT, _PADDING_FIELD = 64, 0x6474
_LOCAL_HEADER, _ZIP64_FIELD = 30, 20
_STEP = 1 << 20


def method_of(compression: str | int | None) -> int:
    """Return the zip method for a user's `compression`."""
    method = _METHODS.get(compression or "stored", compression)  # type: ignore[arg-type]
    if not isinstance(method, int) or method not in _METHODS.values():
        raise ValueError(f"compression must be one of {list(_METHODS)}, got {compression!r}.")
    return method


def check_level(method: int, level: int | None) -> None:
    """Raise for an invalid `compresslevel`, which `zipfile` reports as an unrelated error."""
    levels = _LEVELS.get(method)
    if level is not None and levels is not None and level not in levels:
        raise ValueError(
            f"compresslevel must be from {levels[0]} to {levels[-1]} for this compression, "
            f"got {level!r}."
        )


def write_archive(
    path: str, files: Mapping[str, Content], method: int, level: int | None, progress: bool
) -> IO[bytes]:
    """Replace the file at `path` with a zip of `files`, and return the open file.

    Opening `path` afterwards would not do, because another save may have replaced it by then.
    """
    with ExitStack() as on_error:
        with replacing(path) as temporary:
            _write_zip(temporary, files, method, level, progress)
            file = on_error.enter_context(
                open(temporary, "r+b", buffering=0, opener=system.open_movable)
            )
        on_error.pop_all()
    return file


def _write_zip(
    temporary: Path, files: Mapping[str, Content], method: int, level: int | None, progress: bool
) -> None:
    with progress_bar(progress, files.values()) as advance:
        with open(temporary, "wb") as file, zipfile.ZipFile(file, "w") as archive:
            for name, content in files.items():
                info = zipfile.ZipInfo(name)
                info.compress_type, info.external_attr = method, 0o644 << 16
                info._compresslevel = level  # type: ignore[attr-defined]
                is_large = size_of(content) > zipfile.ZIP64_LIMIT // 2
                start = file.tell() + _LOCAL_HEADER + len(name.encode()) + _ZIP64_FIELD * is_large
                if method == zipfile.ZIP_STORED and name.endswith(".memmap"):
                    gap = -(start + 4) % _ALIGNMENT
                    info.extra = struct.pack("<HH", _PADDING_FIELD, gap) + bytes(gap)
                with archive.open(info, "w", force_zip64=is_large) as member:
                    for chunk in chunks_of(content, name):
                        member.write(chunk)
                        advance(len(chunk))
        backdate(str(temporary))


def _decompressor(method: int, read: Callable[[int], bytes], size: int) -> Any:
    """Return a decompressor whose memory is bounded by `size`, the member's declared one."""
    if method == zipfile.ZIP_DEFLATED:
        return zlib.decompressobj(-15)
    if method == zipfile.ZIP_BZIP2:
        import bz2

        return bz2.BZ2Decompressor()
    if method != zipfile.ZIP_LZMA:
        raise ValueError(f"unknown compression method {method}")
    import lzma

    bits, window = struct.unpack("<4xBI", read(9))
    options = {"lc": bits % 9, "lp": bits // 9 % 5, "pb": bits // 45}
    options["dict_size"] = max(min(window, size), 4096)
    return lzma.LZMADecompressor(lzma.FORMAT_RAW, filters=[{"id": lzma.FILTER_LZMA1, **options}])


class Archive:
    """The files in an open zip file. `mode` is "r+" to map it for writing, or else "r".

    The file must have no buffer, because reading at an offset moves its position on Windows.
    """

    def __init__(self, path: str, file: IO[bytes], mode: str) -> None:
        self.root, self.mode, self._file = path, mode, file
        self._ready: dict[str, bytearray] = {}
        self._length = os.fstat(file.fileno()).st_size
        try:
            with zipfile.ZipFile(file) as archive:
                self.members = {info.filename: info for info in archive.infolist()}
                self._directory = archive.start_dir
        except (zipfile.BadZipFile, ValueError, OSError, NotImplementedError) as error:
            raise StoreError(
                f"{path} is not a zip archive, or is an incomplete one ({error}). A store is a "
                "directory or a .tdz file. For another format, use that format's loader, such as "
                "from_consolidated()."
            ) from None

    def where(self, name: str) -> str:
        return f"{self.root}/{name}"

    def has(self, name: str) -> bool:
        return name in self.members

    def count(self, folder: str) -> int:
        start = f"{folder}/" if folder else ""
        inside = [name[len(start) :] for name in self.members if name.startswith(start)]
        return count_members([name.removesuffix(f"/{META}") for name in inside])

    def size(self, name: str) -> int:
        if name not in self.members:
            raise MissingFileError(f"{self.where(name)} is missing. {RESTORE}")
        return self.members[name].file_size

    def _start(self, name: str) -> int:
        """Return where a member's data begins."""
        info = self.members[name]
        header = b""
        if 0 <= info.header_offset < self._length:
            header = system.read_at(self._file.fileno(), _LOCAL_HEADER, info.header_offset)
        start = info.header_offset + _LOCAL_HEADER
        if len(header) == _LOCAL_HEADER and header.startswith(b"PK\3\4"):
            start += sum(struct.unpack("<HH", header[26:]))
            is_whole = info.compress_type or info.compress_size == info.file_size
            if is_whole and start + info.compress_size <= self._length and not info.flag_bits & 1:
                return start
        raise StoreError(f"{self.where(name)} is cut short, garbled or encrypted. {RESTORE}")

    def _expanded(self, name: str) -> Iterator[bytes]:
        """Yield a member's bytes in bounded steps, without checking them.

        `zipfile` reads the archive's directory, but `ZipFile.open` cannot read the members:

        - It expands bzip2 and lzma without a limit, however few bytes are asked for.
        - It cuts a member off at its declared size, and says nothing if the checksum fits that.
        - Threads share its position in the file. In Python 3.12.1 and 3.13.0, among others,
          reading two members at once then fails at random.
        - It refuses a member with a stale checksum, which `refresh` has to read.
        """
        info, at = self.members[name], self._start(name)
        end = at + info.compress_size

        def read(count: int = _STEP) -> bytes:
            nonlocal at
            data = system.read_at(self._file.fileno(), min(count, end - at), at)
            at += len(data)
            return data

        if info.compress_type == zipfile.ZIP_STORED:
            yield from iter(read, b"")
            return
        try:
            engine = _decompressor(info.compress_type, read, info.file_size)
            is_full = False
            while not engine.eof:
                data = getattr(engine, "unconsumed_tail", b"")
                if not data and not is_full:
                    data = read()
                    if not data:
                        return
                chunk = engine.decompress(data, _STEP)
                is_full = len(chunk) == _STEP
                yield chunk
        except Exception as error:  # Each compression library has its own exception type.
            raise StoreError(f"{self.where(name)} is garbled ({error}). {RESTORE}") from None

    def stream(self, name: str, check: bool = True) -> Iterator[bytes]:
        """Yield the content of a member, and raise if it has another size or checksum."""
        crc, left = 0, self.size(name)
        for chunk in self._expanded(name):
            crc, left = zlib.crc32(chunk, crc), left - len(chunk)
            if left < 0:
                raise StoreError(f"{self.where(name)} expands past its declared size. {RESTORE}")
            yield chunk
        if left or (check and crc != self.members[name].CRC):
            raise StoreError(f"{self.where(name)} fails its checksum. {RESTORE}")

    def read(self, name: str, limit: int | None = MAX_METADATA) -> bytes:
        if limit is not None and self.size(name) > limit:
            raise too_long(self.where(name), limit)
        return b"".join(self.stream(name))

    @cached_property
    def _memory(self) -> Array:
        mapping = MemoryMap.of_file(self._file.fileno(), self._length, self.root, self.mode == "r+")
        if mapping.is_shared:
            mapping.on_end = (refresh_checksums, (self.root,))
        return mapping.bytes()

    def map(self, name: str, size: int) -> Array:
        start = self._start(name)
        if self.members[name].compress_type == zipfile.ZIP_STORED and start % 16 == 0:
            return self._memory[start : start + size]
        if self.mode == "r+":
            raise StoreError(
                f"{self.where(name)} is compressed or not aligned, so it cannot be written in "
                "place. Load with mode='r', or save the store again without compression."
            )
        data = self._ready.pop(name) if name in self._ready else self._whole(name)
        return np.frombuffer(data, np.uint8, size)

    def view(self, name: str, is_live: bool = False) -> Array:
        size, start = self.size(name), self._start(name)
        is_aligned = start % 16 == 0 or not name.endswith(".memmap")
        if self.members[name].compress_type == zipfile.ZIP_STORED and is_aligned:
            return self._memory[start : start + size]
        return np.frombuffer(self._whole(name), np.uint8)

    def starts_with(self, name: str, start: bytes) -> bool:
        if self.members[name].compress_type == zipfile.ZIP_STORED:
            return bytes(self.view(name)[: len(start)]) == start
        return next(self.stream(name), b"").startswith(start)

    def _whole(self, name: str) -> bytearray:
        data = bytearray()  # Not preallocated, because the declared size may be wrong.
        for chunk in self.stream(name):
            data += chunk
        return data

    def expand(self, names: list[str], threads: int) -> None:
        """Decompress arrays ahead of `map`, if there are several threads to do it."""
        if threads > 1:
            names = [n for n in names if n.endswith(".memmap") and self.members[n].compress_type]
            self._ready = dict(zip(names, in_threads(threads, self._whole, names)))

    def mismatches(self) -> tuple[list[StoreError], list[str]]:
        """Return an error for each damaged member, and the members being written in place."""
        errors, busy = [], []
        for name in self.members:
            try:
                for _ in self.stream(name):
                    pass
            except StoreError as error:
                if name.endswith(".memmap") and is_mapped_for_writing(self.root):
                    busy.append(name)
                else:
                    errors.append(error)
        return errors, busy

    def refresh(self) -> None:
        """Recompute each array's checksum, and write it to the central and the local header."""
        descriptor, at = self._file.fileno(), self._directory
        while (header := system.read_at(descriptor, 46, at)).startswith(b"PK\1\2"):
            sizes = struct.unpack("<HHH", header[28:34])
            name = system.read_at(descriptor, sizes[0], at + 46).decode(errors="replace")
            info, crc = self.members.get(name), 0
            if info and name.endswith(".memmap") and info.compress_type == zipfile.ZIP_STORED:
                for chunk in self.stream(name, check=False):
                    crc = zlib.crc32(chunk, crc)
                if crc != info.CRC:
                    for place in (at + 16, info.header_offset + 14):
                        system.write_at(descriptor, struct.pack("<I", crc), place)
            at += 46 + sum(sizes)


@contextmanager
def open_archive(path: str, mode: str = "r") -> Iterator[Archive]:
    """Yield the files of an archive."""
    with open(path, "r+b" if mode == "r+" else "rb", buffering=0) as file:
        yield Archive(path, file, mode)


def refresh_checksums(path: str) -> None:
    """Update an archive's checksums to match the current content of its arrays."""
    with open_archive(path, "r+") as archive:
        archive.refresh()
