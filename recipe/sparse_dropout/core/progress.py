"""Progress on standard error: a bar on a terminal, plain lines elsewhere."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import timedelta

SECONDS_BETWEEN_LINES = 15


def say(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def clock(seconds: float) -> str:
    return str(timedelta(seconds=round(seconds)))


@contextmanager
def progress(label: str, total: int, done: int = 0) -> Iterator[Callable[[int], None]]:
    """Yields a function to call with the amount done so far."""
    if sys.stderr.isatty():
        from rich.console import Console
        from rich.markup import escape
        from rich.progress import Progress

        with Progress(console=Console(stderr=True), transient=True, redirect_stdout=False) as bar:
            task = bar.add_task(escape(label), total=total, completed=done)
            yield lambda now: bar.update(task, completed=now)
        return

    start = last = time.monotonic()
    reached = done

    def report(now: int) -> None:
        nonlocal start, last, done, reached
        if now < reached:  # an epoch is being repeated, and the time lost says nothing about the pace
            start, done = time.monotonic(), now
        reached = now
        if now > done and time.monotonic() - last > SECONDS_BETWEEN_LINES:
            last = time.monotonic()
            say(f"  {label}: {now / total:.0%}, {clock((last - start) * (total - now) / (now - done))} left")

    yield report
