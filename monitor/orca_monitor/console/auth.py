"""Authentication, cross-site request checks and security headers."""

import hmac
from contextlib import suppress
from ipaddress import ip_address
from pathlib import Path
from urllib.parse import parse_qs, urlsplit

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import FileResponse, JSONResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

STATIC_DIRECTORY = Path(__file__).with_name("static")
MAX_BODY_BYTES = 64 << 10
_COOKIE_MAX_AGE_S = 365 * 86_400
_SECURITY_HEADERS = {
    "content-security-policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; "
        "connect-src 'self'; media-src blob:; form-action 'self'; base-uri 'none'; "
        "frame-ancestors 'none'; require-trusted-types-for 'script'; trusted-types 'none'"
    ),
    # This also covers plain HTTP to a non-loopback address, where browsers omit Sec-Fetch-Site.
    "cross-origin-resource-policy": "same-origin",
    "x-frame-options": "DENY",
    "x-content-type-options": "nosniff",
    "referrer-policy": "same-origin",
}


class AuthMiddleware:
    """Without a token, only a loopback Host header is accepted, which prevents DNS rebinding.

    With a token, any host name is accepted, since a browser sends a cookie only to its own host.
    """

    def __init__(self, app: ASGIApp, token: str | None) -> None:
        self._app, self._token = app, token
        self._cookie_value = hmac.new((token or "").encode(), b"signed in", "sha256").hexdigest()
        # Cookies ignore ports, so two consoles on one host need different cookie names.
        self._cookie_name = f"orca-{self._cookie_value[:8]}"

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "websocket":  # The same-origin policy does not apply to WebSockets.
            return await send({"type": "websocket.close"})

        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                caching = "no-cache" if _is_static_path(scope) else "no-store"
                MutableHeaders(scope=message).update(_SECURITY_HEADERS | {"cache-control": caching})
            await send(message)

        request = Request(scope, receive)
        response = (
            self._check_headers(request)
            or await self._authenticate_request(request)
            or _check_content_type(request)
        )
        await (response or self._app)(scope, receive, send_with_headers)

    def _check_headers(self, request: Request) -> Response | None:
        """Return an error response if the host, origin or body length is not allowed."""
        headers = request.headers
        if not self._token and not _is_loopback_host(headers.get("host", "")):
            return make_error_response(403, "Host: expected localhost; or set console.token.")
        if _is_cross_site(request):
            return make_error_response(403, "Cross-origin requests are not allowed.")
        if "transfer-encoding" in headers:
            return make_error_response(411, "Expected Content-Length, found Transfer-Encoding.")
        if (length := int(headers.get("content-length", 0))) > MAX_BODY_BYTES:
            message = f"Content-Length {length}: expected at most {MAX_BODY_BYTES} bytes."
            return make_error_response(413, message)
        return None

    async def _authenticate_request(self, request: Request) -> Response | None:
        """Return None if the request may proceed. Static files hold no data and are public."""
        if not self._token or _is_static_path(request.scope):
            return None
        if (request.method, request.scope["path"]) == ("POST", "/sign-in"):
            form = parse_qs((await request.body()).decode(errors="replace"))
            if not _compare_secrets(form.get("token", [""])[0].strip(), self._token):
                return RedirectResponse("/?wrong-token", 303)
            # A redirect without a fragment inherits the request's, which holds the view state.
            redirect = RedirectResponse("/", 303)
            cookie = self._cookie_name, self._cookie_value
            # A strict cookie would not be sent with a link from webmail.
            redirect.set_cookie(*cookie, _COOKIE_MAX_AGE_S, httponly=True, samesite="lax")
            return redirect
        if _compare_secrets(request.cookies.get(self._cookie_name, ""), self._cookie_value):
            return None
        if _compare_secrets(request.headers.get("authorization", ""), f"Bearer {self._token}"):
            return None
        challenge: Response = make_error_response(401, "Sign in with the value of console.token.")
        if request.scope["path"] == "/":
            challenge = FileResponse(STATIC_DIRECTORY / "sign-in.html", 401)
        challenge.headers["www-authenticate"] = "Bearer"
        return challenge


def make_error_response(status_code: int, message: str) -> JSONResponse:
    return JSONResponse({"error": message}, status_code)


def _is_static_path(scope: Scope) -> bool:
    return bool(scope["path"].startswith("/static/"))


def _is_loopback_host(host: str) -> bool:
    """The port is ignored, so that an SSH tunnel works."""
    with suppress(ValueError):
        name = urlsplit(f"//{host}").hostname or ""
        return "@" not in host and (name == "localhost" or ip_address(name).is_loopback)
    return False


def _is_cross_site(request: Request) -> bool:
    """Return whether another origin sent the request. A link to the index page is exempt."""
    headers = request.headers
    own_origins = [f"{scheme}://{headers.get('host')}" for scheme in ("http", "https")]
    if headers.get("origin", own_origins[0]) not in own_origins:
        return True
    target = request.method, request.scope["path"], headers.get("sec-fetch-dest")
    is_same_origin = headers.get("sec-fetch-site", "none") in ("none", "same-origin")
    return not is_same_origin and target != ("GET", "/", "document")


def _check_content_type(request: Request) -> Response | None:
    """Require JSON, which a cross-site form cannot send even if the browser omits Origin."""
    media_type = request.headers.get("content-type", "").partition(";")[0].strip().lower()
    if request.method in ("POST", "PUT") and media_type != "application/json":
        return make_error_response(415, "Content-Type: expected application/json.")
    return None


def _compare_secrets(actual: str, expected: str) -> bool:
    return hmac.compare_digest(actual.encode(errors="replace"), expected.encode())
