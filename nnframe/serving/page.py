"""The page at /: a form for one row, and one for a file."""

from pathlib import Path

from nnframe.reports.markup import Html, join, note, page, section, tag
from nnframe.serving.schema import Description, Schema
from nnframe.text import as_yaml

HINTS = {"date": "2024-01-31", "id": "optional"}


def serving_page(model: Description) -> str:
    fields = [_field(i, name, own) for i, (name, own) in enumerate(model.inputs.items())]
    is_table = any(own["x-kind"] != "array" for own in model.inputs.values())
    takes = "A CSV, Parquet, Excel or JSON file" if is_table else "An .npy or .npz file"
    upload = _input("file", id="files", required="", multiple="" if model.takes_photos else None)
    return page(
        "Model",
        model.title,
        "Try it here, or send requests to POST /predict.",
        tag("style", Html(_beside("page.css"))),
        section("Options", _settings(model)),
        section("Try one row", _form("row", fields) if fields else None),
        section(
            "Predict for photos" if model.takes_photos else "Predict for a file",
            _form("upload", [_label("One or many" if model.takes_photos else takes, upload)]),
        ),
        note(join("Programs can read ", tag("a", "the OpenAPI schema", href="openapi.json"), ".")),
        script=_beside("page.js"),
    )


def _beside(name: str) -> str:
    return Path(__file__).with_name(name).read_text(encoding="utf-8")


def _settings(model: Description) -> Html | None:
    settings = []
    if model.keyed:
        settings.append(_label("API key", _input("password", id="key", autocomplete="off")))
    if "interval" in model.options:
        level = _input("text", id="interval", inputmode="decimal", placeholder="such as 0.9")
        settings.append(_label("Level of an interval", level))
    if "explain" in model.options:
        box = _input("checkbox", id="explain")
        settings.append(tag("label.check", box, "Explain by column"))
    return tag("div.fields", settings) if settings else None


def _form(name: str, fields: list[Html]) -> Html:
    result = tag("div.result", role="status")
    return tag("form", tag("div.fields", fields), tag("button", "Predict"), result, id=name)


def _field(index: int, name: str, schema: Schema) -> Html:
    """A category suggests its labels, but takes any text, as a request does."""
    kind, examples = schema["x-kind"], list(map(as_yaml, schema.get("examples", [])))
    data = {"data-name": name, "data-kind": kind}
    if kind in ("text", "array"):
        hint = f"numbers in JSON, of shape {schema['x-shape']}" if kind == "array" else kind
        area = tag("textarea", rows=3, **data)
        return tag("label.wide", tag("span", name or "Row", tag("small", hint)), area)
    choices, first = f"choices-{index}", examples[0] if examples else None
    if kind == "category":
        control = _input("text", list=choices, placeholder=first and f"such as {first}", **data)
        control = join(
            control, tag("datalist", [tag("option", value=v) for v in examples], id=choices)
        )
    else:
        control = _input("text", value=first, placeholder=HINTS.get(kind), **data)
    return _label(join(name, tag("small", kind)), control)


def _label(text: str, control: Html) -> Html:
    return tag("label", tag("span", text), control)


def _input(kind: str, **attributes: object) -> Html:
    return Html(tag("input", type=kind, **attributes).removesuffix("</input>"))
