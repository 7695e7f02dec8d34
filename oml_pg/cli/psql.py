"""The command that opens psql, which could not otherwise start or find the private cluster."""

import os
import shutil
import signal
import subprocess
from typing import Annotated

import typer
from psycopg.conninfo import conninfo_to_dict, make_conninfo

import oml_pg as oml
from oml_pg.cli.parameters import Dsn, Local
from oml_pg.db.local import LocalCluster
from oml_pg.db.session import current_session
from oml_pg.errors import ConnectError


def psql(
    arguments: Annotated[list[str] | None, typer.Argument(help="For psql, such as -c SQL.")] = None,
    dsn: Dsn = None,
    local: Local = False,
) -> None:
    """Open psql on the database. The private cluster runs until it ends."""
    oml.connect(dsn, local=local)
    program = shutil.which("psql", path=LocalCluster().programs if local else None)
    if program is None:
        raise ConnectError("Found no psql. Install PostgreSQL's client programs.")
    settings, environment = conninfo_to_dict(current_session().address.conninfo), dict(os.environ)
    # Other users can read a command line.
    if password := settings.pop("password", None):
        environment["PGPASSWORD"] = str(password)
    # Ctrl-C is for psql, where it cancels a query. It must not stop the server.
    signal.signal(signal.SIGINT, lambda *_: None)
    command = [program, "--dbname", make_conninfo("", **settings), *(arguments or ())]
    raise typer.Exit(subprocess.run(command, env=environment).returncode)
