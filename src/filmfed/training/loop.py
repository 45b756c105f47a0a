"""The resumable loop that every training command runs."""

import contextlib
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from filmfed.console import log, progress_bar
from filmfed.extras import import_extra
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.run_folder import RunFolder

Row = dict[str, Any]
_STOPPED = "stopped"


class Trainer(Protocol):
    """Anything that trains in steps, and can be stored and restored between them."""

    def step(self, index: int) -> Row:
        """Runs the step after `index` finished ones, and returns its metrics."""

    def state(self) -> tuple[Arrays, Arrays]:
        """Returns what a checkpoint holds: its arrays, and those that must stay secret."""

    def restore(self, checkpoint: Checkpoint) -> None:
        """Goes back to the state that a checkpoint holds."""


def run_steps(
    run: RunFolder,
    trainer: Trainer,
    total: int,
    unit: str,
    annotate: Callable[[int], Row] = lambda step: {},
    status: Callable[[Row], str] = lambda row: "",
    should_stop: Callable[[list[Row]], bool] | None = None,
) -> list[Row]:
    """Trains or resumes a run up to `total` steps, and returns a row of metrics for each step.

    Args:
      run: The folder in which checkpoints are read and written.
      trainer: What takes the steps.
      total: The number of steps of the whole run.
      unit: What a step is called: "step" or "round".
      annotate: Gets the number of finished steps, and returns further metrics. It is not timed.
      status: Gets a row, and returns text for the progress bar. That is shown before the step is
        saved, so it must not depend on the noise.
      should_stop: Gets the rows so far, and returns whether to end the run. It may reveal them, so
        each step is charged to the ledger before it is called.
    """
    if run.settings.tensorboard:  # TensorFlow would miss it only at the first checkpoint.
        import_extra("tensorboard", "tensorboard", "--tensorboard")
    done = 0
    rows: list[Row] = []
    if checkpoint := run.restore():
        done, rows = checkpoint.step, checkpoint.rows
        log.info("Resuming after %s %d.", unit, done)
        trainer.restore(checkpoint)
        run.write_metrics(rows)
    saved_at, logged = time.monotonic(), len(rows)
    with (
        progress_bar(unit.capitalize(), total, unit, initial=done) as bar,
        _deferred_interrupts() as stop,
    ):
        while done < total and not has_stopped(rows):
            started = time.perf_counter()
            row = trainer.step(done)
            done += 1
            seconds = round(time.perf_counter() - started, 6)
            rows.append({unit: done, **row, **annotate(done), "seconds": seconds})
            bar.set_postfix_str(status(rows[-1]), refresh=False)
            bar.update()
            if should_stop:
                run.ledger.release(done)
                if should_stop(rows) and done < total:
                    rows[-1][_STOPPED] = True
            is_due = time.monotonic() - saved_at >= run.settings.seconds_per_checkpoint
            if is_due or done == total or has_stopped(rows) or stop.is_set():
                arrays, secrets = trainer.state()
                run.save(Checkpoint(done, arrays, rows, secrets))
                if run.settings.tensorboard:
                    _log_to_tensorboard(run, rows[logged:], unit)
                saved_at, logged = time.monotonic(), len(rows)
            if stop.is_set():
                raise KeyboardInterrupt
    return rows


def has_stopped(rows: list[Row]) -> bool:
    """Returns whether `should_stop` ended the run that has these rows."""
    return bool(rows and rows[-1].get(_STOPPED))


def median_seconds(rows: list[Row]) -> float | None:
    """Returns the median time of a step. The first traces the graphs, so it counts only alone."""
    return statistics.median(row["seconds"] for row in rows[1:] or rows) if rows else None


@contextlib.contextmanager
def _deferred_interrupts() -> Iterator[threading.Event]:
    """The first Ctrl-C or SIGTERM lets the step finish and be saved. The second does not."""
    stop = threading.Event()
    if threading.current_thread() is not threading.main_thread():
        yield stop
        return

    def ask_to_stop(*_: object) -> None:
        if stop.is_set():
            raise KeyboardInterrupt
        stop.set()
        log.info("Stopping after this step. Interrupt again to stop at once.")

    before = {name: signal.signal(name, ask_to_stop) for name in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield stop
    finally:
        for name, handler in before.items():
            signal.signal(name, handler or signal.SIG_DFL)


def _log_to_tensorboard(run: RunFolder, rows: list[Row], unit: str) -> None:
    from filmfed.backend import tf

    (folder := run.path / "tensorboard").mkdir(mode=0o700, exist_ok=True)
    writer = tf.summary.create_file_writer(str(folder))
    with contextlib.closing(writer), writer.as_default():
        for row in rows:
            for name, value in row.items():
                if name != unit and value is not None:
                    tf.summary.scalar(name, value, step=row[unit])
