"""The `orca-train` command. Each subcommand imports PyTorch only when it runs."""

import typer

from orca_models.cli.behavior import train_behavior_model
from orca_models.cli.call_types import train_call_type_model
from orca_models.cli.detector import train_detector
from orca_models.cli.discover import discover_call_types
from orca_models.cli.embeddings import train_autoencoder, train_similarity
from orca_models.cli.evaluate import evaluate_detector
from orca_monitor.cli.entry import run_app
from orca_monitor.cli.options import VersionOption

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False)


@app.callback()
def parse_global_options(version: VersionOption = False) -> None:
    """Train and evaluate the models that a station runs."""


app.command("detector")(train_detector)
app.command("behavior")(train_behavior_model)
app.command("call-types")(train_call_type_model)
app.command("autoencoder")(train_autoencoder)
app.command("discover")(discover_call_types)
app.command("similarity")(train_similarity)
app.command("evaluate")(evaluate_detector)


def main() -> None:
    run_app(app)
