"""Finds the PostgreSQL server programs on this machine."""

import os
import re
import shutil
import subprocess
from collections.abc import Iterator
from pathlib import Path

from oml_pg.errors import ConnectError

# Debian, Red Hat and Homebrew keep the server's programs off PATH.
_PACKAGED = ("usr/lib/postgresql/*/bin", "usr/pgsql-*/bin", "opt/homebrew/opt/postgresql@*/bin")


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
