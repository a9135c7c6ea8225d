"""The console's ASGI application: static files, API routes and error responses."""

from fastapi import FastAPI, Request
from fastapi.exceptions import RequestValidationError
from fastapi.responses import FileResponse, Response
from fastapi.staticfiles import StaticFiles
from starlette.exceptions import HTTPException
from starlette.types import ASGIApp

from orca_monitor.console.auth import STATIC_DIRECTORY, AuthMiddleware, make_error_response
from orca_monitor.console.context import ConsoleContext
from orca_monitor.console.routes import (
    downloads,
    notes,
    reviews,
    search,
    segments,
    site_filter,
    status,
)
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.text import escape_unprintable


def build_app(context: ConsoleContext, token: str | None) -> ASGIApp:
    # FastAPI's documentation pages are disabled because they load scripts from a CDN.
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    app.state.context = context
    for routes in (status, segments, reviews, search, notes, site_filter, downloads):
        app.include_router(routes.router, prefix="/api")
    app.mount("/static", StaticFiles(directory=STATIC_DIRECTORY))

    @app.api_route("/", methods=["GET", "HEAD"])
    async def get_index_page() -> Response:
        return FileResponse(STATIC_DIRECTORY / "index.html")

    @app.exception_handler(OrcaError)
    async def handle_orca_error(_: Request, error: OrcaError) -> Response:
        return make_error_response(422 if isinstance(error, UsageError) else 409, str(error))

    @app.exception_handler(HTTPException)
    async def handle_http_error(_: Request, error: HTTPException) -> Response:
        return make_error_response(error.status_code, error.detail)

    @app.exception_handler(RequestValidationError)
    async def handle_validation_error(_: Request, error: RequestValidationError) -> Response:
        first_error = error.errors()[0]
        field_name = [part for part in first_error["loc"][:2] if isinstance(part, str)][-1]
        message = first_error["msg"].removeprefix("Value error, ")
        return make_error_response(422, f"{escape_unprintable(field_name):.60}: {message}")

    return AuthMiddleware(app, token)
