import shutil
from contextlib import closing, contextmanager

import numpy as np
import psutil
import pytest
import zmq

from orca_monitor.transport.frame import Frame
from orca_monitor.transport.publisher import FramePublisher
from orca_monitor.transport.sockets import (
    SOCKET_DIRECTORY,
    bind_socket,
    get_capture_address,
    open_socket,
)
from orca_monitor.transport.subscriber import FrameSubscriber
from tests.support.programs import wait_until

ADDRESS = get_capture_address("north")
FRAME_SAMPLES = 4_800


@pytest.fixture
def subscriber(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    SOCKET_DIRECTORY.mkdir()
    with closing(FrameSubscriber("north", ADDRESS)) as subscriber:
        yield subscriber


@contextmanager
def open_publisher(stream=1, ring_frames=10_000):
    with closing(FramePublisher(ADDRESS, ring_frames / 10)) as publisher:

        def publish_frames(indices, last=False):
            for index in indices:
                samples = np.full((0 if last else FRAME_SAMPLES, 1), index, np.float32)
                publisher.publish_frame(
                    Frame("north", stream, index * FRAME_SAMPLES, 0, 48_000, samples, last=last)
                )

        yield publish_frames, publisher


def receive_indices(subscriber, last_index):
    """Return the indices of the frames received, up to `last_index`."""
    indices = []

    def has_last_frame():
        indices.extend(frame.first_sample // FRAME_SAMPLES for frame in subscriber.receive_frames())
        return last_index in indices

    wait_until(has_last_frame, f"frame {last_index}")
    return indices


def test_slow_subscriber_receives_every_frame_once(subscriber):
    with open_publisher() as (publish_frames, publisher):
        publish_frames([0])
        assert receive_indices(subscriber, 0) == [0]
        publish_frames(range(1, 1000))
        assert receive_indices(subscriber, 999) == list(range(1, 1000))
        assert publisher.replayed_frame_count > 0


def test_late_subscriber_receives_buffered_frames(subscriber):
    with open_publisher(ring_frames=120) as (publish_frames, _):
        publish_frames(range(300))
        with closing(FrameSubscriber("north", ADDRESS)) as late_subscriber:
            assert receive_indices(late_subscriber, 299) == list(range(180, 300))


def test_source_gap_is_delivered_as_a_gap(subscriber):
    with open_publisher() as (publish_frames, _):
        publish_frames([0, 1, 5, 6])
        assert receive_indices(subscriber, 6) == [0, 1, 5, 6]


def test_restarted_capture_is_received_from_its_first_frame(subscriber):
    for stream in (5, 6, 2):  # A reinstalled host may restart from a lower stream id.
        with open_publisher(stream) as (publish_frames, _):
            publish_frames(range(3))
            assert receive_indices(subscriber, 2) == [0, 1, 2]


def test_publisher_detects_consumption_of_last_frame(subscriber):
    with open_publisher() as (publish_frames, publisher):
        publish_frames([0])
        publish_frames([1], last=True)
        assert not publisher.wait_until_consumed(0)
        assert receive_indices(subscriber, 1) == [0, 1]
        wait_until(
            lambda: subscriber.receive_frames() or publisher.wait_until_consumed(0), "the request"
        )
        assert publisher.wait_until_consumed(0)


def test_malformed_frame_is_counted_and_dropped(subscriber):
    with bind_socket(open_socket(zmq.PUB, 10), ADDRESS.frames) as socket:

        def count_bad_frames():
            socket.send(b"not a frame")
            assert subscriber.receive_frames() == []
            return subscriber.bad_frame_count

        assert wait_until(count_bad_frames, "the bad frame") >= 1


def test_rebinding_closes_the_old_listeners_and_loses_no_frame(subscriber):
    def count_listeners():
        connections = psutil.Process().net_connections("unix")
        return sum(connection.laddr.startswith("sockets/north") for connection in connections)

    with open_publisher() as (publish_frames, publisher):
        publish_frames(range(3))
        assert receive_indices(subscriber, 2) == [0, 1, 2]
        wait_until(lambda: count_listeners() == 4, "two listeners, each with its connection")
        shutil.rmtree(SOCKET_DIRECTORY)
        SOCKET_DIRECTORY.mkdir()
        publisher.rebind_sockets()
        publish_frames(range(3, 6))
        assert receive_indices(subscriber, 5) == [3, 4, 5]
        wait_until(lambda: count_listeners() == 4, "the old listeners to close")
