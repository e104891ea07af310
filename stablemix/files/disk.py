"""Open files for reading within a size limit, and replace them in one step."""

import errno
import os
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import BinaryIO, TypeAlias

from stablemix.errors import ModelError

FilePath: TypeAlias = str | os.PathLike[str]

DESCRIPTOR = re.compile(r"/dev/(stdout|stderr)|/(?:dev|proc/self)/fd/(\d+)")
MAX_FILE_BYTES = 8_000_000_000


def check_bytes(count: int, what: str) -> None:
    if count > MAX_FILE_BYTES:
        raise ModelError(f"{what} {count:,} bytes; the limit is {MAX_FILE_BYTES:,}.")


@contextmanager
def naming(path: object) -> Iterator[None]:
    """Put the file's name before the message of any `ModelError` in the block. A DataFrame has no name."""
    try:
        yield
    except ModelError as error:
        if not isinstance(path, str | os.PathLike):
            raise
        raise ModelError(f"{path}: {error}") from error.__cause__


@contextmanager
def opened(path: FilePath) -> Iterator[BinaryIO]:
    """A regular file within the size limit, open for reading. Failing to read it is a `ModelError`."""
    source = Path(os.path.expanduser(path))
    try:
        size = source.stat().st_size
        if not source.is_file():
            raise ModelError("This is a folder, a pipe or a device, not a file.")
        check_bytes(size, "The file has")
        with source.open("rb") as file:
            yield file
    except OSError as error:
        raise ModelError(f"The file cannot be read: {error.strerror or error}.") from error


@contextmanager
def atomic_path(path: FilePath) -> Iterator[Path]:
    """A temporary path with the same folder and suffix, which replaces `path` if the block succeeds.

    Links are followed, and a file that exists keeps its permissions. A device or pipe is written directly, and
    a name such as /dev/stdout through its open descriptor, which the shell may be appending to a file with.

    Args:
        path: The file to replace or create.

    Yields:
        The path to write to.

    Raises:
        OSError: If writing fails. It names `path`.
    """
    given = Path(os.path.expanduser(path))
    target = Path(os.path.realpath(given))
    temporary = target.parent / f".stablemix-{os.urandom(8).hex()}{given.suffix}"
    try:
        if descriptor := DESCRIPTOR.fullmatch(str(given)):
            number = {"stdout": 1, "stderr": 2}.get(descriptor[1]) or int(descriptor[2])
            with TemporaryDirectory() as folder, open(number, "wb", closefd=False) as stream:
                yield Path(folder, "output")
                stream.write(Path(folder, "output").read_bytes())
        elif given.exists() and not given.is_file() and not given.is_dir():
            yield given
        else:
            with _replacing(target, temporary):
                yield temporary
    except OSError as error:
        if error.errno is None or str(error.filename or temporary) not in (str(temporary), str(target)):
            raise
        raise OSError(error.errno, error.strerror, os.fspath(path)) from None


@contextmanager
def _replacing(target: Path, temporary: Path) -> Iterator[None]:
    if target.is_dir():
        raise OSError(errno.EISDIR, os.strerror(errno.EISDIR))
    if target.exists() and not os.access(target, os.W_OK):
        raise OSError(errno.EACCES, os.strerror(errno.EACCES))
    temporary.touch(exist_ok=False)
    try:
        if target.exists():
            shutil.copymode(target, temporary)
        yield
        with temporary.open("rb+") as file:
            os.fsync(file.fileno())
        temporary.replace(target)
    finally:
        temporary.unlink(missing_ok=True)
