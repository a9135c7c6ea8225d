"""Parse a recording's start time from its filename, since copying changes modification times."""

import re
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import UTC, datetime, timedelta, timezone, tzinfo
from pathlib import PurePath
from zoneinfo import ZoneInfo

from orca_monitor.errors import UsageError
from orca_monitor.timestamps import NS_PER_S, datetime_to_ns

_TIMESTAMP = re.compile(
    r"(?<!\d)((?:19|20)\d\d)[-_.]?(0\d|1[0-2])[-_.]?(\d\d)(?:(?P<iso>T)|[-_ $.]|_-_| at )?"
    r"(\d\d)[-_:.h]?(\d\d)(?:(?<=T\d\d:\d\d)(?!:)|(?<=T\d{4})(?=Z|\+|-\d{4}|$)|[-_:.m]?(\d\d))"
    r"(?:(?:[.,]|(?P<osekit>_)(?=\d{3,6}[+-]\d{4}$))(?P<fraction>\d+)"
    r"|(?:(?<=_\d{6})_(?=\d{3}Z?$)|(?<=T\d{6}))(?P<milliseconds>\d{3}))?"
    r"(?!\d)(?: ?(?P<am_pm>[AP]M)(?![a-z]))?",
    re.IGNORECASE,
)
_ZONE_SUFFIX = re.compile(
    r"[-_ ]?(?:UTC|GMT)(?P<offset>[+-](?:1[0-4]|0?\d)(?::?(?:00|30|45))?)(?!\d)"
    r"|[_ ]?(?P<bare_offset>[+\u2212-](?:0\d|1[0-4])(?:[-_:.]?(?:00|15|30|45)|:[0-5]\d)?)(?!\d)"
    r"|[-_ ]?(?P<name>^Z|UTC|GMT|(?:[PMCEAHN]|AK|NZ|A[ECW])[SD]T|(?:[BJIK]|SA)ST|[CE]ES?T)"
    r"(?![a-z])",
    re.IGNORECASE,
)
_SOUNDTRAP_TIMESTAMP = re.compile(r"(?<=\d\.)\d{12}(?!\d)")
_SHORT_YEAR_TIMESTAMP = re.compile(
    r"(?<!\d)(?P<date>\d{6}|\d\d[-_.]\d\d[-_.]\d\d)(?:(?P<iso>T)|[-_ $])?"
    r"(?P<time>\d{6}|\d\d[-_:.]\d\d[-_:.]\d\d)(?P<fraction>\.\d{1,6}(?!\d))?(?!\d)"
)
# Early AudioMoth firmware writes hexadecimal. Without a letter, it may be a serial number.
_UNIX_TIME_STEM = re.compile(r"(?P<hexadecimal>(?=.*[A-F])[5-7][\dA-F]{7})|1\d{9}")
_UTC_OFFSET = re.compile(r"(?:UTC|GMT)?([+-])(0?\d|1[0-4])(?::?([0-5]\d))?", re.IGNORECASE)
_DIRECTIVES = {"Y": r"\d{4}", "j": r"\d{3}", "f": r"\d{1,6}", "b": "[a-z]{3}", "B": "[a-z]{3,9}"}
_DIRECTIVES |= {"z": r"Z|[+-]\d\d:?\d\d", "p": "[ap]m"} | dict.fromkeys("ymdHIMS", r"\d\d?")
UNSET_CLOCK_YEAR = 1970


@dataclass(frozen=True, slots=True)
class FilenameTime:
    """A parsed timestamp. `recorder_key` is the rest of the name, which identifies the recorder.

    `zone_abbreviation` is set for an ambiguous time zone, such as EST or BST. `warning` describes
    another possible parse. The true time is less than `resolution_ns` after `timestamp`.
    """

    timestamp: datetime
    recorder_key: str
    zone_abbreviation: str = ""
    warning: str = ""
    resolution_ns: int = NS_PER_S


class FilenameTimeParser:
    """Parses filenames by a `strptime` pattern or, without one, by common recorders' formats."""

    def __init__(self, pattern: str | None = None, time_zone: str | None = None) -> None:
        self.time_zone = parse_time_zone("--time-zone", time_zone)
        self.pattern = pattern
        self.has_assumed_utc = False
        self._regex = _compile_time_pattern(pattern) if pattern else None

    def parse_path(self, path: PurePath) -> FilenameTime | None:
        parsed = (
            _parse_with_pattern(path, self._regex) if self._regex else parse_filename_time(path)
        )
        return parsed if parsed and parsed.timestamp.year != UNSET_CLOCK_YEAR else None

    def resolve_start_times_ns(self, parsed: FilenameTime) -> tuple[int, ...]:
        """Return the candidates for a time that will be used, and update `has_assumed_utc`."""
        if not (parsed.timestamp.tzinfo or self.time_zone or parsed.zone_abbreviation):
            self.has_assumed_utc = True
        return self.get_candidates_ns(parsed)

    def get_candidates_ns(self, parsed: FilenameTime) -> tuple[int, ...]:
        """Return each UTC time that `parsed` may denote, or none if its time zone is ambiguous."""
        time_zone = parsed.timestamp.tzinfo or self.time_zone
        if not time_zone and parsed.zone_abbreviation:
            return ()
        return _resolve_local_time_ns(parsed.timestamp.replace(tzinfo=time_zone or UTC))


def parse_filename_time(path: PurePath) -> FilenameTime | None:
    """Parse the formats that common recorders write."""
    stem = path.stem
    with suppress(ValueError):
        if match := _SOUNDTRAP_TIMESTAMP.search(stem):
            timestamp = datetime.strptime(match[0], "%y%m%d%H%M%S")
            return _apply_zone_suffix(timestamp, stem[: match.start()], stem[match.end() :])
        if match := _TIMESTAMP.search(stem):
            return _parse_match(match)
    if match := _UNIX_TIME_STEM.fullmatch(stem):
        timestamp = datetime.fromtimestamp(int(stem, 16 if match["hexadecimal"] else 10), UTC)
        return FilenameTime(timestamp, "") if timestamp < datetime.now(UTC) else None
    # A serial number before the date can match as well, so the search overlaps.
    matches = filter(None, (_SHORT_YEAR_TIMESTAMP.match(stem, i) for i in range(len(stem))))
    return next(filter(None, map(_parse_short_year_match, matches)), None)


def parse_start_time(path: PurePath) -> datetime | None:
    """Return the time in a filename. It is naive unless the filename includes a time zone."""
    parsed = parse_filename_time(path)
    return parsed.timestamp if parsed else None


def parse_time_zone(option: str, name: str | None) -> tzinfo | None:
    """Parse an IANA name or a UTC offset. `option` identifies the value in an error message."""
    if not name:
        return None
    if match := _UTC_OFFSET.fullmatch(name):
        offset = timedelta(hours=int(match[2]), minutes=int(match[3] or 0))
        return timezone(-offset if match[1] == "-" else offset)
    try:
        return UTC if name.upper() in ("UTC", "Z") else ZoneInfo(name)
    except (KeyError, ValueError, OSError) as error:
        raise UsageError(
            f"{option} {name}: unknown time zone; expected one such as UTC, -07:00 or "
            "America/Vancouver"
        ) from error


def _resolve_local_time_ns(timestamp: datetime) -> tuple[int, ...]:
    """Return one instant, or at a daylight saving transition two (repeated) or none (skipped)."""
    first, second = datetime_to_ns(timestamp), datetime_to_ns(timestamp.replace(fold=1))
    if first == second:
        return (second,)
    return (first, second) if first < second else ()


def _parse_with_pattern(path: PurePath, regex: re.Pattern[str]) -> FilenameTime | None:
    parts = path.parts[-1 - regex.pattern.count("/") :]
    if not (match := regex.search("/".join(parts))):
        return None
    fields = match.groupdict()
    try:
        timestamp = datetime.strptime(" ".join(fields.values()), "%" + " %".join(fields))
    except ValueError:
        return None
    edges = [0, *(edge for field in fields for edge in match.span(field))]
    literals = (
        match.string[start:end] for start, end in zip(edges[::2], edges[1::2], strict=False)
    )
    suffix = match.string[edges[-1] :].removesuffix(path.suffix)
    parsed = _apply_zone_suffix(timestamp, "".join(literals), suffix)
    if "S" in fields:
        return parsed
    return replace(parsed, resolution_ns=(60 if "M" in fields else 3600) * NS_PER_S)


def _parse_match(match: re.Match[str]) -> FilenameTime:
    year, month, day, hour, minute, second = (int(match[i] or 0) for i in (1, 2, 3, 5, 6, 7))
    microsecond = int((match["fraction"] or match["milliseconds"] or "").ljust(6, "0")[:6])
    if match["am_pm"] and hour <= 12:
        hour = hour % 12 + 12 * (match["am_pm"].upper() == "PM")
    timestamp = datetime(year, month, day, hour, minute, second, microsecond)
    prefix, suffix = match.string[: match.start()], match.string[match.end() :]
    is_iso = bool(match["iso"] or match["osekit"])
    parsed = _apply_zone_suffix(timestamp, prefix, suffix, is_iso)
    if not match[7]:
        return replace(parsed, resolution_ns=60 * NS_PER_S)
    return replace(parsed, resolution_ns=0) if match["fraction"] or microsecond else parsed


def _parse_short_year_match(match: re.Match[str]) -> FilenameTime | None:
    """Parse a date as YYMMDD, which is the order that recorders use."""
    digits = re.sub(r"\D", "", match["date"] + match["time"])
    if not (timestamp := _parse_past_time(digits, "%y%m%d%H%M%S")):
        return None
    day_first = _parse_past_time(digits, "%d%m%y%H%M%S")
    prefix, suffix = match.string[: match.start()], match.string[match.end() :]
    fraction = timedelta(seconds=float(match["fraction"] or 0))
    parsed = _apply_zone_suffix(timestamp + fraction, prefix, suffix, is_iso=bool(match["iso"]))
    if day_first in (None, timestamp) or suffix.lower().endswith(".x"):  # HARP's x.wav
        return parsed
    return replace(parsed, warning="the date was read as YYMMDD; if it is not, pass --time-pattern")


def _parse_past_time(digits: str, pattern: str) -> datetime | None:
    try:
        timestamp = datetime.strptime(digits, pattern)
    except ValueError:
        return None
    return timestamp if timestamp < datetime.now() + timedelta(days=1) else None


def _apply_zone_suffix(
    timestamp: datetime, prefix: str, suffix: str, is_iso: bool = False
) -> FilenameTime:
    """Apply the time zone, if any, at the start of `suffix`: the text after the timestamp."""
    match = None if timestamp.tzinfo else _ZONE_SUFFIX.match(suffix)
    warning = ""
    if match and not is_iso and re.fullmatch(r"-[-\d_.]+", match[0]):
        # Outside ISO 8601, "-0100" may be a sequence number.
        if len(match[0]) > len("-01") and not match[0].startswith("-00"):
            warning = "the number after the time was not read as a UTC offset; see --time-zone"
        match = None
    # A second timestamp, such as the end time, does not identify the recorder.
    recorder_key = prefix + _TIMESTAMP.sub("", suffix[match.end() if match else 0 :])
    if not match:
        return FilenameTime(timestamp, recorder_key, warning=warning)
    name, offset = (match["name"] or "").upper(), match["offset"] or match["bare_offset"]
    if offset:
        offset = ("+" if offset[0] == "+" else "-") + re.sub(r"[-_.]", ":", offset[1:])
    if offset or name in ("Z", "UTC", "GMT"):
        timestamp = timestamp.replace(tzinfo=parse_time_zone("", offset) or UTC)
    elif name in ("PST", "PDT"):  # Orcasound writes local time, and "PST" even in summer.
        timestamp = timestamp.replace(tzinfo=ZoneInfo("America/Los_Angeles"))
        if name == "PDT" and timestamp.dst():
            timestamp = timestamp.replace(tzinfo=timezone(timedelta(hours=-7)))
    else:
        return FilenameTime(timestamp, recorder_key, name)
    return FilenameTime(timestamp, recorder_key)


def _compile_time_pattern(pattern: str) -> re.Pattern[str]:
    tokens = re.findall(r"%.?|[^%]", pattern)
    fields = [token[1:] for token in tokens if token[0] == "%"]
    directives = set(fields)
    has_date = directives & set("Yy") and (
        "j" in directives or ("d" in directives and directives & set("mbB"))
    )
    if not (
        has_date
        and directives & set("HI")
        and len(directives) == len(fields)
        and directives <= set(_DIRECTIVES)
    ):
        raise UsageError(
            f"--time-pattern {pattern}: expected a year, a day and an hour, each once, from "
            f"%{' %'.join(_DIRECTIVES)}; for example %d-%m-%Y_%H%M%S"
        )
    if ("I" in directives) != ("p" in directives):
        raise UsageError(f"--time-pattern {pattern}: expected the hour as %H, or as %I with %p")
    # Adjacent fields must be fixed-width, or one could consume the other's digits.
    # A field at either end or next to "*" must not match part of a longer number.
    parts = []
    for previous_token, token, next_token in zip(
        ["*", *tokens], tokens, [*tokens[1:], "*"], strict=False
    ):
        if token[0] != "%":
            parts.append(".*?" if token == "*" else re.escape(token))
            continue
        field_regex = _DIRECTIVES[token[1]]
        if token == "%y" or "%" in previous_token + next_token:
            field_regex = field_regex.removesuffix("?")
        parts += (
            r"(?<!\d)" * (previous_token == "*"),
            f"(?P<{token[1]}>{field_regex})",
            r"(?!\d)" * (next_token == "*"),
        )
    return re.compile("".join(parts), re.IGNORECASE)
