"""Progress display: a bar on a terminal, and a periodic line in a log."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress

LOG_INTERVAL_S = 60
console = Console(stderr=True, markup=False, highlight=False)


@contextmanager
def show_step_progress(
    initial_step: int, total_steps: int | None
) -> Iterator[Callable[[int, float], None]]:
    """Yield a callback that takes the number of completed steps and the latest loss."""
    losses: list[float] = []
    last_log_time = time.monotonic()
    columns = (*Progress.get_default_columns(), MofNCompleteColumn())
    with Progress(*columns, console=console, disable=not console.is_terminal) as bar:
        task = bar.add_task("Training", total=total_steps, completed=initial_step)

        def report_step(step: int, loss: float) -> None:
            nonlocal last_log_time
            losses.append(loss)
            loss_text = f"loss {sum(losses) / len(losses):.4f}"
            bar.update(task, completed=step, description=f"Training, {loss_text}")
            if time.monotonic() - last_log_time >= LOG_INTERVAL_S or step == total_steps:
                if not console.is_terminal:
                    total_text = f" of {total_steps}" if total_steps else ""
                    console.print(f"step {step}{total_text}, {loss_text}")
                losses.clear()
                last_log_time = time.monotonic()

        yield report_step
