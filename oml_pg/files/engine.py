"""A private DuckDB, and a scratch folder for its files."""

import re
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from importlib import import_module
from pathlib import Path
from typing import Any

from oml_pg.errors import Error, ReaderError
from oml_pg.executor import usable_cores
from oml_pg.executor.scratch import temporary_folder

_MOST_THREADS = 4
_MEMORY_LIMIT = "1GB"  # Past this, DuckDB keeps nothing that it can read again or spill.
_ADVICE = "Possible |LINE 1|The search space"  # How DuckDB starts on its own options.


@dataclass(frozen=True)
class Output:
    """A column of the new table, and the DuckDB expression for its text."""

    name: str
    type: str
    sql: str
    found: str | None = None
    """The type of its values, where the column is declared to have another."""

    def declared_as(self, sql_type: str | None) -> "Output":
        sql, text = self.sql, f"CAST({self.sql} AS VARCHAR)"
        if sql_type in ("int2", "int4", "int8") and self.type in ("float4", "float8", "numeric"):
            sql = rf"regexp_replace({text}, '\.0*$', '')"
        elif self.type == "timestamptz" and re.fullmatch(r"timestamp(\(\d\))?", sql_type or ""):
            # PostgreSQL would ignore the offset.
            sql = f"timezone('UTC', CAST({sql} AS TIMESTAMPTZ))"
        return Output(self.name, sql_type or self.type, sql, self.type)


@dataclass(frozen=True)
class Engine:
    connection: Any
    folder: Path

    def query(self, statement: str) -> list[tuple[Any, ...]]:
        try:
            return list(self.connection.execute(statement).fetchall())
        except library("duckdb").Error as error:
            cause = re.sub(f"(?s){re.escape(str(self.folder))}/|({_ADVICE}).*", "", str(error))
            lines = [line.strip(" .")[:200] for line in cause.splitlines() if line.strip()]
            raise ReaderError(". ".join(lines[:4]).removeprefix("Invalid Input Error: ")) from None


@contextmanager
def open_engine() -> Iterator[Engine]:
    with temporary_folder("load") as folder:
        config = {
            "autoinstall_known_extensions": False,
            "autoload_known_extensions": False,
            "memory_limit": _MEMORY_LIMIT,
            "temp_directory": f"{folder}/spill",
            "threads": min(usable_cores(), _MOST_THREADS),
        }
        with library("duckdb").connect(config=config) as connection:
            connection.execute("SET enable_progress_bar = false")
            yield Engine(connection, folder)


def library(name: str) -> Any:
    try:
        return import_module(name)
    except ImportError:
        raise Error(f"Reading this file needs {name}. Run: pip install 'oml-pg[files]'") from None


def constant(value: object) -> str:
    """A value in DuckDB's SQL, where a backslash is an ordinary character."""
    if isinstance(value, int):
        return str(value)
    if isinstance(value, Sequence) and not isinstance(value, str):
        return f"[{', '.join(map(constant, value))}]"
    return "'" + str(value).replace("'", "''") + "'"
