"""A sliding window over a stream of rows, indexed by position in the stream."""

from collections import deque

import numpy as np

from orca_monitor.types import Floats


class StreamBuffer:
    """Holds rows `start` to `end` of a stream. Appended arrays are referenced, not copied."""

    def __init__(self, start: int, row_shape: tuple[int, ...] = ()) -> None:
        self.start = self.end = start
        self._row_shape = row_shape
        self._chunks: deque[Floats] = deque()

    def append(self, rows: Floats) -> None:
        if len(rows):
            self._chunks.append(rows)
            self.end += len(rows)

    def read(self, start: int, end: int, fill: float = 0.0, column: int | None = None) -> Floats:
        """Copy rows `start` to `end`, or one `column`. Rows outside the buffer are `fill`."""
        row_shape = self._row_shape if column is None else ()
        rows = np.empty((end - start, *row_shape), np.float32)
        rows[: max(self.start - start, 0)] = fill
        rows[max(self.end - start, 0) :] = fill
        position = max(self.start - start, 0)
        for view in self.get_views(start, end):
            rows[position : position + len(view)] = view if column is None else view[:, column]
            position += len(view)
        return rows

    def get_views(self, start: int, end: int) -> list[Floats]:
        """Return the buffered rows from `start` to `end`, as views of consecutive chunks."""
        views, chunk_end = [], self.end
        for chunk in reversed(self._chunks):
            if chunk_end <= start:
                break
            chunk_start = chunk_end - len(chunk)
            low, high = max(start, chunk_start), min(end, chunk_end)
            if low < high:
                views.append(chunk[low - chunk_start : high - chunk_start])
            chunk_end = chunk_start
        return views[::-1]

    def peek(self, start: int, end: int) -> Floats:
        """Like `read`, but return a view if the last chunk has all the rows. Do not modify it."""
        if self._chunks and end <= self.end:
            chunk = self._chunks[-1]
            if start >= (chunk_start := self.end - len(chunk)):
                return chunk[start - chunk_start : end - chunk_start]
        return self.read(start, end)

    def discard_before(self, position: int) -> None:
        """Discard the chunks that end at or before `position`."""
        while self._chunks and self.start + len(self._chunks[0]) <= position:
            self.start += len(self._chunks.popleft())
