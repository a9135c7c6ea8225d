"""Quantize call embeddings to int8, and compare them by cosine similarity."""

from collections.abc import Sequence

import numpy as np

from orca_monitor.types import Floats

_MAX_CODE = 127
_SCALE_TYPE = np.dtype("<f4")


def _create_record_type(dimension_count: int) -> np.dtype[np.void]:
    """A record's `codes` times its `scale` is a unit vector."""
    return np.dtype([("scale", _SCALE_TYPE), ("codes", np.int8, (dimension_count,))])


def encode_embeddings(embeddings: Sequence[Floats]) -> bytes:
    """Return one fixed-size record per embedding. One that is zero or NaN matches nothing."""
    if not embeddings:
        return b""
    vectors = np.nan_to_num(np.stack(embeddings), posinf=0, neginf=0)
    peaks = np.abs(vectors).max(axis=1, keepdims=True)
    codes = np.round(vectors / np.where(peaks, peaks, 1) * _MAX_CODE)
    records = np.empty(len(codes), _create_record_type(codes.shape[1]))
    records["codes"], records["scale"] = codes, 1 / np.maximum(np.linalg.norm(codes, axis=1), 1)
    return records.tobytes()


def decode_embeddings(content: bytes, record_count: int) -> Floats:
    """Return the unit vectors of `record_count` records, as (records, dimensions)."""
    dimension_count = len(content) // record_count - _SCALE_TYPE.itemsize
    records = np.frombuffer(content, _create_record_type(dimension_count))
    codes, scales = records["codes"], records["scale"]
    vectors: Floats = codes * scales[:, None]
    return vectors


def compute_similarities(content: bytes, queries: Floats) -> Floats:
    """Return the cosine similarity of each unit vector to each record, as (queries, records)."""
    records = np.frombuffer(content, _create_record_type(queries.shape[1]))
    return np.asarray(queries @ records["codes"].astype(np.float32).T * records["scale"])
