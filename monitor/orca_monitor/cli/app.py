"""The commands and their options. Each imports its dependencies on use, for a fast start."""

import math
import sys
from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Option

from orca_monitor.cli.backup import create_backup
from orca_monitor.cli.options import (
    CONFIG_OPTION,
    DEVICE_OPTION,
    METRICS_PORT_OPTION,
    BehaviorModelOption,
    CallTypeModelOption,
    DataDirectoryOption,
    DetectorOption,
    InputOption,
    ThresholdOption,
    VersionOption,
    get_single_directory,
)
from orca_monitor.cli.report import create_report
from orca_monitor.cli.search import search_store
from orca_monitor.errors import UsageError
from orca_monitor.lifecycle import Watchdog, install_stop_handlers
from orca_monitor.text import escape_unprintable
from orca_monitor.types import (
    MAX_HYDROPHONE_SPACING_M,
    MAX_SENSITIVITY_DB,
    MIN_HYDROPHONE_SPACING_M,
    MIN_SENSITIVITY_DB,
    Device,
)

ScanFormat = Literal["table", "jsonl", "csv", "raven", "audacity"]

app = typer.Typer(
    no_args_is_help=True,
    add_completion=False,
    rich_markup_mode=None,
    pretty_exceptions_enable=False,
)


@app.callback()
def parse_global_options(version: VersionOption = False) -> None:
    """Detect killer whales in live audio or in recordings."""


@app.command("demo")
def start_demo(
    seconds: Annotated[float | None, Option(metavar="N", help="Duration in seconds.")] = None,
    metrics_port: Annotated[int, METRICS_PORT_OPTION] = 0,
    console_port: Annotated[
        int, Option(metavar="N", min=0, max=65_535, help="Console port. 0 selects a free port.")
    ] = 0,
) -> None:
    """Run a simulated station. Prints JSON lines when piped."""
    from orca_monitor.cli.demo import run_demo

    if seconds is not None and not seconds > 0:
        raise UsageError(f"--seconds {seconds}: expected a duration above 0")
    run_demo(seconds, metrics_port, console_port)


@app.command("run")
def start_station(
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    source: InputOption = None,
    rate_hz: Annotated[int | None, Option(metavar="N", help="Sound card sample rate.")] = None,
    channels: Annotated[int | None, Option(metavar="N", help="Sound card channel count.")] = None,
    data_dir: DataDirectoryOption = None,
    metrics_port: Annotated[int | None, METRICS_PORT_OPTION] = None,
    threshold: ThresholdOption = None,
    model: DetectorOption = None,
    behavior_model: BehaviorModelOption = None,
    call_type_model: CallTypeModelOption = None,
    device: Annotated[Device | None, DEVICE_OPTION] = None,
) -> None:
    """Run a station: capture and detect, with JSON lines and metrics."""
    from orca_monitor.settings.loading import load_settings
    from orca_monitor.station.supervisor import exec_station

    if config is None and source is None:
        raise UsageError('no audio source; pass --input or --config, or try "demo"')
    settings = load_settings(
        config,
        source,
        data_dir=get_single_directory(data_dir),
        sources={"rate_hz": rate_hz, "channels": channels},
        metrics={"port": metrics_port},
        detect={
            "threshold": threshold,
            "model": model,
            "behavior_model": behavior_model,
            "call_type_model": call_type_model,
            "device": device,
        },
    )
    exec_station(settings)


@app.command("capture")
def start_capture(
    config: Annotated[Path, CONFIG_OPTION],
    source: Annotated[str | None, Option(metavar="NAME", help="The source to capture.")] = None,
) -> None:
    """Run only the capture process of one source."""
    stop = install_stop_handlers()
    from orca_monitor.settings.loading import get_source, load_settings
    from orca_monitor.station.capture import run_capture

    settings = load_settings(config)
    run_capture(settings, get_source(settings, source), stop, Watchdog())


@app.command("detect")
def start_detect(config: Annotated[Path, CONFIG_OPTION]) -> None:
    """Run only the detect process, for every source."""
    stop = install_stop_handlers()
    from orca_monitor.settings.loading import load_settings
    from orca_monitor.station.detect.loop import run_detect

    run_detect(load_settings(config), stop, Watchdog())


@app.command("scan")
def scan_recordings(
    paths: Annotated[list[str], Argument(metavar="PATH", help="Recordings, directories or globs.")],
    format_name: Annotated[
        ScanFormat | None,
        Option("--format", help="Default: csv or jsonl if --output has that suffix, else table."),
    ] = None,
    output: Annotated[
        Path | None,
        Option(metavar="FILE", help="Segment output file. Repeat the command to resume a scan."),
    ] = None,
    scores: Annotated[Path | None, Option(metavar="FILE", help="Write every score as CSV.")] = None,
    clicks: Annotated[
        Path | None, Option(metavar="FILE", help="Write click trains as CSV.")
    ] = None,
    hydrophone_spacing_m: Annotated[
        float | None,
        Option(
            metavar="X",
            min=MIN_HYDROPHONE_SPACING_M,
            max=MAX_HYDROPHONE_SPACING_M,
            help="Give bearings; the distance between the hydrophones of channels 1 and 2.",
        ),
    ] = None,
    sensitivity_db: Annotated[
        float | None,
        Option(
            metavar="X",
            min=MIN_SENSITIVITY_DB,
            max=MAX_SENSITIVITY_DB,
            help="dBFS for 1 µPa; calibrates stored noise levels.",
        ),
    ] = None,
    overwrite: Annotated[
        bool, Option("--overwrite", help="Discard an unfinished scan that cannot be resumed.")
    ] = False,
    data_dir: Annotated[
        list[Path] | None,
        Option(metavar="DIR", help="Store the results here, for report and console."),
    ] = None,
    source: Annotated[
        str | None, Option(metavar="NAME", help="The recorder's name in --data-dir.")
    ] = None,
    flat_dbfs: Annotated[
        float | None,
        Option(
            metavar="X",
            min=-200,
            max=0,
            help="Steady audio below this level is not effort. Default: -70.",
        ),
    ] = None,
    suppressed: Annotated[
        bool, Option("--suppressed", help="List the segments of other species too.")
    ] = False,
    jobs: Annotated[int, Option(metavar="N", min=1, max=1024, help="Number of processes.")] = 1,
    scheduler: Annotated[
        str | None, Option(metavar="ADDRESS", help="Use this Dask cluster's workers.")
    ] = None,
    time_pattern: Annotated[
        str | None,
        Option(metavar="PATTERN", help="Start time format in file names, such as %d-%m-%Y_%H%M%S."),
    ] = None,
    time_zone: Annotated[
        str | None,
        Option(
            metavar="ZONE",
            help="For file names without one, such as America/Vancouver or -07:00. Default: UTC.",
        ),
    ] = None,
    threshold: ThresholdOption = None,
    model: DetectorOption = None,
    behavior_model: BehaviorModelOption = None,
    call_type_model: CallTypeModelOption = None,
    device: Annotated[Device, DEVICE_OPTION] = "auto",
) -> None:
    """Find orca segments in recordings."""
    from orca_monitor.audio.filename_times import FilenameTimeParser
    from orca_monitor.cli.scan import ScanCommand
    from orca_monitor.inference.model_set import ModelConfig
    from orca_monitor.scanning.deployment import StoreOptions
    from orca_monitor.scanning.writer import OutputOptions

    directory = get_single_directory(data_dir)
    if source is not None and not directory:
        raise UsageError("--source: requires --data-dir")
    if sensitivity_db is not None and not directory:
        raise UsageError("--sensitivity-db: requires --data-dir")
    if any(map(math.isnan, (hydrophone_spacing_m or 0, sensitivity_db or 0))):
        raise UsageError("--hydrophone-spacing-m and --sensitivity-db: expected numbers, found nan")
    store_options = (
        StoreOptions(directory.expanduser(), source, overwrite, sensitivity_db)
        if directory
        else None
    )
    time_parser = FilenameTimeParser(time_pattern, time_zone)
    models = ModelConfig.from_options(model, threshold, behavior_model, call_type_model, device)
    options = OutputOptions.from_arguments(
        format_name, output, scores, overwrite, suppressed, clicks, hydrophone_spacing_m
    )
    command = ScanCommand(models, time_parser, options, store_options, flat_dbfs)
    raise typer.Exit(command.scan_paths(paths, jobs, scheduler))


@app.command("console")
def start_console(
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    data_dir: DataDirectoryOption = None,
    port: Annotated[
        int | None,
        Option(metavar="N", min=0, max=65_535, help="Default: 8470. 0 selects a free port."),
    ] = None,
) -> None:
    """Serve a station's web console: status, history, review, notes and site filter."""
    stop = install_stop_handlers()
    from orca_monitor.console.context import ConsoleContext
    from orca_monitor.console.server import get_listener_url, open_listener, serve_console
    from orca_monitor.settings.loading import load_settings
    from orca_monitor.settings.schema import DEFAULT_DATA_DIR, ConsoleSettings

    settings = load_settings(config) if config else None
    default_directory = settings.data_dir if settings else DEFAULT_DATA_DIR
    directory = (get_single_directory(data_dir) or default_directory).expanduser()
    if directory.is_file():
        raise UsageError(f"{directory}: expected the station's data directory, found a file")
    source_names = [source.name for source in settings.sources] if settings else []
    call_type_model = (settings and settings.detect.call_type_model) or None
    context = ConsoleContext(directory.absolute(), source_names, call_type_model)
    console = settings.console if settings else ConsoleSettings()
    with open_listener(console.host, console.port if port is None else port) as listener:
        print(f"Console: {get_listener_url(listener)}", file=sys.stderr, flush=True)
        if context.startup_error:
            print(f"warning: {context.startup_error}", file=sys.stderr, flush=True)
        serve_console(listener, context, console.token, stop, Watchdog())


@app.command("devices")
def list_devices() -> None:
    """List the sound cards that can record."""
    from orca_monitor.sources.portaudio import list_input_devices

    if not (devices := list_input_devices()):
        print("No sound card can record. Connect one, and close any program that is using it.")
        return
    print("channels  rate_hz  name")
    for device in devices:
        print(f"{device.channels:8}  {device.rate_hz:7}  {escape_unprintable(device.name)}")


@app.command("doctor")
def check_station(
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    source: InputOption = None,
    data_dir: DataDirectoryOption = None,
    send_test: Annotated[
        bool, Option("--send-test", help="Test each notification channel with simulated calls.")
    ] = False,
) -> None:
    """Check the settings, sources, levels, models, disk and clock."""
    from orca_monitor.cli.doctor import run_doctor
    from orca_monitor.settings.loading import load_settings

    sources = None
    if config is None and source is None:
        if send_test:
            raise UsageError("--send-test: requires a --config with notification channels")
        print("Checking this computer with the simulator. Pass --config or --input for a station.")
        sources = [{"name": "simulator", "simulator_seed": 0}]
    settings = load_settings(
        config, source, data_dir=get_single_directory(data_dir), sources=sources
    )
    raise typer.Exit(run_doctor(settings, send_test))


app.command("report")(create_report)


app.command("search")(search_store)


app.command("backup")(create_backup)


@app.command("keys")
def generate_keys(
    name: Annotated[Path, Argument(metavar="NAME", help="For example keys/north.")],
) -> None:
    """Generate a host's key pair, for capture and detect on different hosts."""
    from orca_monitor.transport.curve import generate_key_files

    public, secret = (escape_unprintable(str(path)) for path in generate_key_files(name))
    print(f"{public}: copy this to the other host\n{secret}: keep this here, as secret_key")
