"""What every command prints with: results on stdout, errors and progress on stderr."""

import io
import json
import os
import sys
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Mapping
from contextlib import contextmanager, suppress
from enum import IntEnum
from typing import Any, TextIO

from rnnstab.errors import NO_ROOM, InputError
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
    TERMINATED = 143


def prepare_streams() -> None:
    """Make stdout and stderr take any text. What is sent to a closed one is dropped."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115  (it stays open)
            os.set_inheritable(getattr(sys, name).fileno(), True)  # workers need one too
        if isinstance(stream := getattr(sys, name), io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")


def finish_streams() -> None:
    """Drop what could not be written, or Python would try again at exit, and change the status."""
    for stream in (sys.stdout, sys.stderr):
        try:
            stream.flush()
        except OSError:
            os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())


def say(text: str = "") -> None:
    """Print lines on stdout. Pass a name through `printable` first, to keep it on one line."""
    try:
        _write(sys.stdout, text)
    except BrokenPipeError:
        raise
    except OSError as error:
        raise InputError(f"Cannot write to standard output: {error.strerror}.") from None


def say_notes(notes: Iterable[str], indent: str = "") -> None:
    for note in notes:
        say(printable(f"{indent}Note: {note}"))


def say_json(values: Mapping[str, Any]) -> None:
    """Print one line of strict JSON. It may hold NumPy values."""
    say(json.dumps(record(**values), allow_nan=False))


def complain(message: str) -> None:
    """Print an error as one line on stderr."""
    with suppress(OSError):  # the exit status still tells
        _write(sys.stderr, f"error: {printable(message)}")


def failure(error: Exception, label: str | None = None) -> Status:
    """Report an error, which may be about the thing called `label`, and give its status."""
    if isinstance(error, OSError) and error.errno in NO_ROOM:
        error = InputError(f"Cannot write {error.filename or 'the output'}: {error.strerror}.")
    if isinstance(error, InputError):
        complain(str(error) if label is None else f"{label}: {error}")
        return Status.BAD_INPUT
    with suppress(OSError):
        _write(sys.stderr, "".join(traceback.format_exception(error)).rstrip())
    complain("rnnstab failed. This says nothing about the network; please report it as a bug.")
    return Status.CRASH


def _write(stream: TextIO, text: str) -> None:
    print("\n".join(map(printable, text.split("\n"))), file=stream, flush=True)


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
