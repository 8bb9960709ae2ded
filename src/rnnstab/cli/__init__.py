"""The command line: argument parsing only.

A command is a module with a function `command`, whose docstring is its help. It ends with a status
other than 0 by raising `typer.Exit`, and reports bad input by raising `InputError`.
"""

import gc
import importlib
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

from rnnstab import __version__
from rnnstab.cli.console import Status, complain, failure, finish_streams, prepare_streams, say

# In the order of the help. The module's name has "_" for "-".
COMMANDS: list[str] = [
    "check",
    "verify",
    "fixed-points",
    "attractors",
    "sweep",
    "gain",
    "repair",
    "stabilize",
    "predict",
]


def main(arguments: Sequence[str] | None = None) -> int:
    """Run a command line, by default the process's own, and return its exit status."""
    if arguments is not None:
        return _run(list(arguments))
    # Imports make many objects and no garbage. Collecting, then and at exit, slows a quick command.
    gc.set_threshold(100_000)
    # By default SIGTERM ends Python at once, and leaves workers and half-written files behind.
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(Status.TERMINATED))
    status = _run(sys.argv[1:])
    gc.freeze()
    return status


def _run(words: list[str]) -> int:
    prepare_streams()
    try:
        # Typer's own runner is not used: it exits 1, our "unstable", on several kinds of failure.
        group = typer.main.get_command(_application(words))
        with group.make_context("rnnstab", words or ["--help"]) as context:
            group.invoke(context)
    except typer.Exit as stop:
        return stop.exit_code
    except typer.TyperException as error:
        usage = " ".join(["rnnstab", *(word for word in words[:1] if word in COMMANDS), "--help"])
        complain(f"{error.format_message().rstrip('.')}. See '{usage}'.")
        return Status.BAD_INPUT
    except KeyboardInterrupt:
        return Status.INTERRUPTED
    except BrokenPipeError:
        return Status.BROKEN_PIPE
    except Exception as error:
        return failure(error)
    finally:
        finish_streams()
    return Status.OK


def _application(words: list[str]) -> typer.Typer:
    app = typer.Typer(
        add_completion=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 100},
    )
    app.callback()(_overview)
    # Only the command that is asked for is imported, which keeps start-up short.
    for name in words[:1] if words and words[0] in COMMANDS else COMMANDS:
        module = importlib.import_module(f"{__name__}.{name.replace('-', '_')}")
        app.command(name)(module.command)
    return app


def _show_version(asked: bool) -> None:
    if asked:
        say(f"rnnstab {__version__}")
        raise typer.Exit


def _overview(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_show_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Tell whether a recurrent neural network is stable, prove it, and mend it if it is not."""
