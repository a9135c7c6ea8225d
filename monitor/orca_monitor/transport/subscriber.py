"""Receive a source's frames in order, requesting missed ones from the capture's ring buffer."""

import time
from collections.abc import Callable, Iterator
from contextlib import suppress

import zmq

from orca_monitor.transport.frame import (
    MAX_FRAME_BYTES,
    REPLAY_REQUEST,
    BadFrameError,
    Frame,
    StreamPosition,
    decode_frame,
)
from orca_monitor.transport.sockets import (
    CaptureAddress,
    Socket,
    open_socket,
    receive_pending_messages,
    subscribe_socket,
)

MAX_QUEUED_FRAMES = 50
REQUEST_INTERVAL_S = 0.5
RECONNECT_TIMEOUT_S = 15.0
"""ZeroMQ neither reconnects after a protocol error nor detects a half-open connection."""
MAX_MESSAGE_BYTES = 2 * MAX_FRAME_BYTES
START_POSITION = StreamPosition(0, 0)


class FrameSubscriber:
    """Delivers each frame once. A gap between frames means that capture lacks that audio.

    Poll `sockets`, and call `receive_frames` when one is readable and also several times a second.
    """

    def __init__(
        self,
        source: str,
        address: CaptureAddress,
        position: StreamPosition = START_POSITION,
        configure_socket: Callable[[Socket], None] | None = None,
    ) -> None:
        self._source, self._address, self._position = source, address, position
        self._configure_socket = configure_socket
        self._audio_format: tuple[int, int] | None = None
        self.bad_frame_count = 0
        self._connect_sockets()

    def receive_frames(self) -> list[Frame]:
        """Return the available frames, without blocking."""
        live_socket, replay_socket = self.sockets
        now_s = time.monotonic()
        frames: list[Frame] = []
        is_behind = False
        for message in receive_pending_messages(live_socket, MAX_QUEUED_FRAMES):
            self._last_receive_s = now_s
            for frame in self._decode_frames(message):
                # Only a reply may begin a stream: it always comes from the current capture.
                is_new_stream = frame.stream != self._position.stream
                if is_new_stream or frame.first_sample > self._position.sample:
                    is_behind = True
                elif self._accept_frame(frame):
                    frames.append(frame)
        for reply in receive_pending_messages(replay_socket, 1):
            replayed = list(filter(self._accept_frame, self._decode_frames(reply[1:])))
            frames += replayed
            is_behind |= bool(replayed)  # A reply's size is limited, so more may follow.
            self._last_receive_s, self._is_awaiting_reply = now_s, False
        if frames:
            self._next_request_s = now_s + REQUEST_INTERVAL_S
        has_ended = any(frame.last for frame in frames)
        # Also request when idle: no later frame reveals the loss of a stream's last frames.
        is_idle = now_s >= self._next_request_s
        if now_s - self._last_receive_s > RECONNECT_TIMEOUT_S:
            self.close()
            self._connect_sockets()
        elif has_ended or is_idle or (is_behind and not self._is_awaiting_reply):
            self._request_replay(now_s)
        return frames

    def close(self) -> None:
        for socket in self.sockets:
            socket.close()

    def _connect_sockets(self) -> None:
        live_socket = open_socket(zmq.SUB, MAX_QUEUED_FRAMES, MAX_MESSAGE_BYTES)
        replay_socket = open_socket(zmq.DEALER, 4, MAX_MESSAGE_BYTES)
        self.sockets = live_socket, replay_socket
        if self._configure_socket:
            self._configure_socket(live_socket)
            self._configure_socket(replay_socket)
        replay_socket.immediate = True  # Requests queued for an absent capture would be stale.
        replay_socket.connect(self._address.replay)
        subscribe_socket(live_socket, self._address.frames)
        self._is_awaiting_reply, self._next_request_s = False, 0.0
        self._last_receive_s = time.monotonic()

    def _request_replay(self, now_s: float) -> None:
        with suppress(zmq.Again):
            self.sockets[1].send(REPLAY_REQUEST.pack(*self._position), zmq.NOBLOCK)
            self._is_awaiting_reply, self._next_request_s = True, now_s + REQUEST_INTERVAL_S

    def _accept_frame(self, frame: Frame) -> bool:
        """Advance past `frame`, unless it is a duplicate or changes its stream's format."""
        end, audio_format = StreamPosition.from_frame_end(frame), (frame.rate_hz, frame.channels)
        if frame.stream == self._position.stream:
            if end <= self._position:
                return False
            if self._audio_format not in (None, audio_format):
                self.bad_frame_count += 1
                return False
        self._position, self._audio_format = end, audio_format
        return True

    def _decode_frames(self, messages: list[bytes]) -> Iterator[Frame]:
        for message in messages:
            try:
                frame = decode_frame(message)
                if frame.source != self._source:
                    raise BadFrameError(f'source "{frame.source}": expected "{self._source}"')
            except BadFrameError:
                self.bad_frame_count += 1
            else:
                yield frame
