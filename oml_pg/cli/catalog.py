"""The commands that install and upgrade the catalog."""

from typing import Annotated

import typer

import oml_pg as oml
from oml_pg.cli.parameters import Dsn, Local, option
from oml_pg.db import install
from oml_pg.db.session import current_session
from oml_pg.errors import CatalogError


def init(
    grant: Annotated[
        list[str] | None, option("A role that may use the catalog. May repeat.")
    ] = None,
    sql: Annotated[bool, typer.Option("--sql", help="Print the script and run nothing.")] = False,
    dsn: Dsn = None,
    local: Local = False,
) -> None:
    """Install the catalog (schema oml), and let other roles use it."""
    if sql:
        print(install.install_script(grant or ()), end="")
        return
    oml.connect(dsn, local=local)
    install.install(current_session(), grant or ())
    print("The catalog is ready." + "".join(f" {role} may use it." for role in grant or ()))


def upgrade() -> None:
    """Bring the catalog, and the models of each role that you can act as, up to this release."""
    from oml_pg.scoring.upgrading import upgrade_all_models

    install.upgrade(current_session())
    print(f"The catalog is at revision {install.head_revision()}.")
    failures, remaining = upgrade_all_models(current_session())
    if remaining:
        print(
            f"These roles have models with the old functions: {', '.join(remaining)}. Those are "
            "upgraded when the role runs oml-pg upgrade, or its worker or Python process connects."
        )
    if failures:
        raise CatalogError("\n".join(failures))
