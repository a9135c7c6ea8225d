"""Escape and format text for terminals, spreadsheets and logs."""

import re
import sys

_FORMULA_PREFIX = re.compile(r" *[=+\-@\t\r\n]")


def escape_unprintable(text: str) -> str:
    """Escape line breaks and control characters, which a terminal would interpret."""
    if text.isprintable():
        return text
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def escape_path_cell(path: str) -> str:
    """Return an equivalent path that a spreadsheet does not evaluate as a formula."""
    return f"./{path}" if _FORMULA_PREFIX.match(path) else path


def escape_text_cell(text: str) -> str:
    """Quote `text` if a spreadsheet would evaluate it as a formula."""
    return f"'{text}" if _FORMULA_PREFIX.match(text) else text


def redact_urls(text: str) -> str:
    """Truncate each URL to its scheme, because any other part may contain a credential."""
    return re.sub(r"://\S*", "://...", text)


def format_duration(seconds: float) -> str:
    """Format as, for example, `45 s`, `12 min` or `3 h 05 min`."""
    if 0 < seconds <= 0.5:
        return "under 1 s"
    if seconds < 120:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def format_count(count: int, noun: str, plural: str | None = None) -> str:
    """Format as, for example, `1 segment` or `1,200 segments`."""
    return f"{count:,} {noun if count == 1 else plural or f'{noun}s'}"


def is_disabled_value(value: object) -> bool:
    """Return whether an option or setting that accepts a path is `false` or `none` instead."""
    return isinstance(value, bool | str) and str(value).lower() in ("false", "none")


def print_error(message: object) -> None:
    """Write `message` to standard error as one line."""
    print(escape_unprintable(str(message)), file=sys.stderr, flush=True)
