"""Tells what a long task is doing: on a terminal, and to the logger `unified_frontend`."""

from __future__ import annotations

import logging
import sys
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar

log = logging.getLogger("unified_frontend")
_show: ContextVar[Callable[[str], object] | None] = ContextVar("show", default=None)
_terminal = threading.Lock()  # it has room for one task


def step(text: str) -> None:
    log.info("%s", text)
    if show := _show.get():
        show(text)


@contextmanager
def working(text: str, *, after: float = 0) -> Iterator[None]:
    """On a terminal, show the latest step and the time so far, once `after` seconds have passed."""
    if after and not (sys.stderr and sys.stderr.isatty()):  # a program need not wait for `rich`
        yield
        return
    from rich.console import Console

    console = Console(stderr=True)
    if not console.is_terminal or not _terminal.acquire(blocking=False):
        yield
        return
    from rich import progress

    columns = progress.SpinnerColumn(), progress.TextColumn("{task.description}", markup=False)
    display = progress.Progress(
        *columns,
        progress.TimeElapsedColumn(),
        console=console,
        transient=True,
        redirect_stdout=False,
    )
    task, timer = display.add_task(text), threading.Timer(after, display.start)
    token = _show.set(lambda text: display.update(task, description=text))
    try:
        timer.start()
        if not after:
            timer.join()
        yield
    finally:
        timer.cancel()
        timer.join()
        if display.live.is_started:
            display.stop()
        _show.reset(token)
        _terminal.release()
