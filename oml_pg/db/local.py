"""A private PostgreSQL cluster, reachable only through a socket in a private folder."""

import fcntl
import os
import pwd
import re
import shlex
import shutil
import subprocess
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import IO

from psycopg.conninfo import make_conninfo

from oml_pg.db.connection import Address, translated_errors
from oml_pg.errors import ConnectError

_PORT = 5432  # Only part of the socket's name: the server opens no network port.
_MAX_SOCKET_FOLDER_BYTES = 85  # The whole path must fit in about 100.
_SUPPORTED = range(14, 100)
# Debian, Red Hat and Homebrew keep the server's programs off PATH.
_PACKAGED = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql@*/bin")


def default_folder() -> Path:
    if chosen := os.environ.get("OML_PG_HOME"):
        return Path(chosen)
    if os.geteuid() == 0:
        # The server refuses to run as root, and its account cannot enter root's home.
        return Path("/var/lib/oml_pg")
    try:
        return Path(os.environ.get("XDG_DATA_HOME") or Path.home() / ".local/share") / "oml_pg"
    except RuntimeError:
        raise ConnectError(
            "This user has no home folder to keep a private server in. "
            "Set OML_PG_HOME to a folder that you may write."
        ) from None


class LocalCluster:
    """The cluster in `folder`, with an ordinary role `oml` that owns a database `oml`."""

    def __init__(self, folder: Path | None = None) -> None:
        self.folder = (folder or default_folder()).resolve()
        self.data = self.folder / "data"
        self._account = _server_account()

    @contextmanager
    def running(self) -> Iterator[str]:
        """Give a DSN, starting the server if need be. The last process to leave stops it."""
        with self._lock_file("users.lock") as users:
            with self._alone():
                fcntl.flock(users, fcntl.LOCK_SH)
                self._start()
            try:
                yield self.dsn()
            finally:
                with self._alone():
                    if _is_sole_holder(users):
                        self._stop()
                    fcntl.flock(users, fcntl.LOCK_UN)

    def dsn(self, user: str = "oml", database: str = "oml") -> str:
        return make_conninfo(
            host=str(self._socket_folder()), port=_PORT, user=user, dbname=database
        )

    @cached_property
    def programs(self) -> Path:
        majors = _SUPPORTED
        if self.data.exists():
            major = int((self.data / "PG_VERSION").read_text())
            majors = range(major, major + 1)
        return find_programs(self.folder / "postgresql", majors)

    def _start(self) -> None:
        if not self.data.exists():
            self._create()
        if not self._is_running():
            sockets = self.data
            if len(bytes(sockets)) > _MAX_SOCKET_FOLDER_BYTES:
                sockets = self._hand_over(Path(tempfile.mkdtemp(prefix="oml_pg-", dir="/tmp")))
            options = shlex.join(["-h", "", "-p", str(_PORT), "-k", f'"{sockets}"'])
            self._run("pg_ctl", "start", "-D", self.data, "-l", self.data / "log", "-o", options)
        with translated_errors(), Address(self.dsn("postgres", "postgres")).open() as admin:
            if not admin.execute("SELECT FROM pg_roles WHERE rolname = 'oml'").rowcount:
                # "$user" on the default path would name the catalog's schema.
                admin.execute("CREATE ROLE oml LOGIN; ALTER ROLE oml SET search_path = public")
            if not admin.execute("SELECT FROM pg_database WHERE datname = 'oml'").rowcount:
                admin.execute("CREATE DATABASE oml OWNER oml")

    def _create(self) -> None:
        # Built aside, so that an interrupted initdb is never taken for a cluster.
        draft = self._hand_over(Path(tempfile.mkdtemp(prefix="draft-", dir=self.folder)))
        try:
            flags = ("--username=postgres", "--auth-local=trust", "--auth-host=reject")
            self._run("initdb", "-D", draft, "--encoding=UTF8", "--locale=C", *flags)
            draft.rename(self.data)
        finally:
            shutil.rmtree(draft, ignore_errors=True)

    def _stop(self) -> None:
        if self._is_running():
            sockets = self._socket_folder()
            self._run("pg_ctl", "stop", "-D", self.data, "-m", "fast")
            if sockets != self.data:
                sockets.rmdir()

    def _is_running(self) -> bool:
        return self._run("pg_ctl", "status", "-D", self.data, check=False)

    def _socket_folder(self) -> Path:
        return Path((self.data / "postmaster.pid").read_text().splitlines()[4])

    def _hand_over(self, folder: Path) -> Path:
        if self._account:
            os.chown(folder, self._account.pw_uid, self._account.pw_gid)
        return folder

    def _run(self, program: str, *arguments: str | Path, check: bool = True) -> bool:
        account = self._account
        try:
            finished = subprocess.run(
                [self.programs / program, *arguments],
                user=account.pw_uid if account else None,
                group=account.pw_gid if account else None,
                extra_groups=[] if account else None,
                env={name: value for name, value in os.environ.items() if name[:2] != "PG"},
                cwd="/",
                stdin=subprocess.DEVNULL,
                capture_output=True,
                text=True,
                start_new_session=True,  # Ctrl-C in the terminal must not reach the server.
            )
            failure = finished.stderr.strip() if finished.returncode else None
        except OSError as error:
            failure = str(error)
        if check and failure is not None:
            remedy = f"See {self.data / 'log'}, or set OML_PG_HOME to another folder."
            if account:
                remedy += (
                    f" For root the server runs as {account.pw_name!r}, who must be able to "
                    f"enter {self.folder} and {self.programs}."
                )
            raise ConnectError(f"The private server's {program} failed: {failure}\n{remedy}")
        return failure is None

    @contextmanager
    def _alone(self) -> Iterator[None]:
        with self._lock_file("setup.lock") as lock:
            fcntl.flock(lock, fcntl.LOCK_EX)
            yield

    def _lock_file(self, name: str) -> IO[bytes]:
        try:
            if not self.folder.exists():
                self.folder.mkdir(parents=True, exist_ok=True)
                # The server's own account has to pass through; the data folder stays closed.
                self.folder.chmod(0o711 if self._account else 0o700)
            return os.fdopen(os.open(self.folder / name, os.O_RDWR | os.O_CREAT, 0o600), "rb")
        except OSError as error:
            raise ConnectError(
                f"Cannot keep a private server in {self.folder}: {error.strerror}. "
                "Set OML_PG_HOME to a folder that you may write."
            ) from error


def _server_account() -> pwd.struct_passwd | None:
    """The account that runs the server in root's place."""
    if os.geteuid() != 0:
        return None
    try:
        return pwd.getpwnam("postgres")
    except KeyError:
        return pwd.getpwnam("nobody")


def _is_sole_holder(lock: IO[bytes]) -> bool:
    try:
        fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
    except BlockingIOError:
        return False
    return True


def find_programs(conda_prefix: Path, majors: range) -> Path:
    """The folder with `initdb` and `pg_ctl` of one of the major versions asked for."""
    for folder in _folders(conda_prefix):
        if (folder / "initdb").is_file() and _major_version(folder) in majors:
            return folder
    pinned = len(majors) == 1
    if shutil.which("apt-get") and not pinned:
        command = f"{'sudo ' if os.geteuid() else ''}apt-get install -y postgresql"
    else:
        package = f"postgresql={majors.start}" if pinned else "postgresql"
        command = f"micromamba create -y -p {conda_prefix} -c conda-forge {package}"
    raise ConnectError(
        f"Found no server programs of PostgreSQL {majors.start}{'' if pinned else ' or newer'}. "
        f"Point OML_PG_BIN at their folder, or install them with:\n    {command}"
    )


def _folders(conda_prefix: Path) -> Iterator[Path]:
    if chosen := os.environ.get("OML_PG_BIN"):
        yield Path(chosen).resolve()
        return
    if on_path := shutil.which("initdb"):
        yield Path(on_path).resolve().parent
    for pattern in _PACKAGED:
        yield from sorted(Path("/").glob(pattern), reverse=True)
    yield conda_prefix / "bin"


def _major_version(folder: Path) -> int:
    answer = subprocess.run([folder / "initdb", "--version"], capture_output=True, text=True)
    number = re.search(r"\d+", answer.stdout)
    return int(number[0]) if number else 0
