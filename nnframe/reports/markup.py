"""The parts of a page. Whatever is not `Html` is escaped, so users' text stays text."""

import base64
import hashlib
import html
import re
from collections.abc import Iterable, Sequence
from pathlib import Path

from nnframe.text import count
from nnframe.version import __version__

# No script runs but the page's own, and nothing is fetched from elsewhere.
POLICY = "default-src 'none'; style-src 'unsafe-inline'; img-src data:"


class Html(str):
    """Markup that was made here."""


def join(*children: object) -> Html:
    """Lists are spread out, and None is left out."""
    return Html("".join(map(_markup, children)))


def _markup(child: object) -> str:
    if isinstance(child, list | tuple):
        return join(*child)
    if child is None:
        return ""
    return child if isinstance(child, Html) else html.escape(str(child))


def tag(selector: str, *children: object, **attributes: object) -> Html:
    """An element. The selector is its name, then any classes: `p.note`."""
    name, *classes = selector.split(".")
    attributes |= {"class": " ".join(classes).strip() or None}
    pairs = "".join(f' {k}="{html.escape(str(v))}"' for k, v in attributes.items() if v is not None)
    return Html(f"<{name}{pairs}>{join(*children)}</{name}>")


def page(kind: object, title: str, summary: str, *body: object, script: str = "") -> str:
    style = Html(Path(__file__).with_name("page.css").read_text(encoding="utf-8"))
    policy = POLICY
    if script:
        digest = base64.b64encode(hashlib.sha256(script.encode()).digest()).decode()
        policy += f"; script-src 'sha256-{digest}'; connect-src 'self'"
        body += (tag("script", Html(script)),)
    head = join(
        Html(
            '<meta charset="utf-8">'
            '<meta name="viewport" content="width=device-width, initial-scale=1">'
            f'<meta http-equiv="Content-Security-Policy" content="{policy}">'
        ),
        tag("title", title),
        tag("style", style),
    )
    header = tag("header", tag("p.kind", kind), tag("h1", title), tag("p", summary))
    main = tag("main", header, *body, tag("footer", f"Made by nnframe {__version__}"))
    text = f"<!doctype html>\n{tag('html', tag('head', head), tag('body', main), lang='en')}\n"
    return text.encode(errors="replace").decode()  # A file's name need not be valid Unicode.


def section(title: str, *body: object) -> Html | None:
    """None if it would be empty."""
    return tag("section", tag("h2", title), *body) if join(*body) else None


def note(text: str) -> Html | None:
    return tag("p.note", text) if text else None


def alert(text: str) -> Html:
    return tag("p.alert", text)


def warnings(messages: Sequence[str]) -> Html | None:
    listed = tag("ul", [tag("li", message) for message in messages])
    heading = tag("h2", count(len(messages), "warning"))
    return tag("section.warnings", heading, listed) if messages else None


def back_to_sweep(address: str) -> Html:
    return join("Trial report · ", tag("a", "Back to the sweep", href=address))


def bar(share: float) -> Html:
    return tag("div.bar", tag("i", style=f"width:{share:.1%}"))


def tiles(facts: Iterable[tuple[str, str, str]]) -> Html:
    """Headline figures, each as (what, value, remark)."""
    return tag(
        "div.tiles", [tag("div", tag("span", a), tag("b", b), tag("small", c)) for a, b, c in facts]
    )


def table(
    rows: Sequence[Sequence[object]], numeric: Iterable[int] = (), marked: int | None = None
) -> Html:
    """The first row is the heading. `numeric` columns align right; `marked` is a row to stress."""
    right = set(numeric)

    def cells(name: str, row: Sequence[object]) -> list[Html]:
        return [tag(f"{name}.number" if i in right else name, cell) for i, cell in enumerate(row)]

    body = [
        tag("tr.marked" if i == marked else "tr", cells("td", r)) for i, r in enumerate(rows[1:])
    ]
    head = tag("thead", tag("tr", cells("th", rows[0])))
    return tag("div.scroll", tag("table", head, tag("tbody", body)))


def long_table(
    head: Sequence[object],
    rows: Sequence[Sequence[object]],
    noun: str,
    numeric: Sequence[int] = (),
    limit: int = 30,
    marked: int | None = None,
) -> Html:
    """Rows past the limit are folded away."""
    rest = rows[limit:]
    more = folded(count(len(rest), f"more {noun}"), table([head, *rest], numeric)) if rest else None
    return join(table([head, *rows[:limit]], numeric, marked), more)


def breakable(path: str) -> Html:
    """Text that may wrap between the parts of a path."""
    return join([(part, Html("<wbr>")) for part in re.split(r"(?<=[./])(?=[a-z])", path)])


def figure(caption: str, plot: Html | None) -> Html | None:
    return plot and tag("figure", tag("figcaption", caption), plot)


def grid(figures: Iterable[Html | None]) -> Html | None:
    shown = [each for each in figures if each]
    return tag("div.plots", shown) if shown else None


def legend(entries: Iterable[tuple[str, str]]) -> Html:
    """Each entry is (label, colour)."""
    keys = [tag("span", tag("i", style=f"background:{c}"), label) for label, c in entries]
    return tag("p.legend", keys)


def folded(summary: str, *body: object) -> Html:
    return tag("details", tag("summary", summary), *body)
