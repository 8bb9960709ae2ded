"""What every command prints with: results on stdout, errors and progress on stderr."""

import json
import sys
import threading
import traceback
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from enum import IntEnum
from typing import Any, TextIO

from rnnstab.phrases import printable
from rnnstab.report.records.plain import record

PROGRESS_DELAY = 0.7  # seconds; quick work shows no progress and does not load Rich


class Status(IntEnum):
    """Exit statuses."""

    OK = 0
    UNSTABLE = 1
    BAD_INPUT = 2
    UNDECIDED = 3
    CRASH = 70
    INTERRUPTED = 130
    BROKEN_PIPE = 141


def say(text: str = "") -> None:
    """Print lines on stdout. Pass a name through `printable` first, to keep it on one line."""
    _write(sys.stdout, text)


def say_json(values: Mapping[str, Any]) -> None:
    """Print one line of strict JSON. It may hold NumPy values."""
    _write(sys.stdout, json.dumps(record(**values), allow_nan=False))


def complain(message: str) -> None:
    """Print an error as one line on stderr."""
    _write(sys.stderr, f"error: {printable(message)}")


def show_crash(error: BaseException) -> None:
    """Print the traceback of a fault of ours."""
    _write(sys.stderr, "".join(traceback.format_exception(error)).rstrip())
    complain("rnnstab failed. This says nothing about the network; please report it as a bug.")


def _write(stream: TextIO, text: str) -> None:
    lines = "\n".join(map(printable, text.split("\n")))
    encoding = stream.encoding or "utf-8"
    print(lines.encode(encoding, "backslashreplace").decode(encoding), file=stream, flush=True)


@contextmanager
def progress(first: str = "Working") -> Iterator[Callable[[str], None]]:
    """Yield a function that takes a short sentence on the work in hand.

    On a terminal, the latest sentence shows beside a spinner and the time taken.
    """
    sentence = first
    done = threading.Event()

    def tell(text: str) -> None:
        nonlocal sentence
        sentence = text

    def spin() -> None:
        if done.wait(PROGRESS_DELAY):
            return
        from rich.console import Console
        from rich.progress import Progress, SpinnerColumn, TextColumn, TimeElapsedColumn

        text = TextColumn("{task.description}", markup=False)
        with Progress(
            SpinnerColumn(),
            TimeElapsedColumn(),
            text,
            console=Console(stderr=True),
            transient=True,
            redirect_stdout=False,
        ) as display:
            task = display.add_task(printable(sentence))
            while not done.wait(0.1):
                display.update(task, description=printable(sentence))

    if not sys.stderr.isatty():
        yield tell
        return
    spinner = threading.Thread(target=spin, daemon=True)
    spinner.start()
    try:
        yield tell
    finally:
        done.set()
        spinner.join()
