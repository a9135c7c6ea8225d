"""`orca-monitor backup`."""

import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from orca_monitor.cli.options import CONFIG_OPTION, DataDirectoryOption, get_single_directory
from orca_monitor.errors import OrcaError

_OUTPUT_HELP = "The backup's data directory. An earlier backup in it is updated."


def create_backup(
    output: Annotated[Path, Option(metavar="DIR", help=_OUTPUT_HELP)],
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    data_dir: DataDirectoryOption = None,
) -> None:
    """Copy the database, clips and site filters, incrementally, while the station runs."""
    from orca_monitor.filter_training.state import FILTER_DIRECTORY
    from orca_monitor.settings.loading import load_settings
    from orca_monitor.settings.schema import DEFAULT_DATA_DIR
    from orca_monitor.storage.backup import back_up_data_directory

    directory = get_single_directory(data_dir) or (
        load_settings(config).data_dir if config else DEFAULT_DATA_DIR.expanduser()
    )
    result = back_up_data_directory(directory, output, FILTER_DIRECTORY)
    print(
        f"{output}: segments: {result.segment_count}; "
        f"files copied: {result.copied_count} ({result.copied_bytes / 1e6:.1f} MB); "
        f"unchanged: {result.unchanged_count}"
    )
    if result.kept_file:
        print(
            f"{output}: the previous backup may hold records that {directory} lacks, "
            f"so its database was kept as {result.kept_file}",
            file=sys.stderr,
        )
    if result.missing_clips:
        raise OrcaError(
            f"{directory}: missing or unreadable clips: {len(result.missing_clips)}, such as "
            f"{result.missing_clips[0]}; everything else was copied"
        )
