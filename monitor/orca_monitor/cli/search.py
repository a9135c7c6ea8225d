"""`orca-monitor search`."""

import json
from contextlib import closing
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

from typer import Argument, Option

from orca_monitor.cli.options import CONFIG_OPTION, DataDirectoryOption, get_single_directory
from orca_monitor.text import format_count, print_error
from orca_monitor.types import DEFAULT_SEARCH_LIMIT, MAX_SEARCH_LIMIT

if TYPE_CHECKING:
    from orca_monitor.cli.scan import ScanProgress


def search_store(
    query: Annotated[str, Argument(metavar="QUERY", help="An audio file or a segment id.")],
    config: Annotated[Path | None, CONFIG_OPTION] = None,
    data_dir: DataDirectoryOption = None,
    limit: Annotated[
        int, Option(metavar="N", min=1, max=MAX_SEARCH_LIMIT, help="Number of results.")
    ] = DEFAULT_SEARCH_LIMIT,
    format_name: Annotated[Literal["table", "jsonl"], Option("--format")] = "table",
    call: Annotated[
        int | None, Option(metavar="N", min=1, help="Use only the query's Nth call.")
    ] = None,
    suppressed: Annotated[
        bool, Option("--suppressed", help="Search suppressed and rejected segments too.")
    ] = False,
    call_type_model: Annotated[
        Path | None,
        Option(metavar="FILE", help="The model that embeds calls. Default: the bundled one."),
    ] = None,
) -> None:
    """List the stored calls that are most similar to an example."""
    from orca_monitor.search.results import format_result_table
    from orca_monitor.search.searcher import SearchOptions, search_calls

    directory = get_single_directory(data_dir)
    if config or not directory:
        from orca_monitor.settings.loading import load_settings
        from orca_monitor.settings.schema import DEFAULT_DATA_DIR

        settings = load_settings(config) if config else None
        directory = directory or (settings.data_dir if settings else DEFAULT_DATA_DIR)
        call_type_model = call_type_model or (settings and settings.detect.call_type_model) or None
    with closing(_IndexingProgress()) as progress:
        callbacks = progress.print_warning, progress.show_progress
        options = SearchOptions(limit, suppressed, call, call_type_model, *callbacks)
        results = search_calls(query, directory.expanduser(), options)
    if not results:
        print_error(f"{directory}: no stored calls to compare with the query")
        return
    for line in (
        map(json.dumps, results) if format_name == "jsonl" else format_result_table(results)
    ):
        print(line)


class _IndexingProgress:
    """Imports the progress bar only if there are clips to index."""

    def __init__(self) -> None:
        self._progress: ScanProgress | None = None

    def show_progress(self, completed_count: int, total_count: int) -> None:
        if not self._progress:
            from orca_monitor.cli.scan import ScanProgress

            print_error(f"indexing the clips of {format_count(total_count, 'segment')} for search")
            self._progress = ScanProgress()
            self._progress.begin_stage(f"{total_count:,} segments indexed", total_count)
        self._progress.show_progress(completed_count)

    def print_warning(self, message: str) -> None:
        self.close()
        print_error(f"warning: {message}")

    def close(self) -> None:
        if self._progress:
            self._progress.close()
