"""Run a scan's tasks in local processes or on a Dask cluster, and yield results in order."""

import logging
import multiprocessing
import os
import re
import signal
import sys
import threading
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent import futures
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from importlib.machinery import ModuleSpec
from importlib.util import find_spec
from multiprocessing.connection import Connection, wait
from multiprocessing.context import SpawnContext, SpawnProcess

from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.lifecycle import StopFlag

WORKER_STOP_FLAG = StopFlag()
"""Set in a local worker when the parent cancels the scan or exits."""
_MAX_TASKS_PER_WORKER = 4
_POLL_INTERVAL_S = 0.2
_CONNECT_TIMEOUT_S = 10
_SCHEDULER_ADDRESS = re.compile(r"(?:tcp://|tls://)?(?:[\w.-]+|\[[\w:.%]+\]):(\d{1,5})")


@dataclass(frozen=True, slots=True)
class WorkerPool:
    """`failure_message` is the error message for a broken `executor`."""

    executor: futures.Executor
    worker_count: int
    failure_message: str

    def map_tasks[Task, Result](
        self, function: Callable[[Task], Result], tasks: Iterable[Task], stop: StopFlag
    ) -> Iterator[Result]:
        """Yield results in order. Few tasks are submitted ahead, which bounds memory use."""
        pending: deque[futures.Future[Result]] = deque()
        unsubmitted, max_pending = iter(tasks), _MAX_TASKS_PER_WORKER * self.worker_count
        try:
            while not stop.requested:
                while len(pending) < max_pending and (task := next(unsubmitted, None)):
                    pending.append(self.executor.submit(function, task))
                if not pending:
                    return
                if futures.wait([pending[0]], _POLL_INTERVAL_S).done or pending[0].cancelled():
                    yield pending.popleft().result()
        except (futures.BrokenExecutor, futures.CancelledError) as error:
            if not stop.requested:
                raise OrcaError(self.failure_message) from error


class _SpawnedWorker(SpawnProcess):
    """A new interpreter that does not import the caller's script, which would run it again."""

    def start(self) -> None:
        main_module = sys.modules["__main__"]
        # multiprocessing imports the main module in the child unless its name is `__main__`.
        spec, main_module.__spec__ = main_module.__spec__, ModuleSpec("__main__", None)
        try:
            super().start()
        finally:
            main_module.__spec__ = spec


class _SpawnContext(SpawnContext):
    Process = _SpawnedWorker


@contextmanager
def start_local_workers(worker_count: int, on_gpu: bool) -> Iterator[WorkerPool]:
    """Fork if possible, so that workers inherit the loaded models.

    CUDA does not support fork, and a child would inherit the locks that other threads hold.
    """
    can_fork = not on_gpu and sys.platform == "linux" and threading.active_count() == 1
    context = multiprocessing.get_context("fork") if can_fork else _SpawnContext()
    cancel_reader, cancel_writer = context.Pipe(duplex=False)
    executor = futures.ProcessPoolExecutor(worker_count, context, _init_worker, (cancel_reader,))
    failure_message = "a worker was killed; if the system is out of memory, lower --jobs"
    try:
        yield WorkerPool(executor, worker_count, failure_message)
    finally:
        cancel_writer.send(None)
        executor.shutdown(cancel_futures=True)


@contextmanager
def connect_to_cluster(
    address: str, min_worker_count: int, stop: StopFlag, notify: Callable[[str], None]
) -> Iterator[WorkerPool]:
    """Size the pool by the cluster's initial thread count. Dask retries a lost worker's tasks."""
    option = f"--scheduler {address}"
    if not find_spec("distributed"):
        raise UsageError(
            "--scheduler: Dask is not installed; in the project directory, "
            'run: pip install ".[cluster]"'
        )
    if not (match := _SCHEDULER_ADDRESS.fullmatch(address)) or int(match[1]) >= 1 << 16:
        raise UsageError(f"{option}: not an address; expected the form tcp://HOST:8786")
    from distributed import Client, KilledWorker, Security

    if address.startswith("tls") and not Security().tls_ca_file:
        raise UsageError(f"{option}: no TLS certificates; set distributed.comm.tls in Dask")
    logging.disable(logging.ERROR)  # Dask logs tracebacks of the exceptions that it also raises.
    try:
        client = Client(address, timeout=_CONNECT_TIMEOUT_S, set_as_default=False)
    except OSError as error:
        raise OrcaError(
            f'{option}: cannot connect; start "dask scheduler" there, or check the address'
        ) from error
    try:
        with client:
            if not client.nthreads():
                notify(f'waiting for workers; start some with "dask worker {address}"')
            while not (thread_count := sum(client.nthreads().values())) and not stop.requested:
                with suppress(TimeoutError):
                    client.wait_for_workers(1, timeout=1)
            yield WorkerPool(
                client.get_executor(pure=False),
                max(thread_count, min_worker_count),
                f"{option}: connection lost; check the cluster",
            )
    except KilledWorker as error:
        raise OrcaError(
            f"{option}: workers repeatedly crash on one task; increase their memory limit"
        ) from error
    except ImportError as error:
        raise OrcaError(
            f"{option}: a worker cannot import {error.name}; install orca-monitor there"
        ) from error


def _init_worker(cancel_reader: Connection) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # The parent also receives Ctrl-C, and handles it.
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    threading.Thread(target=_monitor_parent, args=(cancel_reader,), daemon=True).start()


def _monitor_parent(cancel_reader: Connection) -> None:
    """Stop on cancellation, and exit with the parent; an orphaned worker would block forever."""
    if parent := multiprocessing.parent_process():
        wait([cancel_reader, parent.sentinel])
        WORKER_STOP_FLAG.request()
        parent.join()
        os._exit(1)
