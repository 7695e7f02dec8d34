"""Listens on the loopback address."""

import os
import socket
from collections.abc import Callable
from importlib import import_module
from typing import Self

import uvicorn

from oml_pg.db.deadlines import expire_all
from oml_pg.errors import OptionError
from oml_pg.model.trees import load_evaluator
from oml_pg.web.app import create_app
from oml_pg.web.auth import Auth

_HOST = "127.0.0.1"


class Server:
    """Takes its port at once, so that a port in use is reported before anything else starts."""

    def __init__(self, port: int) -> None:
        try:
            self._socket = socket.create_server((_HOST, port))
        except OSError as error:
            raise OptionError(
                f"Cannot listen on port {port}: {os.strerror(error.errno or 0)}. "
                "Choose another with --port, or any free one with --port 0."
            ) from None
        # Otherwise each page's body waits 40 ms for the acknowledgement of its headers.
        self._socket.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        self.port: int = self._socket.getsockname()[1]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._socket.close()

    def run(self, announce: Callable[[str, str], None]) -> None:
        """Until Ctrl-C. `announce` gets the URL, and another that logs in only once."""
        import_module("oml_pg.report.page")  # Or the first report would wait for Matplotlib.
        load_evaluator()  # And the first scored row for Numba.
        auth = Auth(self.port)
        config = uvicorn.Config(
            create_app(auth),
            access_log=False,  # It would hold the token.
            log_level="warning",
            proxy_headers=False,
            server_header=False,
            ws="none",
            lifespan="off",
            timeout_graceful_shutdown=5,
        )
        url = f"http://{_HOST}:{self.port}/?token="
        announce(url + auth.token, url + auth.single_use_token())
        _Uvicorn(config).run([self._socket])


class _Uvicorn(uvicorn.Server):
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        expire_all()  # Or Ctrl-C would wait for a page that reads a slow view.
        await super().shutdown(sockets)
