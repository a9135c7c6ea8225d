"""ZeroMQ addresses and sockets, and the JSON event socket that live views subscribe to.

A Unix socket path is limited to about 100 bytes. The addresses are therefore relative to the data
directory, which is each process's working directory.
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import zmq

from orca_monitor.errors import OrcaError

SOCKET_DIRECTORY = Path("sockets")
EVENTS_ADDRESS = f"ipc://{SOCKET_DIRECTORY}/events"
MAX_QUEUED_EVENTS = 1000
_POLLIN = int(zmq.POLLIN)

Socket = zmq.Socket[bytes]


@dataclass(frozen=True, slots=True)
class CaptureAddress:
    frames: str
    replay: str


def get_capture_address(source: str) -> CaptureAddress:
    prefix = f"ipc://{SOCKET_DIRECTORY}/{source}"
    return CaptureAddress(f"{prefix}.frames", f"{prefix}.replay")


def get_network_address(host: str, port: int) -> CaptureAddress:
    """Return the TCP addresses of a capture, which uses `port` and `port + 1`."""
    prefix = f"tcp://[{host}]" if ":" in host else f"tcp://{host}"
    return CaptureAddress(f"{prefix}:{port}", f"{prefix}:{port + 1}")


def open_socket(socket_type: int, queue_size: int, max_message_bytes: int = -1) -> Socket:
    """Return a socket that never blocks exit, and disconnects a peer above `max_message_bytes`."""
    socket: Socket = zmq.Context.instance().socket(socket_type)
    socket.linger = 0
    socket.hwm = queue_size
    socket.maxmsgsize = max_message_bytes
    socket.reconnect_ivl_max = 1000
    return socket


def bind_socket(socket: Socket, address: str, hint: str = "put data_dir on a local disk") -> Socket:
    try:
        socket.bind(address)
    except zmq.ZMQError as error:
        socket.close()
        raise OrcaError(f"{address}: cannot listen ({error.strerror}); {hint}") from error
    return socket


def rebind_socket(socket: Socket, address: str) -> None:
    """Replace the listener of a deleted socket file. Its peers are disconnected, and reconnect."""
    socket.unbind(address)
    bind_socket(socket, address)


def subscribe_socket(socket: Socket, address: str) -> Socket:
    socket.subscribe(b"")
    socket.connect(address)
    return socket


def receive_pending_messages(socket: Socket, max_count: int) -> list[list[bytes]]:
    """Return up to `max_count` queued multipart messages, without blocking."""
    messages: list[list[bytes]] = []
    while len(messages) < max_count and int(socket.get(zmq.EVENTS)) & _POLLIN:
        messages.append(socket.recv_multipart())
    return messages


class EventPublisher:
    """Sends one JSON object per message. Events for a slow or absent subscriber are dropped."""

    def __init__(self, address: str) -> None:
        self._address, self._socket = address, open_socket(zmq.PUB, MAX_QUEUED_EVENTS)
        bind_socket(self._socket, address)

    def rebind_socket(self) -> None:
        rebind_socket(self._socket, self._address)

    def publish_event(self, event: Mapping[str, object]) -> None:
        self._socket.send_json(event)

    def close(self) -> None:
        self._socket.close()


class EventSubscriber:
    def __init__(self, address: str) -> None:
        self._socket = subscribe_socket(open_socket(zmq.SUB, MAX_QUEUED_EVENTS), address)

    def receive_events(self) -> list[Any]:
        """Return the queued events as decoded JSON, without blocking."""
        return [
            json.loads(parts[0])
            for parts in receive_pending_messages(self._socket, MAX_QUEUED_EVENTS)
        ]

    def close(self) -> None:
        self._socket.close()
