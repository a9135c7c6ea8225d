"""Open the console's listening socket and serve the application on it."""

import asyncio
import gc
import os
import socket
from ipaddress import IPv4Address, IPv6Address

from orca_monitor.console.context import ConsoleContext
from orca_monitor.errors import OrcaError
from orca_monitor.lifecycle import StopFlag, Watchdog

NICENESS = 10
"""Gives the detect process priority when the CPU is saturated."""
MAX_CONNECTIONS = 256
_POLL_INTERVAL_S = 0.2


def open_listener(host: IPv4Address | IPv6Address, port: int) -> socket.socket:
    """Return a listening TCP socket. Port 0 selects a free port."""
    family = socket.AF_INET6 if host.version == 6 else socket.AF_INET
    try:
        listener = socket.create_server((str(host), port), family=family)
    except OSError as error:
        cause = (error.strerror or "cannot bind").partition(" (")[0]
        raise OrcaError(
            f"console port {port} on {host}: {cause}; change console.port or console.host"
        ) from error
    # asyncio does not set this on a socket that it did not create, delaying each response by 40 ms.
    listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return listener


def get_listener_url(listener: socket.socket) -> str:
    host, port, *_ = listener.getsockname()
    if host in ("0.0.0.0", "::"):
        host = socket.gethostname()
    return f"http://[{host}]:{port}/" if ":" in host else f"http://{host}:{port}/"


def serve_console(
    listener: socket.socket,
    context: ConsoleContext,
    token: str | None,
    stop: StopFlag,
    watchdog: Watchdog,
) -> None:
    """Serve requests and poll the station's sockets until `stop` is requested."""
    # Imported here because `demo` opens the listener in a process that does not serve it.
    import uvicorn

    from orca_monitor.console.app import build_app

    os.nice(NICENESS)
    config = uvicorn.Config(
        build_app(context, token),
        lifespan="off",
        ws="none",
        log_level="error",
        access_log=False,
        server_header=False,
        proxy_headers=False,
        limit_concurrency=MAX_CONNECTIONS,
        timeout_graceful_shutdown=2,
    )
    server = uvicorn.Server(config)
    gc.freeze()  # A large response triggers full collections, which would scan every module.

    async def run_server() -> None:
        server_task = asyncio.create_task(server.serve([listener]))
        while not server_task.done():
            await asyncio.wait([server_task], timeout=_POLL_INTERVAL_S)
            context.live.poll_sockets()
            watchdog.send_heartbeat()
            server.should_exit |= stop.requested
        await server_task

    asyncio.run(run_server())
