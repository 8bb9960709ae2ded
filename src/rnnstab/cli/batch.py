"""Check every block of several files. One that fails does not stop the others."""

import re
import shutil
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any, NamedTuple

from rnnstab.budget import Stopwatch
from rnnstab.checking.check import check
from rnnstab.checking.result import Report
from rnnstab.checking.sources import Composite, open_subjects
from rnnstab.checking.unmeasured import BlockReport
from rnnstab.cli import options
from rnnstab.cli.console import Status, failure, progress, say, say_json
from rnnstab.cli.feedback import Feedback
from rnnstab.cli.outputs import PAGE, PROOF, REST_STATE, Kind, Output, guard, signal
from rnnstab.data import Data
from rnnstab.errors import InputError
from rnnstab.networks import Network
from rnnstab.phrases import printable
from rnnstab.report.text.terminal import WIDTH, text
from rnnstab.solvers.parallel import parallel_map

_STATUS = {"stable": Status.OK, "unstable": Status.UNSTABLE, "undecided": Status.UNDECIDED}
_PRECEDENCE = [Status.CRASH, Status.BAD_INPUT, Status.UNSTABLE, Status.UNDECIDED, Status.OK]
_STARTING_SECONDS, _DRAWING_SECONDS = 0.3, 1.5  # what Python and the page take of the time limit


class Request(NamedTuple):
    """The command line's questions. `settings` are keywords that go to `check` as they are."""

    models: list[Path]
    loading: dict[str, Any]
    input: str | None
    input_range: str | None
    rest_input: str | None
    data: Path | None
    reading: options.Reading
    time_limit: float
    settings: dict[str, Any]
    loop: Feedback


class Outputs(NamedTuple):
    """`files` are written for each block. Their keys are those of `_FILES`."""

    as_json: bool
    overwrite: bool
    page: Path | None
    files: dict[str, Path]
    fail_above: float | None = None


class _File(NamedTuple):
    """A kind of file, and what writes a report's, or None if the report has nothing for it."""

    kind: Callable[[], Kind]  # called only for a file that is asked for, as it may import much
    saver: Callable[[Any], Callable[[Path], None] | None]


def _proof_saver(report: Report | BlockReport) -> Callable[[Path], None] | None:
    """A model that is no network has one proof if its verdict rests on one block."""
    proofs = [report.verdict.proof] if report.parts is None else report.parts.proofs
    if len(proofs) > 1:
        raise InputError("The verdict rests on several blocks' proofs. Save each with --layer.")
    return proofs[0].save if proofs and proofs[0] is not None else None


_FILES = {
    "proof": _File(lambda: PROOF, _proof_saver),
    "rest_state": _File(
        lambda: REST_STATE,
        lambda r: None if getattr(r, "start_state", None) is None else r.save_rest_state,
    ),
    "trigger": _File(
        lambda: signal("trigger"),
        lambda r: None if getattr(r, "trigger", None) is None else r.save_trigger,
    ),
}


class _Block(NamedTuple):
    """A network with the keywords of its check, or the error that stands in its place."""

    file: Path
    name: str | None
    label: str
    task: tuple[Network | Composite, dict[str, Any]] | Exception


def check_files(
    request: Request, outputs: Outputs, clock: Stopwatch, jobs: int | None, scheduler: str | None
) -> Status:
    """Print each block's report as it is ready, save what was asked for, and give the status."""
    # Also the names that will be numbered: in `--save-proof *.npz`, the first is a model.
    _guard(request, outputs, [outputs.files])
    with progress("Reading"):
        blocks = list(_blocks(request, outputs))
    files = [_numbered(outputs.files, blocks, number) for number in range(len(blocks))]
    if len(blocks) > 1:
        _guard(request, outputs, files)

    tasks = [block.task for block in blocks if not isinstance(block.task, Exception)]
    if len(tasks) == 1:  # the user's clock runs from the start of the command to its end
        drawing = _DRAWING_SECONDS if outputs.page else 0.0
        tasks[0][1]["spent"] = clock.seconds + _STARTING_SECONDS + drawing
    # A runtime's session cannot be sent to a worker, so a model that holds one is checked here.
    sent = [task for task in tasks if isinstance(task[0], Network)]
    results = parallel_map(_check, sent, jobs=jobs, scheduler=scheduler)

    statuses, entries = [], []
    for number, (block, own) in enumerate(zip(blocks, files, strict=True)):
        with progress(f"Checking {block.label} ({number + 1} of {len(blocks)})") as tell:
            if len(tasks) == 1 and scheduler is None:
                tasks[0][1]["progress"] = tell
            result = _result(block.task, results)
        if number and not outputs.as_json:
            say()
        if isinstance(result, Exception):
            statuses.append(_failure(block, result, outputs.as_json))
        else:
            statuses += [
                _status(result, outputs.fail_above),
                _deliver(block, result, own, outputs.as_json),
            ]
        entries.append((block.label, str(result) if isinstance(result, Exception) else result))
    next(results, None)  # lets the workers go

    if len(blocks) > 1 and not outputs.as_json:
        say("\nSummary")
        for label, entry in entries:
            status = "error" if isinstance(entry, str) else entry.verdict.status
            say(f"  {status:11}{printable(label)}")
    if outputs.page is not None and any(not isinstance(entry, str) for _, entry in entries):
        with progress("Drawing the page"):
            from rnnstab.report.page import save_page

            save_page(outputs.page, entries)
        if not outputs.as_json:
            say(printable(f"Saved the page as {outputs.page}"))
    return min(statuses, key=_PRECEDENCE.index)


def _status(report: Report | BlockReport, fail_above: float | None) -> Status:
    if fail_above is None:
        return _STATUS[report.verdict.status]
    if isinstance(report, BlockReport):
        return Status.UNDECIDED
    if any(finding.size_db > fail_above for finding in report.findings):
        return Status.UNSTABLE
    return Status.OK if report.fully_measured else Status.UNDECIDED


def _guard(request: Request, outputs: Outputs, files: list[dict[str, Path]]) -> None:
    planned = [Output(path, _FILES[key].kind()) for own in files for key, path in own.items()]
    guard(
        [Output(outputs.page, PAGE), *planned], [*request.models, request.data], outputs.overwrite
    )


def _check(task: tuple[Network | Composite, dict[str, Any]]) -> Report | BlockReport:
    return check(task[0], **task[1])


def _result(task: Any, results: Iterator[Any]) -> Report | BlockReport | Exception:
    if isinstance(task, Exception):
        return task
    if isinstance(task[0], Network):
        result: Report | Exception = next(results)
        return result
    try:
        return _check(task)
    except Exception as error:
        return error


def _blocks(request: Request, outputs: Outputs) -> Iterator[_Block]:
    data = options.parse_data(request.data, request.reading)
    for file in request.models:
        try:
            networks = open_subjects(file, data, **request.loading)
        except Exception as error:
            yield _Block(file, None, str(file), error)
            continue
        for name, net in networks.items():
            label = f"{file} [{name}]" if len(networks) > 1 else str(file)
            try:
                net = request.loop(net) if isinstance(net, Network) else _open_loop(request, net)
                yield _Block(file, name, label, (net, _keywords(request, outputs, net, data)))
            except InputError as error:
                yield _Block(file, name, label, error)


def _open_loop(request: Request, model: Composite) -> Composite:
    if request.loop.feedback:
        raise InputError("--feedback needs a model whose equations all fit, and this one's do not.")
    return model


def _keywords(
    request: Request, outputs: Outputs, net: Network | Composite, data: Data | None
) -> dict[str, Any]:
    size = net.input_size
    if size is None:  # nothing is known of its inputs, so only what fits any number of them will do
        size = len((request.input or request.input_range or "").split(","))
    asked = request.input is not None or request.input_range is not None
    box = options.parse_box(request.input, request.input_range, size) if asked else None
    own_rate = (
        net.sample_rate if isinstance(net, Network) else net.stream and net.stream.sample_rate
    )
    rates = (request.settings["sample_rate"], own_rate, data and data.sample_rate)
    trigger = outputs.files.get("trigger")
    if trigger is not None and trigger.suffix.lower() == ".wav" and not any(rates):
        raise InputError("A WAV needs a sample rate. Give --sample-rate, or save CSV or .npy.")
    return {
        **({"input_range": box} if box is None or request.input is None else {"input": box.low}),
        "rest_input": options.parse_input(request.rest_input, size, "--rest-input"),
        "data": data,
        "time_limit": request.time_limit,
        **request.settings,
    }


def _numbered(files: dict[str, Path], blocks: list[_Block], number: int) -> dict[str, Path]:
    """With several blocks `proof.npz` becomes `proof-1-NAME.npz`, `proof-2-NAME.npz` and so on."""
    if len(blocks) == 1:
        return files
    block = blocks[number]
    name = block.file.stem if block.label == str(block.file) else str(block.name)
    tag = f"{number + 1}-{re.sub(r'[^A-Za-z0-9]+', '_', name).strip('_')[-40:]}"
    return {key: path.with_stem(f"{path.stem}-{tag}") for key, path in files.items()}


def _failure(block: _Block, error: Exception, as_json: bool) -> Status:
    if as_json:
        say_json({"status": "error", "file": block.file, "block": block.name, "error": str(error)})
    # An error in loading names the file already.
    return failure(error, None if block.name is None else block.label)


def _deliver(
    block: _Block, report: Report | BlockReport, files: dict[str, Path], as_json: bool
) -> Status:
    """Save a block's files and print its report. The status is that of the saving."""
    status = Status.OK
    saved: dict[str, Path | None] = {}
    lines = []
    for key, path in files.items():
        what, saved[key] = _FILES[key].kind().name, None
        try:
            if (save := _FILES[key].saver(report)) is None:
                lines.append(f"No {what} was found, so {path} was not written")
                continue
            save(path)
        except InputError as error:
            status = failure(error)
        else:
            saved[key] = path
            several = (
                key == "trigger" and isinstance(report, Report) and report.network.input_size > 1
            )
            lines.append(f"Saved the {what} as {path}{', with a channel for each input' * several}")
    if as_json:
        say_json({"file": block.file, "block": block.name, **report.as_dict(), "saved": saved})
    else:
        columns = shutil.get_terminal_size().columns if sys.stdout.isatty() else WIDTH
        say(text(block.label, report, max(50, min(columns, WIDTH)), saved))
        if lines:
            say("\n".join(["", *map(printable, lines)]))
    return status
