"""Answers the body of a request, by the quickest way that keeps other requests from waiting."""

import asyncio
import io
import json
from collections.abc import Awaitable, Callable, Iterator
from typing import Any, NamedTuple

from nnframe.datasets.encoders import Chunk
from nnframe.datasets.images.encoder import ImageEncoder
from nnframe.datasets.table.encoder import TableEncoder
from nnframe.datasets.table.plain_rows import PlainRows
from nnframe.errors import collected_warnings
from nnframe.predictor import Predictor
from nnframe.serving import reading
from nnframe.serving.batching import Batches, joined
from nnframe.serving.limits import MAX_CELLS, MAX_EXPLAINED_ROWS, MAX_ROWS, check_limit
from nnframe.storage.table_writers import Columns, rows_of, write_csv

SMALL_BYTES, SMALL_ROWS = 2**15, 64  # A larger request fills batches by itself.
LARGE_AT_ONCE = 2  # So they leave threads for the small ones, and their memory is bounded.

_strict_json = json.JSONEncoder(allow_nan=False, separators=(",", ":")).encode


class Reply(NamedTuple):
    text: str
    warnings: list[str]


class Question:
    """What a query asks of each row. Requests share a batch only if they share this object."""

    def __init__(self, predictor: Predictor, level: float | None, explain: bool) -> None:
        self.predictor, self.explain = predictor, explain
        self.columns_of = predictor.column_maker(level, explain)

    def columns(self, chunk: Chunk) -> Columns:
        return self.columns_of(chunk, self.predictor.raw_outputs(chunk.x))

    def __call__(self, chunk: Chunk) -> list[dict[str, Any]]:
        return _records(self.columns(chunk))


class Service:
    def __init__(self, predictor: Predictor) -> None:
        self.predictor, encoder, model = predictor, predictor.encoder, predictor.models[0]
        self.plain = PlainRows(encoder) if isinstance(encoder, TableEncoder) else None
        self.rows_at_once = model.predict_rows
        # A user's layer might let one row of a batch change another.
        handwritten = any(built.handwritten for built in model.root.walk())
        self.batches = Batches(1 if handwritten else self.rows_at_once)
        self.large_turns = asyncio.Semaphore(LARGE_AT_ONCE)

    async def answer(
        self, body: reading.Body, asked: Question, as_csv: bool, gone: Callable[[], Awaitable[bool]]
    ) -> Reply:
        """`gone` tells whether the client has left."""
        if self._may_be_small(body) and not (as_csv or asked.explain):
            chunk, warnings = self._plain_chunk(body), list[str]()
            if chunk is None:
                chunk, warnings = await asyncio.to_thread(self._small_chunk, body)
            if chunk is not None:
                rows, more = await self.batches.run(asked, chunk)
                warnings = _distinct(warnings + more)
                return Reply(_as_json({"predictions": rows, "warnings": warnings}), warnings)
        async with self.large_turns:
            if await gone():
                return Reply("", [])
            return await asyncio.to_thread(self._alone, body, asked, as_csv)

    def _may_be_small(self, body: reading.Body) -> bool:
        if isinstance(body, bytes):
            return len(body) <= SMALL_BYTES
        one_photo = len(body) == 1 and isinstance(self.predictor.encoder, ImageEncoder)
        return one_photo or sum(len(upload.content) for upload in body) <= SMALL_BYTES

    def _plain_chunk(self, body: reading.Body) -> Chunk | None:
        if not (self.plain and isinstance(body, bytes)):
            return None
        rows = reading.json_rows(reading.json_values(body))
        return self.plain.chunk(rows) if len(rows) <= SMALL_ROWS else None

    def _small_chunk(self, body: reading.Body) -> tuple[Chunk | None, list[str]]:
        with collected_warnings() as warnings, reading.read(self.predictor, body) as rows:
            few = rows.size <= min(SMALL_ROWS, self.rows_at_once)
            return joined(list(rows.chunks)) if few else None, warnings

    def _alone(self, body: reading.Body, asked: Question, as_csv: bool) -> Reply:
        with collected_warnings() as warnings, reading.read(self.predictor, body) as rows:
            check_limit(rows.size, MAX_ROWS, "rows")
            if asked.explain:
                check_limit(rows.size, MAX_EXPLAINED_ROWS, "rows to explain")
            blocks = self._blocks(rows, asked)
            if as_csv:
                write_csv(file := io.StringIO(), blocks)
            else:
                texts = ",".join(filter(None, (_as_json(_records(each))[1:-1] for each in blocks)))
        warnings = _distinct(warnings)
        if as_csv:
            return Reply(file.getvalue(), warnings)
        return Reply(f'{{"predictions":[{texts}],"warnings":{_as_json(warnings)}}}', warnings)

    def _blocks(self, rows: reading.Rows, asked: Question) -> Iterator[Columns]:
        """A few rows at a time, since a language model's outputs for all would fill memory."""
        for x, ids, *_ in rows.chunks:
            for start in range(0, len(x) or 1, self.rows_at_once):
                part = slice(start, start + self.rows_at_once)
                columns = asked.columns(Chunk(x[part], {n: ids[n][part] for n in ids}, None))
                check_limit(rows.size * len(columns), MAX_CELLS, "cells in its answer")
                yield columns


def _distinct(warnings: list[str]) -> list[str]:
    """A layer warns anew for each block of rows, and in each member of an ensemble."""
    return list(dict.fromkeys(warnings))


def _records(columns: Columns) -> list[dict[str, Any]]:
    names = [name for name, _ in columns]
    return [dict(zip(names, row, strict=True)) for row in rows_of(columns)]


def _as_json(value: Any) -> str:
    try:
        return _strict_json(value)
    except ValueError:  # JSON has neither NaN nor infinity.
        return _strict_json(json.loads(json.dumps(value), parse_constant=lambda word: None))
