"""The implementation of `orca-monitor doctor`."""

from collections.abc import Iterator

import structlog

from orca_monitor.doctor.signal_path import check_gps, check_notifications, check_source
from orca_monitor.doctor.system import (
    CheckResult,
    check_clock,
    check_disk,
    check_installation,
    check_models,
    check_settings,
)
from orca_monitor.errors import OrcaError, UsageError
from orca_monitor.lifecycle import install_stop_handlers
from orca_monitor.settings.schema import Settings
from orca_monitor.text import escape_unprintable


def run_doctor(settings: Settings, send_test: bool) -> int:
    """Print the result of every check, and return the exit code."""
    if send_test and not settings.notify:
        raise UsageError("--send-test: no notification channel; add [[notify]] to the settings")
    structlog.configure(logger_factory=structlog.ReturnLoggerFactory())
    has_failed = False
    for status, subject, detail in _run_checks(settings, send_test):
        print(escape_unprintable(f"{status:<4}  {subject:<12}  {detail}"), flush=True)
        has_failed |= status == "FAIL"
    return int(has_failed)


def _run_checks(settings: Settings, send_test: bool) -> Iterator[CheckResult]:
    yield from _catch_errors("settings", check_settings(settings))
    yield from _catch_errors("provider", check_installation())
    yield from _catch_errors("models", check_models(settings))
    yield from _catch_errors("disk", check_disk(settings))
    yield from _catch_errors("clock", check_clock())
    for source in settings.sources:
        yield from _catch_errors(source.name, check_source(settings, source))
        if source.gpsd:
            yield from _catch_errors(source.name, check_gps(source.name, source.gpsd))
    if send_test:
        yield from _catch_errors("test", check_notifications(settings, install_stop_handlers()))


def _catch_errors(subject: str, results: Iterator[CheckResult]) -> Iterator[CheckResult]:
    """Convert an exception to a failed result, so that the remaining checks still run."""
    try:
        yield from results
    except OrcaError as error:
        yield CheckResult("FAIL", subject, str(error))
    except PermissionError as error:
        yield CheckResult("FAIL", subject, f"{error}; run it as the station's user")
