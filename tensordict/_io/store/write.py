"""Writing the files that an `Encoder` has collected."""

import os
import time
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import AbstractContextManager, contextmanager, suppress
from typing import Any

from tensordict._errors import BackendError
from tensordict._io.optional import require
from tensordict._io.raw import Raw, Stream
from tensordict._io.store.commit import Staging
from tensordict._system import system
from tensordict._threads import in_threads

Content = bytes | Raw | Stream


def size_of(content: Content) -> int:
    """Return the number of bytes of a file."""
    return len(content) if isinstance(content, bytes) else content.nbytes


def chunks_of(content: Content, name: str) -> Iterator[Any]:
    """Yield the bytes of the file `name`, a part at a time."""
    try:
        yield from [content] if isinstance(content, bytes) else content.chunks()
    except BackendError as error:
        raise BackendError(f"Cannot write {name}: {error}") from error


def progress_bar(
    show: bool, files: Iterable[Content]
) -> AbstractContextManager[Callable[[int], object]]:
    """Like `bytes_bar`, for the bytes of some files."""
    return bytes_bar(show, sum(map(size_of, files)) if show else 0)


@contextmanager
def bytes_bar(show: bool, total: int) -> Iterator[Callable[[int], object]]:
    """Yield a function to call with each number of bytes that has been written."""
    if not show:
        yield lambda count: None
        return
    with require("tqdm.auto", "progress").tqdm(total=total, unit="B", unit_scale=True) as bar:
        yield bar.update


def backdate(path: str) -> None:
    """Set a new file's modification time slightly in the past.

    A write in place is detected by a changed modification time. Without this step, a write within
    the same tick of the clock would go unnoticed.
    """
    with suppress(OSError):
        os.utime(path, (time.time(), time.time() - 2))


def write_files(
    stage: Staging,
    files: Mapping[str, Content],
    checksums: bool = False,
    threads: int = 0,
    progress: bool = False,
) -> dict[str, int]:
    """Write files to a staging directory, and return their CRC-32s if `checksums` is set."""
    stage.prepare(files)

    def write(name: str) -> int:
        content, crc, path = files[name], 0, f"{stage.path}/{name}"
        with open(path, "xb") as file:
            if isinstance(content, Raw) and content.array is None and not checksums:
                system.extend(file.fileno(), content.nbytes)
                advance(content.nbytes)
                return 0
            for chunk in chunks_of(content, name):
                file.write(chunk)
                crc = zlib.crc32(chunk, crc) if checksums else 0
                advance(len(chunk))
        if checksums and not isinstance(content, bytes):
            backdate(path)
        return crc

    with progress_bar(progress, files.values()) as advance:
        return dict(zip(files, in_threads(threads, write, files)))
