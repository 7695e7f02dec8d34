"""Who may ask for a page, and what a browser may do with it."""

import re
import secrets
from urllib.parse import urlencode

from fastapi import Request, Response
from fastapi.responses import RedirectResponse

HEADERS = {
    "Content-Security-Policy": "default-src 'none'; script-src 'self'; style-src 'self'; "
    "img-src 'self'; connect-src 'self'; frame-src 'self'; form-action 'self'; base-uri 'none'; "
    "frame-ancestors 'none'",
    "X-Content-Type-Options": "nosniff",
    "Cache-Control": "no-store",
    # With no-referrer, browsers would send "Origin: null" with this site's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}
REPORT_POLICY = (
    "default-src 'none'; style-src 'unsafe-inline'; img-src data:; form-action 'none'; "
    "base-uri 'none'; frame-ancestors 'self'"
)
# Any port, because an SSH tunnel may have another. DNS rebinding needs a name of its own.
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost|\[::1\])(:[0-9]{1,5})?", re.IGNORECASE)
_OWN_PAGE = re.compile(r"(/[a-z]+)*/?(\?[!-~]*)?")


class Auth:
    """The secrets of one run of the server."""

    def __init__(self, port: int) -> None:
        self.token, self.form_token, self._session = (secrets.token_hex(24) for _ in range(3))
        # Browsers share cookies between the ports of a host.
        self._cookie = f"oml_pg_{port}"
        self._single_use: str | None = None

    def single_use_token(self) -> str:
        """For a browser's command line, which other users of the machine can read."""
        self._single_use = secrets.token_hex(24)
        return self._single_use

    def log_in(self, token: str, destination: str) -> Response | None:
        """None for a wrong token."""
        if self._single_use and _same(token, self._single_use):
            self._single_use = None
        elif not _same(token, self.token):
            return None
        is_own = destination.startswith("/") and _OWN_PAGE.fullmatch(destination)
        response = RedirectResponse(destination if is_own else "/", 303)
        response.set_cookie(self._cookie, self._session, httponly=True, samesite="lax")
        return response

    def admits(self, request: Request) -> bool:
        has_cookie = _same(request.cookies.get(self._cookie, ""), self._session)
        return has_cookie or self._has_header(request)

    def admits_form(self, request: Request, form_token: str) -> bool:
        """A browser never adds the header by itself, so no other site can borrow it."""
        return _same(form_token, self.form_token) or self._has_header(request)

    def _has_header(self, request: Request) -> bool:
        scheme, _, token = request.headers.get("authorization", "").partition(" ")
        return scheme.lower() == "token" and _same(token.strip(), self.token)


def is_for_this_machine(request: Request) -> bool:
    return bool(_LOOPBACK.fullmatch(request.headers.get("host", "")))


def is_from_elsewhere(request: Request) -> bool:
    """Another port of this machine is elsewhere too."""
    own, headers = f"http://{request.headers['host']}", request.headers
    site = headers.get("sec-fetch-site", "none")
    return headers.get("origin", own) != own or site not in ("same-origin", "none")


def without_token(request: Request) -> str:
    kept = urlencode([pair for pair in request.query_params.multi_items() if pair[0] != "token"])
    return str(request.scope["path"]) + (f"?{kept}" if kept else "")


def _same(given: str, secret: str) -> bool:
    return secrets.compare_digest(given.encode(errors="replace"), secret.encode())
