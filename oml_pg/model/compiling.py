"""Compiles functions with Numba, also in a read-only install with no home folder."""

import os
import stat
import tempfile
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba

F = TypeVar("F", bound=Callable[..., Any])


def compiled(function: F) -> F:
    """Numba's cache holds pickles, so it is only ever where no other user can write."""
    config: Any = numba.config
    chosen = config.CACHE_DIR
    if chosen or _may_write_beside_the_code():
        return cast(F, numba.njit(cache=True, nogil=True)(function))
    # Numba's own next choice is under HOME, which in a container is often absent or /tmp.
    folder = _private_folder()
    config.CACHE_DIR = folder
    try:
        return cast(F, numba.njit(cache=bool(folder), nogil=True)(function))
    finally:
        config.CACHE_DIR = chosen


def _may_write_beside_the_code() -> bool:
    folder = Path(__file__).with_name("__pycache__")
    return os.access(folder if folder.exists() else folder.parent, os.W_OK)


def _private_folder() -> str:
    """Empty if another user has taken its name."""
    with suppress(OSError):
        folder = Path(tempfile.gettempdir(), f"oml_pg_numba-{os.geteuid()}")
        folder.mkdir(mode=0o700, exist_ok=True)
        found = folder.lstat()
        if (found.st_uid, found.st_mode & ~stat.S_ISGID) == (os.geteuid(), stat.S_IFDIR | 0o700):
            return str(folder)
    return ""
