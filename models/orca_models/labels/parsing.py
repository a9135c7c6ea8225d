"""Parse names, numbers and durations as spreadsheets write them in any locale."""

import math
import re
import unicodedata
from collections.abc import Iterable

_CLOCK_DURATION = re.compile(r"(?:(\d{1,9}):)?(\d{1,9}):([0-5]\d(?:[.,]\d+)?)")
_AMBIGUOUS_NUMBER = re.compile(r"[1-9]\d{0,2}([.,])\d{3}")
_DECIMAL_NUMBER = re.compile(r"\d*([.,])\d+")
_GROUPED_NUMBER = re.compile(r"[1-9]\d{0,2}([., '\u2019])\d{3}(?:\1\d{3})*(?:(?!\1)[.,]\d+)?")
_TIME_OF_DAY = re.compile(
    r",? ?T?\d\d?:\d\d.*|(?<=\d)T\d.*|(?<=\d) \d\d?\.\d\d.*|(?<=^\d{5})[.,]\d+"
)
"""The time after a date, or the fraction of a spreadsheet's serial date."""


def normalize_name(name: str) -> str:
    """Return `name` in NFKC form, case-folded and without trailing periods."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".")


def strip_time_of_day(timestamp: str) -> str:
    """Return the date part of `timestamp` unchanged, or "" if it has only a time."""
    return _TIME_OF_DAY.sub("", timestamp)


def detect_decimal_separators(cells: Iterable[str]) -> frozenset[str]:
    """Return the decimal separators of the unambiguous numbers in `cells`."""
    matches = filter(None, map(_DECIMAL_NUMBER.fullmatch, cells))
    return frozenset(match[1] for match in matches if not _AMBIGUOUS_NUMBER.fullmatch(match[0]))


def parse_number(text: str, decimal_separators: frozenset[str]) -> float:
    """Parse `text` or raise `ValueError`. `decimal_separators` disambiguates "1,234"."""
    digits = " ".join(unicodedata.normalize("NFKC", text).split())
    if ambiguous := _AMBIGUOUS_NUMBER.fullmatch(digits):
        separator = ambiguous[1]
        if separator == "," and decimal_separators == {"."}:
            digits = digits.replace(",", "")
        elif separator not in (decimal_separators or {"."}) or (
            separator == "," and len(decimal_separators) > 1
        ):
            integer = digits.replace(separator, "")
            raise ValueError(f'"{text}" is ambiguous; write {integer} or {digits}0')
    elif grouped := _GROUPED_NUMBER.fullmatch(digits):
        digits = digits.replace(grouped[1], "")
    try:
        number = float(digits.replace(",", ".").replace("_", " "))
    except ValueError:
        number = math.nan
    if not math.isfinite(number):
        raise ValueError(f'"{text}" is not a number; expected a value such as 12.5')
    return number


def parse_seconds(text: str, decimal_separators: frozenset[str]) -> float:
    """Parse "83.5", "83,5 s", "1:23.5" or "0:01:23.5", or raise `ValueError`."""
    if clock := _CLOCK_DURATION.fullmatch(text):
        return int(clock[1] or 0) * 3600 + int(clock[2]) * 60 + float(clock[3].replace(",", "."))
    seconds = parse_number(re.sub(r"(?<=\d)\s*(s|secs?|seconds?)$", "", text), decimal_separators)
    if seconds < 0:
        raise ValueError(f'"{text}" is negative; expected seconds from the start of the recording')
    return seconds
