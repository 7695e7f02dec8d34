"""Private folders for rows. What a killed process leaves of them, a later one deletes.

A folder is in use while its lock file is locked. Unlike a process id, that means the same in every
container, and the system releases it however its holder ends.
"""

import fcntl
import os
import shutil
import socket
import tempfile
import time
import uuid
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

_PREFIX = "oml_pg-"
# A file, because NFS does not pass on the lock of a folder.
_LOCK = "in-use.lock"


class HeldFolder:
    """Several processes may hold the same folder. The last to let go deletes it."""

    def __init__(self, parent: Path, name: str) -> None:
        sweep(parent)
        self.path = parent / f"{_PREFIX}{name}"
        while not self._hold():
            pass

    def _hold(self) -> bool:
        """False if another process deleted the folder before it was locked."""
        self.path.mkdir(mode=0o700, exist_ok=True)
        try:
            self._lock = (self.path / _LOCK).open("a+b")
        except FileNotFoundError:
            return False
        fcntl.flock(self._lock, fcntl.LOCK_SH)
        if _is_in_place(self._lock.fileno(), self.path):
            return True
        self._lock.close()
        return False

    def release(self) -> None:
        # Closing alone would leave the lock with any process that was forked meanwhile.
        fcntl.flock(self._lock, fcntl.LOCK_UN)
        self._lock.close()
        delete_unless_held(self.path)

    def __enter__(self) -> Path:
        return self.path

    def __exit__(self, *_: object) -> None:
        self.release()


class HostFolder(HeldFolder):
    """A run's folder on a host of a cluster, which the host's workers share."""

    def __init__(self, parent: Path, run: str) -> None:
        # Machines that share a network disk must not append to one file.
        machine = socket.gethostname()
        super().__init__(parent, f"host-{machine}-{run}")
        with suppress(FileExistsError):
            (self.path / "host").symlink_to(f"{machine}/{uuid.uuid4().hex[:8]}")
        self.host = str((self.path / "host").readlink())
        """The same for exactly those workers that see this folder."""


def temporary_folder(purpose: str) -> HeldFolder:
    return HeldFolder(Path(tempfile.gettempdir()), f"{purpose}-{uuid.uuid4().hex}")


def sweep(parent: Path | None = None) -> None:
    """Delete this user's folders that no process holds, by default those under TMPDIR."""
    for folder in Path(parent or tempfile.gettempdir()).glob(f"{_PREFIX}*"):
        delete_unless_held(folder)


def delete_unless_held(folder: Path) -> None:
    with suppress(OSError):
        if folder.is_symlink() or folder.lstat().st_uid != os.geteuid():
            return
        with (folder / _LOCK).open("r+b") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            if not _is_in_place(lock.fileno(), folder):
                return
            # The lock file goes last, so that a folder which is half deleted is swept again.
            for entry in sorted(folder.iterdir(), key=lambda entry: entry.name == _LOCK):
                if entry.is_dir() and not entry.is_symlink():
                    shutil.rmtree(entry)
                else:
                    entry.unlink(missing_ok=True)
        folder.rmdir()


def exit_with_parent(parent: int, folders: Iterable[Path]) -> None:
    """A killed parent can neither stop this process nor delete the rows on disk."""
    while os.getppid() == parent:
        time.sleep(0.2)
    for folder in folders:
        delete_unless_held(folder)
    os._exit(1)


def _is_in_place(lock: int, folder: Path) -> bool:
    try:
        return os.path.samestat(os.fstat(lock), (folder / _LOCK).stat())
    except FileNotFoundError:
        return False
