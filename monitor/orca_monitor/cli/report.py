"""`orca-monitor report`: its options, and the choice of format. Heavy imports are deferred."""

from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from orca_monitor.cli.options import CONFIG_OPTION
from orca_monitor.errors import UsageError
from orca_monitor.lifecycle import pause_garbage_collection
from orca_monitor.text import print_error

if TYPE_CHECKING:
    from orca_monitor.reporting.scope import ReportScope

ReportFormat = Literal["table", "csv", "raven", "audacity", "html"]
BinOption = Literal["hour", "day"] | None
_TIME_HELP = "A date or time (in --time-zone unless it has an offset), or an age such as 24h or 7d."


@pause_garbage_collection()
def create_report(
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    data_dir: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="The data directory of a station or scan. May be repeated."),
    ] = None,
    more_directories: Annotated[
        list[Path] | None, Argument(metavar="[DIR]...", hidden=True)
    ] = None,
    start: Annotated[str | None, Option("--from", metavar="TIME", help=_TIME_HELP)] = None,
    end: Annotated[
        str | None, Option("--to", metavar="TIME", help="Default: now, or the end of a scan.")
    ] = None,
    source: Annotated[str | None, Option(metavar="NAME", help="Only this source.")] = None,
    bin_size: Annotated[
        BinOption, Option("--bin", help="Give presence and effort for each hour or day.")
    ] = None,
    time_zone: Annotated[
        str, Option(metavar="ZONE", help="For example America/Vancouver or -07:00.")
    ] = "UTC",
    segments: Annotated[bool, Option("--segments", help="List every orca segment too.")] = False,
    suppressed: Annotated[
        bool,
        Option("--suppressed", help="List segments, including other species and filtered ones."),
    ] = False,
    noise: Annotated[
        bool, Option("--noise", help="Write decidecade band levels as CSV instead.")
    ] = False,
    format_name: Annotated[ReportFormat, Option("--format")] = "table",
    output: Annotated[Path | None, Option(metavar="FILE", help="Report output file.")] = None,
) -> None:
    """Report presence, encounters, species, call types and recording effort for a period."""
    from orca_monitor.output.files import validate_output_paths
    from orca_monitor.reporting.noise import format_noise_csv
    from orca_monitor.reporting.scope import open_report_scope
    from orca_monitor.storage.schema import STORE_NAME

    _validate_format(format_name, bin_size, with_segments=segments or suppressed)
    if noise and (segments or suppressed or format_name not in ("table", "csv")):
        raise UsageError("--noise: writes only CSV; omit --segments, --suppressed and --format")
    directories = [*(data_dir or ()), *(more_directories or ())] or [_get_station_directory(config)]
    names = STORE_NAME, f"{STORE_NAME}-wal", f"{STORE_NAME}-shm"
    inputs = [directory / name for directory in directories for name in names]
    validate_output_paths([output] if output else [], [*inputs, config] if config else inputs)
    with open_report_scope(directories, start, end, source, time_zone) as scope:
        for warning in scope.warnings:
            print_error(f"warning: {warning}")
        if noise:
            chunks = format_noise_csv(scope, bin_size)
        else:
            chunks = _format_report(scope, format_name, bin_size, segments, suppressed)
        _write_output(chunks, output)


def _validate_format(format_name: ReportFormat, bin_size: BinOption, with_segments: bool) -> None:
    if bin_size and format_name in ("raven", "audacity"):
        raise UsageError(f"--bin: not available with --format {format_name}; use csv or table")
    if with_segments and (format_name == "html" or (bin_size and format_name == "csv")):
        conflict = "--format html" if format_name == "html" else "--bin in one CSV file"
        raise UsageError(
            f"--segments and --suppressed cannot be combined with {conflict}; "
            "write a separate report"
        )


def _get_station_directory(config: Path | None) -> Path:
    from orca_monitor.settings.loading import load_settings
    from orca_monitor.settings.schema import DEFAULT_DATA_DIR

    return load_settings(config).data_dir if config else DEFAULT_DATA_DIR.expanduser()


def _format_report(
    scope: ReportScope,
    format_name: ReportFormat,
    bin_size: BinOption,
    with_segments: bool,
    with_suppressed: bool,
) -> Iterator[str]:
    from orca_monitor.reporting import formats
    from orca_monitor.reporting.entries import iter_report_entries
    from orca_monitor.reporting.presence import iter_presence
    from orca_monitor.reporting.text_table import format_table_report

    entries = iter_report_entries(scope, with_segments, with_suppressed)
    deployments = [deployment for group in scope.sources.values() for deployment in group]
    match format_name:
        case "table":
            return format_table_report(scope, bin_size, with_segments, with_suppressed)
        case "html":
            from orca_monitor.reporting.page import format_html_report

            return format_html_report(scope)
        case "csv" if bin_size:
            return formats.format_presence_csv(iter_presence(scope, bin_size))
        case "csv":
            return formats.format_csv_report(entries, scope.period)
        case "raven" if any(deployment.is_scanned for deployment in deployments):
            return formats.format_raven_recordings(deployments, with_suppressed)
        case "raven":
            return formats.format_raven_report(entries, scope.period)
        case "audacity":
            return formats.format_audacity_report(entries, scope.period)


def _write_output(chunks: Iterator[str], path: Path | None) -> None:
    """An existing file is replaced only by a complete report."""
    from orca_monitor.output.files import OutputStream, ResultFile

    stream = ResultFile(path, "", None) if path and path.is_file() else OutputStream(path, "")
    with closing(stream):
        for chunk in chunks:
            stream.write(chunk)
        if isinstance(stream, ResultFile):
            stream.replace_target()
