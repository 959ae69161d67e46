"""Atomic file writes, and a check that no output overwrites an input."""

import contextlib
import os
import shutil
import uuid
from collections.abc import Iterable, Iterator
from pathlib import Path

from .errors import InputError

type _OptionalPath = str | os.PathLike[str] | None


def refuse_overwrite(outputs: Iterable[_OptionalPath], inputs: Iterable[_OptionalPath]) -> None:
    """Raise `InputError` if an output path is the same file as an input path or as another output path."""
    roles = {_identify_file(path): f"the input {path}" for path in inputs if path}
    for path in filter(None, outputs):
        if (identity := _identify_file(path)) in roles:
            raise InputError(
                f"the output {path} would overwrite {roles[identity]}: they are the same file. "
                "Choose another output path."
            )
        roles[identity] = f"the output {path}"


def _identify_file(path: str | os.PathLike[str]) -> tuple[int, int] | str:
    """Return the device and inode, which links share, or the resolved path of a file that does not exist."""
    resolved = os.path.realpath(os.path.expanduser(path))
    try:
        status = os.stat(resolved)
    except OSError:
        return os.path.normcase(resolved)
    return status.st_dev, status.st_ino


@contextlib.contextmanager
def replace_atomically(path: str | os.PathLike[str]) -> Iterator[Path]:
    """Yield a temporary path with the same suffix, which replaces `path` if the block succeeds."""
    if not isinstance(path, str | os.PathLike) or "\0" in os.fspath(path):
        raise InputError(f"expected the path of a file to write, not {path!r:.60}")
    given = Path(os.path.expanduser(path))
    if os.path.exists(given) and not os.path.isfile(given):
        raise InputError(f"cannot write {path}: it is a directory or a device, not a file")
    target = Path(os.path.realpath(given))
    temporary = target.with_name(f".{uuid.uuid4().hex}{given.suffix}")
    try:
        temporary.touch()
        if target.exists():
            shutil.copymode(target, temporary)
        yield temporary
        with temporary.open("rb+") as written:
            os.fsync(written.fileno())
        temporary.replace(target)
    except OSError as error:
        reason = error.strerror or error if os.path.isdir(target.parent) else "its directory does not exist"
        raise InputError(f"cannot write {path}: {reason}") from error
    finally:
        with contextlib.suppress(OSError):
            temporary.unlink()


def write_atomically(path: str | os.PathLike[str], content: str | bytes) -> None:
    """Write bytes, or text as UTF-8. If that fails, `path` is unchanged."""
    with replace_atomically(path) as temporary:
        temporary.write_bytes(content.encode() if isinstance(content, str) else content)
