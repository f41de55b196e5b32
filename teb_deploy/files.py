"""Writing results so that an interruption or a rerun loses nothing."""

import errno
import os
import shutil
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from teb_deploy.errors import TebError, option

StrPath = str | os.PathLike[str]

_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
"""A full disk, a spent quota, and a limit on a file's size."""


class DiskFull(TebError, OSError):
    """There was no room for a file. Callers may catch it as either kind of error."""


@contextmanager
def writing(what: object) -> Iterator[None]:
    """Report a lack of room as `DiskFull`, which names `what` was being written."""
    try:
        yield
    except DiskFull:
        raise
    except OSError as error:
        # Copying a folder fails with a list of messages, and with no error number.
        messages = str(error) if isinstance(error, shutil.Error) else ""
        for code in _NO_ROOM:
            if error.errno == code or f"[Errno {code}]" in messages:
                full = DiskFull(
                    f"Cannot write {what}: {os.strerror(code).lower()}.",
                    "Make room there, and try again.",
                )
                full.errno = code
                raise full from error
        raise


def claim(path: Path, *, force: bool = False) -> None:
    """Refuse to write over `path` without `force`, or somewhere that cannot be written.

    Call it before long work, too, so that the refusal comes first.
    """
    if path.exists() and not force:
        raise TebError(
            f"{path} already exists.", f"Choose another place, or pass {option('force', True)}."
        )
    parent = next(folder for folder in path.absolute().parents if folder.exists())
    if not (parent.is_dir() and os.access(parent, os.W_OK)):
        raise TebError(f"Cannot write {path}: {parent} is not a folder that you can write to.")


@contextmanager
def staged(path: Path, *, force: bool = False) -> Iterator[Path]:
    """Yield a scratch path to write a file or folder at; it becomes `path` only on success."""
    claim(path, force=force)
    with writing(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        scratch = Path(tempfile.mkdtemp(prefix=".partial-", dir=path.parent))
        draft, old = scratch / f"new{path.suffix}", scratch / "old"
        try:
            yield draft
            claim(path, force=force)
            if path.is_dir():
                if not draft.is_dir():
                    raise TebError(f"{path} is a folder.", "Give a file name.")
                path.rename(old)  # a rename cannot replace a folder that holds files
            draft.replace(path)
        finally:
            if old.exists() and not path.exists():
                old.rename(path)
            shutil.rmtree(scratch)
