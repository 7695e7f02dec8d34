"""The command that serves the web interface."""

import os
import sys
import threading
import webbrowser
from contextlib import suppress
from typing import Annotated

import typer

import oml_pg as oml
from oml_pg.cli.parameters import Dsn, Local, Parallel
from oml_pg.db.install import require_catalog
from oml_pg.db.session import current_session
from oml_pg.errors import CatalogError


def ui(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free one.")] = 8642,
    parallel: Parallel = None,
    dsn: Dsn = None,
    local: Local = False,
) -> None:
    """Serve the web interface to this machine, with a worker if none is alive."""
    from oml_pg.options import require_count
    from oml_pg.web.server import Server
    from oml_pg.worker.standby import standing_by

    require_count("parallel", parallel)
    with Server(port) as server, suppress(KeyboardInterrupt):
        oml.connect(dsn, local=local)
        try:
            require_catalog(current_session())
        except CatalogError as error:
            print(f"Warning: {error}", file=sys.stderr)
        with standing_by(current_session(), parallel):
            server.run(_announce)


def _announce(url: str, single_use_url: str) -> None:
    print(f"Open this address in a browser. Ctrl-C stops the server.\n\n    {url}\n", flush=True)
    has_display = sys.platform == "darwin" or {"DISPLAY", "WAYLAND_DISPLAY"} & set(os.environ)
    if sys.stdout.isatty() and has_display:
        threading.Thread(target=webbrowser.open, args=[single_use_url], daemon=True).start()
