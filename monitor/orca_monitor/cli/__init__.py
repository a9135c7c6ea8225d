"""The `orca-monitor` command."""

import os


def main() -> None:
    # The matrices are small, so OpenBLAS threads cost more CPU time than they save.
    # NumPy reads this variable on import, so the commands are imported afterwards.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    from orca_monitor.cli.app import app
    from orca_monitor.cli.entry import run_app
    from orca_monitor.lifecycle import skip_final_collection

    skip_final_collection()
    run_app(app)
