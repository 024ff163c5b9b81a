"""The checksums of a snapshot, which is a store that `save` wrote."""

import json
import zlib

from tensordict._errors import RESTORE, StoreError
from tensordict._io.store.directory import Directory, parsed
from tensordict._io.store.names import CHECKSUMS, VERSION, WRITTEN, is_inside
from tensordict.backend._mapping import is_mapped_for_writing

Sums = dict[str, list[int]]
"""The size and the CRC-32 of each file."""


def manifest(sums: Sums) -> bytes:
    """Return the content of the file that holds the checksums."""
    return json.dumps({"version": VERSION, "crc32": sums}).encode()


def crc_before(crc: int, end: bytes) -> int:
    """Given the CRC-32 of some data, return that of the data without its last bytes, `end`."""
    register = crc ^ 0xFFFFFFFF
    for byte in reversed(end):
        for _ in range(8):  # The top bit tells whether a step forward added the polynomial.
            register = (register ^ 0xEDB88320) << 1 | 1 if register >> 31 else register << 1
        register ^= byte
    return register ^ 0xFFFFFFFF


def recorded(files: Directory) -> Sums:
    """Return the checksums in a store's checksum file, or {} if there is no such file."""
    if not files.has(CHECKSUMS):
        return {}
    sums = parsed(files, CHECKSUMS, None).get("crc32")
    if not isinstance(sums, dict) or not all(
        is_inside(name) and isinstance(pair, list) and [*map(type, pair)] == [int, int]
        for name, pair in sums.items()
    ):
        raise StoreError(f"{files.where(CHECKSUMS)} does not hold checksums. {RESTORE}")
    return sums


def is_snapshot(files: Directory) -> bool:
    """Tell whether a store has checksums, and has not been written in place since."""
    return files.has(CHECKSUMS) and not files.has(WRITTEN)


def mismatches(files: Directory, sums: Sums) -> tuple[list[StoreError], list[str]]:
    """Return an error for each damaged file, and the changed files that are mapped for writing."""
    errors, busy = [], []
    for name, (size, expected) in sums.items():
        if not files.has(name):
            errors.append(StoreError(f"{files.where(name)} is missing. {RESTORE}"))
            continue
        crc, left = 0, size
        for chunk in files.chunks(name, size):
            crc, left = zlib.crc32(chunk, crc), left - len(chunk)
        if left or crc != expected:
            if not left and is_mapped_for_writing(files.path(name)):
                busy.append(name)
            else:
                errors.append(StoreError(f"{files.where(name)} fails its checksum. {RESTORE}"))
    return errors, busy
