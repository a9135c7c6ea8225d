"""CURVE keys and authentication, for capture and detect processes on different hosts."""

import os
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self

import zmq
from zmq.utils import z85

from orca_monitor.errors import UsageError
from orca_monitor.transport.sockets import CaptureAddress, Socket, bind_socket

ZAP_DOMAIN = "orca"
_KEY_SUFFIXES = {"public": ".key", "secret": ".secret"}


def generate_key_files(stem: Path) -> list[Path]:
    """Write the public key to STEM.key, and the secret key to STEM.secret with mode 600."""
    paths = [Path(f"{stem}{suffix}") for suffix in _KEY_SUFFIXES.values()]
    if existing_paths := [path for path in paths if os.path.lexists(path)]:
        raise UsageError(f"{existing_paths[0]}: already exists; choose another name, or remove it")
    try:
        stem.parent.mkdir(parents=True, exist_ok=True)
        for path, key_type, key in zip(paths, _KEY_SUFFIXES, zmq.curve_keypair(), strict=True):
            path.touch(0o600 if key_type == "secret" else 0o644, exist_ok=False)
            path.write_bytes(b"orca-monitor-%s %s\n" % (key_type.encode(), key))
    except OSError as error:
        raise UsageError(f"{stem}: cannot write ({error.strerror}); choose another path") from error
    return paths


def read_key(path: Path, key_type: Literal["public", "secret"]) -> bytes:
    hint = f'expected a {_KEY_SUFFIXES[key_type]} file from "orca-monitor keys"'
    try:
        with path.open("rb") as file:
            label, key = file.read(1024).decode("utf-8-sig").split()
        if label != f"orca-monitor-{key_type}" or len(z85.decode(key)) != 32:
            raise ValueError(label)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}; {hint}") from error
    except Exception as error:  # z85.decode raises several exception types.
        raise UsageError(f"{path}: not a {key_type} key; {hint}") from error
    return key.encode()


@dataclass(frozen=True, slots=True, repr=False)
class CurveKeys:
    """This host's secret key, and the public keys of its peers."""

    secret: bytes
    peers: tuple[bytes, ...]

    @classmethod
    def from_files(cls, secret_path: Path, peer_paths: list[Path]) -> Self:
        secret = read_key(secret_path, "secret")
        return cls(secret, tuple(read_key(path, "public") for path in peer_paths))

    def configure_client(self, socket: Socket) -> None:
        socket.curve_secretkey, socket.curve_publickey = self.secret, zmq.curve_public(self.secret)
        socket.curve_serverkey = self.peers[0]
        socket.ipv6 = True

    def callback(self, _domain: str, key: bytes) -> bool:
        """Return whether a client's `key` is allowed. pyzmq requires this method name."""
        return key in self.peers


class CurveAuthenticator:
    """Binds a capture's sockets to network addresses, and accepts only the allowed keys."""

    def __init__(self, address: CaptureAddress, keys: CurveKeys) -> None:
        from zmq.auth.thread import ThreadAuthenticator  # Most stations never need its memory.

        self._address, self._keys = address, keys
        self._authenticator = ThreadAuthenticator(zmq.Context.instance())
        self._authenticator.start()
        self._authenticator.configure_curve_callback(ZAP_DOMAIN, keys)

    def bind_sockets(self, frames: Socket, replay: Socket) -> None:
        """Socket options apply only to later binds, so the local addresses need no keys."""
        for socket, address in ((frames, self._address.frames), (replay, self._address.replay)):
            socket.curve_secretkey, socket.curve_server = self._keys.secret, True
            socket.zap_domain = ZAP_DOMAIN.encode()
            socket.ipv6 = "[" in address
            socket.tcp_keepalive = 1
            bind_socket(socket, address, "choose another address for listen")

    def close(self) -> None:
        self._authenticator.stop()
