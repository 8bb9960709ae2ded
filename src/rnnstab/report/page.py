"""Reports as one self-contained page, with no script and no link to anything else."""

import base64
import html
import re
from collections.abc import Iterator, Sequence
from typing import TypeAlias

from rnnstab import __version__
from rnnstab.atomic import atomic_write
from rnnstab.checking.finding import Finding
from rnnstab.checking.result import Report
from rnnstab.checking.unmeasured import BlockReport
from rnnstab.phrases import printable
from rnnstab.report.plots.figures import pictures
from rnnstab.report.plots.sounds import sounds
from rnnstab.report.text.sections import layout
from rnnstab.report.text.wording import Row
from rnnstab.storage import PathLike

# A block's name, and its report or why there is none.
Entry: TypeAlias = tuple[str, Report | BlockReport | str]

_POLICY = "default-src 'none'; img-src data:; media-src data:; style-src 'unsafe-inline'"
# Every rule is under .rnnstab, so that a notebook's own styles are left alone.
_STYLE = """
.rnnstab { font: 15px/1.5 system-ui, sans-serif; color: #1c2128; background: #fff;
  max-width: 980px; margin: 0 auto; padding: 16px 20px; overflow-wrap: anywhere; }
.rnnstab article + article, .rnnstab nav + article { border-top: 2px solid #d5dae0;
  margin-top: 28px; padding-top: 20px; }
.rnnstab h1 { font-size: 22px; margin: 0 0 8px; }
.rnnstab h2 { font-size: 16px; margin: 22px 0 6px; }
.rnnstab p { margin: 6px 0; }
.rnnstab .status { color: #fff; background: #57606a; border-radius: 4px; padding: 2px 9px;
  font-weight: 600; text-transform: uppercase; white-space: nowrap; }
.rnnstab .stable { background: #1a7f37; }
.rnnstab .unstable { background: #c4242f; }
.rnnstab .undecided { background: #8a5d00; }
.rnnstab dl { display: grid; grid-template-columns: 7.5em 1fr; gap: 5px 12px; margin: 12px 0; }
.rnnstab dt { font-weight: 600; float: none; width: auto; }
.rnnstab dd { margin: 0; float: none; width: auto; }
.rnnstab dt.warning { color: #b04a00; }
.rnnstab .preface { background: #eef3f8; border-radius: 4px; padding: 8px 12px; }
.rnnstab .findings dt { color: #b04a00; }
.rnnstab .findings dd { margin-bottom: 6px; }
.rnnstab .cure { color: #1a7f37; }
.rnnstab audio { display: block; margin: 4px 0 10px; }
.rnnstab code { white-space: nowrap; }
.rnnstab ul { margin: 6px 0; padding-left: 20px; }
.rnnstab .figures { display: grid; gap: 14px 24px; margin-top: 18px;
  grid-template-columns: repeat(auto-fill, minmax(min(380px, 100%), 1fr)); }
.rnnstab figure { margin: 0; }
.rnnstab img { width: 100%; }
.rnnstab figcaption, .rnnstab footer { font-size: 13px; color: #57606a; }
.rnnstab figcaption b { color: #1c2128; }
.rnnstab footer { margin-top: 24px; }
"""


def save_page(path: PathLike, entries: Sequence[Entry]) -> None:
    title = entries[0][0] if len(entries) == 1 else f"{len(entries)} blocks"
    page = (
        '<!doctype html>\n<html lang="en">\n<head>\n<meta charset="utf-8">\n'
        f'<meta http-equiv="Content-Security-Policy" content="{_POLICY}">\n'
        '<meta name="viewport" content="width=device-width, initial-scale=1">\n'
        f"<title>Stability of {_text(title)}</title>\n</head>\n"
        f"<body>\n{fragment(entries)}\n</body>\n</html>\n"
    )
    with atomic_write(path) as stream:
        stream.write(page.encode())


def fragment(entries: Sequence[Entry]) -> str:
    """The page's content, which a notebook can show as it is."""
    parts = [f"<style>{_STYLE}</style>", '<div class="rnnstab">']
    if len(entries) > 1:
        parts.append("<nav><h1>Summary</h1><ul>")
        for number, (name, report) in enumerate(entries):
            status = "error" if isinstance(report, str) else str(report.verdict.status)
            link = f'<a href="#block{number}">{_text(name)}</a>'
            parts.append(f"<li><p>{_badge(status)} {link}</p></li>")
        parts.append("</ul></nav>")
    for number, (name, report) in enumerate(entries):
        parts += [
            f'<article id="block{number}"><h1>{_text(name)}</h1>',
            *_body(report),
            "</article>",
        ]
    parts.append(
        f"<footer>rnnstab {__version__}. Proofs are about the stored weights in exact arithmetic. "
        "Figures show measured runs.</footer></div>"
    )
    return "\n".join(parts)


def _body(report: Report | BlockReport | str) -> Iterator[str]:
    if isinstance(report, str):
        yield f"<p>{_badge('error')} {_text(report)}</p>"
        return
    found = layout(report)
    if found.preface:
        yield f'<p class="preface">{_text(found.preface)}</p>'
    if found.findings:
        items = "".join(map(_finding, found.findings))
        yield f'<h2>{_text(found.tally)}</h2><dl class="findings">{items}</dl>'
        for title, caption, wav in sounds(report) if isinstance(report, Report) else ():
            source = _embedded("audio/wav", wav)
            yield _figure(title, caption, f'<audio controls src="{source}"></audio>')
        yield "<h2>Verdict</h2>"
    meaning = found.meaning if found.findings else f"{found.meaning} {found.tally}"
    yield f"<p>{_badge(found.status)} {_text(found.scope)}</p><p>{_text(meaning)}</p>"
    (_, answers), *others = found.sections
    yield _rows(answers)
    yield '<div class="figures">'
    for title, caption, svg in pictures(report) if isinstance(report, Report) else ():
        source = _embedded("image/svg+xml", svg)
        yield _figure(title, caption, f'<img alt="{_text(title)}" src="{source}">')
    yield "</div>"
    for title, rows in others:
        yield f"<h2>{title}</h2>{_rows(rows)}"


def _finding(finding: Finding) -> str:
    cure = f'<br><b class="cure">Cure.</b> {_prose(finding.cure)}' if finding.cure else ""
    said = f"<b>{_text(finding.what)}</b> {_text(finding.cause)}"
    return f"<dt>{finding.kind.capitalize()}</dt><dd>{said}{cure}</dd>"


def _figure(title: str, caption: str, content: str) -> str:
    heading = f"<figcaption><b>{_text(title)}.</b> {_text(caption)}</figcaption>"
    return f"<figure>{heading}{content}</figure>"


def _embedded(kind: str, content: bytes) -> str:
    return f"data:{kind};base64,{base64.b64encode(content).decode()}"


def _rows(rows: list[Row]) -> str:
    if not rows[0][0]:
        return f"<ul>{''.join(f'<li>{_prose(sentences)}</li>' for _, sentences in rows)}</ul>"
    items = [
        f'<dt class="{"warning" * (label == "Warning")}">{label}</dt><dd>{_text(sentences)}</dd>'
        for label, sentences in rows
    ]
    return f"<dl>{''.join(items)}</dl>"


def _badge(status: str) -> str:
    return f'<span class="status {status}">{status}</span>'


def _prose(text: str) -> str:
    return re.sub(r"`(rnnstab [a-z-]+)`|(?<= |\()(--[a-z-]+)", r"<code>\1\2</code>", _text(text))


def _text(text: str) -> str:
    return html.escape(printable(text))
