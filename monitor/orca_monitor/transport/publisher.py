"""Publish a capture's frames, and replay recent ones on request."""

import threading
from collections.abc import Callable

import zmq

from orca_monitor.transport.frame import REPLAY_REQUEST, Frame, StreamPosition, encode_frame
from orca_monitor.transport.ring_buffer import (
    MAX_RING_BYTES,
    BufferedFrame,
    RingBuffer,
    pack_frame,
    unpack_frame,
)
from orca_monitor.transport.sockets import (
    CaptureAddress,
    Socket,
    bind_socket,
    open_socket,
    rebind_socket,
)

MAX_QUEUED_FRAMES = 50
MAX_QUEUED_REPLIES = 4
READ_AHEAD_FRACTION = 0.1
"""Of the ring buffer, for an unpaced capture. The remainder is history for a detect restart."""
PACK_INTERVAL_S = 1.0
"""With cold CPU caches, packing five frames in a batch costs little more than packing one."""
_POLL_INTERVAL_MS = 500
_FILL_TIMEOUT_S = 0.2
_MAX_REQUEST_BYTES = 1024


class FramePublisher:
    """Never blocks on a subscriber: a slow one requests missed frames from the ring buffer.

    If `unpaced`, frames are sent only on request; call `wait_for_capacity` before publishing each.
    """

    def __init__(
        self,
        address: CaptureAddress,
        ring_s: float,
        unpaced: bool = False,
        bind_network: Callable[[Socket, Socket], None] | None = None,
    ) -> None:
        self._address, self._ring_s, self._unpaced = address, ring_s, unpaced
        self._frame_socket = bind_socket(open_socket(zmq.PUB, MAX_QUEUED_FRAMES), address.frames)
        self._replay_socket = bind_socket(
            open_socket(zmq.ROUTER, MAX_QUEUED_REPLIES, _MAX_REQUEST_BYTES), address.replay
        )
        if bind_network:
            bind_network(self._frame_socket, self._replay_socket)
        self.ring_buffer = RingBuffer(0)
        self._pending: list[BufferedFrame] = []
        self._published = self._requested = StreamPosition(-1, 0)
        self._read_ahead_samples = 0.0
        self._condition = threading.Condition()
        self._has_ended = False
        self.replayed_frame_count = 0
        self._start_replay_thread()

    def publish_frame(self, frame: Frame) -> None:
        message, end = encode_frame(frame), StreamPosition.from_frame_end(frame)
        with self._condition:
            if frame.stream != self._published.stream:
                self._begin_stream(frame)
            self._pending.append(BufferedFrame(end.sample, len(frame.samples), message))
            if (
                sum(buffered_frame.sample_count for buffered_frame in self._pending)
                >= PACK_INTERVAL_S * frame.rate_hz
            ):
                self._flush_pending_frames()
            self._published, self._has_ended = end, frame.last
            if self._unpaced and self._is_full():
                self._condition.notify_all()
        if not self._unpaced:
            self._frame_socket.send(message)

    def wait_for_capacity(self, timeout_s: float) -> bool:
        with self._condition:
            return self._condition.wait_for(
                lambda: self._has_ended or not self._is_full(), timeout_s
            )

    def wait_until_consumed(self, timeout_s: float) -> bool:
        """Return whether a subscriber has received every published frame."""
        with self._condition:
            return self._condition.wait_for(lambda: self._requested == self._published, timeout_s)

    def rebind_sockets(self) -> None:
        """Recreate the socket files after their deletion."""
        self._stop_replay_thread()  # A socket is not thread-safe.
        rebind_socket(self._frame_socket, self._address.frames)
        rebind_socket(self._replay_socket, self._address.replay)
        self._start_replay_thread()

    def close(self) -> None:
        self._stop_replay_thread()
        self._frame_socket.close()
        self._replay_socket.close()

    def _start_replay_thread(self) -> None:
        self._is_closing = False
        self._replay_thread = threading.Thread(target=self._serve_requests, daemon=True)
        self._replay_thread.start()

    def _stop_replay_thread(self) -> None:
        self._is_closing = True
        self._replay_thread.join()

    def _begin_stream(self, frame: Frame) -> None:
        max_samples = round(self._ring_s * frame.rate_hz)
        self._pending.clear()
        self.ring_buffer, self._requested = RingBuffer(max_samples), StreamPosition(frame.stream, 0)
        capacity = min(max_samples, MAX_RING_BYTES / 4 / frame.channels)
        self._read_ahead_samples = READ_AHEAD_FRACTION * capacity

    def _flush_pending_frames(self) -> None:
        for end_sample, sample_count, message in self._pending:
            self.ring_buffer.add_frame(end_sample, sample_count, pack_frame(message))
        self._pending.clear()

    def _is_full(self) -> bool:
        unconsumed_samples = self._published.sample - self._requested.sample
        return self._has_ended or unconsumed_samples > self._read_ahead_samples

    def _serve_requests(self) -> None:
        while not self._is_closing:
            if self._replay_socket.poll(_POLL_INTERVAL_MS):
                peer, *_, request = self._replay_socket.recv_multipart()
                if len(request) == REPLAY_REQUEST.size:
                    frames = self._handle_request(StreamPosition(*REPLAY_REQUEST.unpack(request)))
                    self.replayed_frame_count += len(frames)
                    # The empty part allows a reply with no frames.
                    self._replay_socket.send_multipart([peer, b"", *map(unpack_frame, frames)])

    def _handle_request(self, position: StreamPosition) -> list[bytes]:
        with self._condition:
            stream = self._published.stream
            self._requested = position if position.stream == stream else StreamPosition(stream, 0)
            self._condition.notify_all()
            if self._unpaced:
                self._condition.wait_for(self._is_full, _FILL_TIMEOUT_S)
            self._flush_pending_frames()
            return self.ring_buffer.get_frames_after(self._requested.sample)
