"""The resumable loop that every training command runs."""

import contextlib
import signal
import statistics
import threading
import time
from collections.abc import Callable, Iterator
from typing import Any, Protocol

from filmfed.console import log, progress_bar
from filmfed.runs.checkpoints import Arrays, Checkpoint
from filmfed.runs.run_folder import RunFolder

Row = dict[str, Any]
_STOPPED = "stopped"


class Trainer(Protocol):
    def step(self, index: int) -> Row:
        """Runs the step after `index` finished ones, and returns its metrics."""

    def state(self) -> tuple[Arrays, Arrays]:
        """What a checkpoint holds: its arrays and its secrets."""

    def restore(self, checkpoint: Checkpoint) -> None: ...


def run_steps(
    run: RunFolder,
    trainer: Trainer,
    total: int,
    unit: str,
    annotate: Callable[[int], Row] = lambda step: {},
    status: Callable[[Row], str] = lambda row: "",
    should_stop: Callable[[list[Row]], bool] | None = None,
) -> list[Row]:
    """Carries the run on to `total` steps, and returns all its rows.

    `annotate` adds metrics after a step, outside its time. `status` goes on the progress bar
    before the step is saved, so it must show nothing that depends on noise. `should_stop` may
    show anything, so a step is charged before it is asked, with the rows so far.
    """
    checkpoint = run.restore()
    done, rows = (checkpoint.step, checkpoint.rows) if checkpoint else (0, [])
    if checkpoint:
        log.info("Resuming after %s %d.", unit, done)
        trainer.restore(checkpoint)
        run.write_metrics(rows)
    saved_at, logged = time.monotonic(), len(rows)
    with progress_bar(unit.capitalize(), total, unit, initial=done) as bar, _patience() as stop:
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
    """Whether `should_stop` ended the run."""
    return bool(rows and rows[-1].get(_STOPPED))


def median_seconds(rows: list[Row]) -> float | None:
    """Leaves out the first step, which traces the graphs."""
    return statistics.median(row["seconds"] for row in rows[1:] or rows) if rows else None


@contextlib.contextmanager
def _patience() -> Iterator[threading.Event]:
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
