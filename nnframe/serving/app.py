"""The routes, and what belongs to HTTP: the key, the query, the body and the statuses."""

import asyncio
import hmac
import json
import logging
import traceback
from collections.abc import AsyncGenerator, Awaitable, Callable
from functools import lru_cache
from urllib.parse import parse_qsl

from starlette.datastructures import UploadFile
from starlette.exceptions import HTTPException
from starlette.formparsers import MultiPartException, MultiPartParser
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, JSONResponse, Response
from starlette.routing import Route, Router

from nnframe.errors import NNFrameError, brief, suggest
from nnframe.predictor import Predictor
from nnframe.serving import limits
from nnframe.serving.page import serving_page
from nnframe.serving.reading import Body, Upload
from nnframe.serving.schema import Description
from nnframe.serving.service import Question, Service
from nnframe.text import shortened

log = logging.getLogger("nnframe")

YES_OR_NO = {"": True, "true": True, "1": True, "false": False, "0": False}
MAX_HEADER = 3000  # Proxies refuse an answer whose headers are much longer.


def make_app(predictor: Predictor, title: str, key: str | None = None) -> Router:
    """A `Starlette` would only add its handlers of errors, and their time."""
    service, description = Service(predictor), Description(predictor, title, keyed=bool(key))
    page, schema = serving_page(description), description.openapi()

    @lru_cache(64)
    def question(query: bytes) -> Question:
        return Question(predictor, *_options(query.decode("latin-1")))

    async def predict(request: Request) -> Response:
        try:
            headers = dict(request.scope["headers"])
            if key:
                _check_key(headers.get(b"authorization", b""), key)
            asked = question(request.scope["query_string"])
            as_csv = headers.get(b"accept", b"").startswith(b"text/csv")
            body = await _body(request, headers)
            reply = await service.answer(body, asked, as_csv, request.is_disconnected)
        except Exception as error:
            return _failure(error)
        if not as_csv:
            return Response(reply.text, media_type="application/json")
        return Response(reply.text, headers=_warning_header(reply.warnings), media_type="text/csv")

    routes = [
        Route("/predict", predict, methods=["POST"]),
        Route("/", _fixed(HTMLResponse(page))),
        Route("/health", _fixed(JSONResponse({"status": "ok"}))),
        Route("/openapi.json", _fixed(JSONResponse(schema))),
    ]
    return Router(routes)


def _fixed(response: Response) -> Callable[[Request], Awaitable[Response]]:
    async def endpoint(request: Request) -> Response:
        return response

    return endpoint


def _check_key(authorization: bytes, key: str) -> None:
    scheme, _, token = authorization.partition(b" ")
    if not (hmac.compare_digest(token.strip(), key.encode()) and scheme.lower() == b"bearer"):
        message = "The API key is missing or wrong. Send it as the header Authorization: Bearer KEY"
        raise HTTPException(401, message, {"WWW-Authenticate": "Bearer"})


def _options(query: str) -> tuple[float | None, bool]:
    """The level of the intervals, and whether to explain."""
    options = dict(parse_qsl(query, keep_blank_values=True))
    level, explain = options.pop("interval", None), options.pop("explain", "false")
    for name in options:
        hint = suggest(name, ["interval", "explain"])
        raise NNFrameError(f"There is no query option {brief(name)}. {hint}")
    if explain.lower() not in YES_OR_NO:
        raise NNFrameError(f"explain must be true or false, got {brief(explain)}.")
    try:
        return None if level is None else float(level), YES_OR_NO[explain.lower()]
    except ValueError:
        raise NNFrameError(f"interval must be a level, such as 0.9, got {brief(level)}.") from None


async def _body(request: Request, headers: dict[bytes, bytes]) -> Body:
    limits.check_limit(int(headers.get(b"content-length", 0)), limits.MAX_BYTES, "bytes")
    content, more = bytearray(), True
    try:
        async with asyncio.timeout(limits.BODY_SECONDS):
            while more:
                if (message := await request.receive())["type"] == "http.disconnect":
                    raise ClientDisconnect
                content += message.get("body", b"")
                limits.check_limit(len(content), limits.MAX_BYTES, "bytes")
                more = message.get("more_body", False)
    except TimeoutError:
        late = f"The body did not arrive within the limit of {limits.BODY_SECONDS} seconds."
        raise HTTPException(408, f"{late} Send it in parts.", {"Connection": "close"}) from None
    kind = headers.get(b"content-type", b"").lower()
    if kind.startswith(b"multipart/form-data"):
        return await _uploads(request, content)
    # curl -d calls everything a form.
    if b"json" in kind or not content or (content[0] in b"[{" and b"csv" not in kind):
        return bytes(content)
    return [Upload("", bytes(content))]


async def _uploads(request: Request, content: bytearray) -> list[Upload]:
    async def pieces() -> AsyncGenerator[bytes, None]:
        for start in range(0, len(content), 2**16):
            yield bytes(content[start : start + 2**16])
            await asyncio.sleep(0)  # The parser runs on the event loop.

    try:
        form = await MultiPartParser(request.headers, pieces(), max_files=limits.MAX_FILES).parse()
    except MultiPartException as error:
        raise NNFrameError(f"The form cannot be read. {error.message}") from None
    try:
        uploads = []
        for name, part in form.multi_items():
            if not isinstance(part, UploadFile):
                raise NNFrameError(f"The form's field {brief(name)} is no file. Send only files.")
            uploads.append(Upload(part.filename or "", await part.read()))
    finally:
        await form.close()
    if not uploads:
        raise NNFrameError("The form holds no file. Add one.")
    return uploads


def _warning_header(warnings: list[str]) -> dict[str, str]:
    """A CSV file has no place for warnings, so they go beside it, as JSON."""
    limit = MAX_HEADER
    while len(text := json.dumps([shortened(each, limit) for each in warnings[:20]])) > MAX_HEADER:
        limit //= 2
    return {"NNFrame-Warnings": text}


def _failure(error: Exception) -> Response:
    status, message, headers = 422, str(error), None
    if isinstance(error, HTTPException):
        status, message, headers = error.status_code, error.detail, error.headers
    elif isinstance(error, limits.TooLarge):
        status = 413
    elif isinstance(error, MemoryError):
        status, message = 413, "The request needs more memory than there is. Send it in parts."
    elif not isinstance(error, NNFrameError | ClientDisconnect):
        status, message = 500, f"The server failed with {type(error).__name__}. See its log."
        # The exception's own message might quote a cell.
        frames = "".join(traceback.format_tb(error.__traceback__))
        log.error(f"A request failed with {type(error).__name__}, at:\n{frames}")
    return Response(json.dumps({"error": message}), status, headers, "application/json")
