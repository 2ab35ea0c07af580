"""What a model takes and gives, as its page and its OpenAPI schema tell it."""

from contextlib import suppress
from typing import Any

import numpy as np

from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.features import Category, Feature, Number
from nnframe.errors import NNFrameError
from nnframe.intervals import check_level
from nnframe.predictor import Predictor
from nnframe.serving.limits import MAX_ROWS
from nnframe.storage.predictions import prediction_columns
from nnframe.version import __version__

Schema = dict[str, Any]

MAX_LISTED = 200  # A schema lists this many labels of a category, and columns of an answer.
JSON_TYPES = {str: "string", bool: "boolean", int: "integer", float: ["number", "null"]}
FILE = {"type": "string", "contentMediaType": "application/octet-stream"}
FAILURES = {
    "401": "The API key is missing or wrong",
    "408": "The body took too long to arrive",
    "413": "The request is past a limit",
    "422": "A bad row, file or option",
}


class Description:
    """Anyone may read it, so a server that is `keyed` leaves out the values of the training rows.

    Attributes:
        inputs: The schema of each column, or of each array. A lone array has an empty name.
        options: The schemas of the query options that this model has.
    """

    def __init__(self, predictor: Predictor, title: str, keyed: bool) -> None:
        self.predictor, self.title, self.keyed = predictor, title, keyed
        encoder, shape = predictor.encoder, predictor.models[0].input_shape
        self.takes_photos = isinstance(encoder, ImageEncoder)
        self.inputs: dict[str, Schema] = {}
        if isinstance(encoder, TableEncoder):
            self.inputs = self._columns(encoder)
        elif not self.takes_photos:
            shapes = shape if isinstance(shape, dict) else {"": shape}
            self.inputs = {name: _array(own) for name, own in shapes.items()}
        self.options: dict[str, Schema] = {}
        with suppress(NNFrameError):
            check_level(predictor.intervals, predictor.target, 0.5)
            self.options["interval"] = {"type": "number", "exclusiveMinimum": 0, "maximum": 1}
        with suppress(NNFrameError):
            predictor.explainer()
            self.options["explain"] = {"type": "boolean"}

    def openapi(self) -> Schema:
        def answer(what: str, **properties: Schema) -> Schema:
            schema = {"type": "object", "properties": properties, "required": list(properties)}
            return {"description": what, "content": {"application/json": {"schema": schema}}}

        text = {"type": "string"}
        done = answer(
            "A prediction for each row", predictions=self._answers(), warnings=_list(text)
        )
        done["content"]["text/csv"] = {"schema": text}
        predict = {
            "operationId": "predict",
            "parameters": [
                {"name": n, "in": "query", "schema": s} for n, s in self.options.items()
            ],
            "requestBody": {"required": True, "content": self._bodies()},
            "responses": {"200": done} | {n: answer(f, error=text) for n, f in FAILURES.items()},
            "security": [{"key": []}] if self.keyed else [],
        }
        health = {"operationId": "health", "responses": {"200": answer("It runs", status=text)}}
        return {
            "openapi": "3.1.0",
            "info": {"title": self.title, "version": __version__},
            "paths": {"/predict": {"post": predict}, "/health": {"get": health}},
            "components": {
                "schemas": {"Row": self._row()} if self.inputs else {},
                "securitySchemes": {"key": {"type": "http", "scheme": "bearer"}},
            },
        }

    def _columns(self, encoder: TableEncoder) -> dict[str, Schema]:
        """Columns that have no names are matched by position, so the ignored ones stay."""
        known = {n: {"type": ["string", "integer"], "x-kind": "id"} for n in encoder.returned}
        known |= {feature.column: self._column(feature) for feature in encoder.features}
        return {
            name: known.get(name, {"x-kind": "ignored"})
            for name in encoder.names
            if name in known or not (encoder.format.header or name in encoder.targets)
        }

    def _column(self, feature: Feature) -> Schema:
        types = ["number", "null"] if feature.kind == "number" else ["string", "null"]
        schema: Schema = {"type": types, "x-kind": feature.kind}
        if isinstance(feature, Category) and not self.keyed:
            schema["examples"] = list(filter(None, feature.labels[:MAX_LISTED]))
        elif type(feature) is Number and not self.keyed:
            schema["examples"] = [feature.median]
        return schema

    def _row(self) -> Schema:
        if "" in self.inputs:
            return self.inputs[""]
        optional = "id", "text", "ignored"
        required = [name for name, own in self.inputs.items() if own["x-kind"] not in optional]
        return {"type": "object", "properties": self.inputs, "required": required}

    def _bodies(self) -> Schema:
        files = _list(FILE) if self.takes_photos else FILE
        bodies: Schema = {"multipart/form-data": {"type": "object", "properties": {"file": files}}}
        if self.inputs:
            row = {"$ref": "#/components/schemas/Row"}
            rows = _list(row) | {"minItems": 1, "maxItems": MAX_ROWS}
            bodies = {"application/json": {"anyOf": [rows, row]}} | bodies
        if isinstance(self.predictor.encoder, TableEncoder):
            bodies["text/csv"] = {"type": "string"}
        return {kind: {"schema": schema} for kind, schema in bodies.items()}

    def _answers(self) -> Schema:
        outputs = np.zeros((1, *self.predictor.models[0].root.output_shape))
        columns = prediction_columns(self.predictor.target, outputs)[:MAX_LISTED]
        properties = {name: {"type": JSON_TYPES[type(cell)]} for name, (cell,) in columns}
        return _list({"type": "object", "properties": properties})


def _list(items: Schema) -> Schema:
    return {"type": "array", "items": items}


def _array(shape: tuple[int, ...]) -> Schema:
    """The lengths are only told, since a model of sequences may take others."""
    schema: Schema = {"type": "number"}
    for _ in shape:
        schema = _list(schema)
    return schema | {"x-kind": "array", "x-shape": list(shape)}
