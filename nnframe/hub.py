"""Finds a pretrained model's files: in a folder, in the Hugging Face cache, or on the hub."""

import json
import logging
import os
import re
from collections.abc import Iterator
from contextlib import contextmanager
from http import HTTPStatus
from pathlib import Path
from typing import Any

from nnframe.errors import NNFrameError, require

COMMIT = re.compile("[0-9a-f]{40}")
MAX_TEXT_BYTES = 50_000_000  # A model file's header must hold a tokenizer, and has 100 MB.


class Repository:
    """The files of a model, given a folder or a name on the hub.

    The first file that is looked up settles `revision` to a commit, and all others come from that.
    What the cache knows of a commit is never asked of the hub again.
    """

    def __init__(self, name: str, revision: str | None = None) -> None:
        self.name, self.revision = name, revision
        self.folder = Path(name) if os.path.isdir(name) else None
        self.found = False  # Whether the hub has given a file of this model.
        if self.folder and revision:
            raise NNFrameError(f"{name} is a folder, which has no revision. Leave revision out.")
        if not self.folder and not re.fullmatch(r"\w[\w.-]*(/\w[\w.-]*)?", name):
            raise NNFrameError(
                f"{name!r} is neither a folder nor a name on the Hugging Face hub, such as "
                "distilbert/distilgpt2. Check it."
            )

    def file(self, name: str, minor: bool = False) -> Path | None:
        """The file, which is downloaded if need be. It is None if the model has none.

        Many models lack a `minor` file. So if the hub cannot be asked, the cache has the last word.
        """
        if self.folder:
            return self.folder / name if (self.folder / name).is_file() else None
        hub = self._client()
        if COMMIT.fullmatch(self.revision or "") and (known := self._cached(hub, name)):
            self.found |= isinstance(known, str)
            return Path(known) if isinstance(known, str) else None
        if minor and self._ask(name) is None:  # The client would try again for half a minute.
            return None
        with self._explained(name), _without_retry_notes():
            try:
                path = Path(hub.hf_hub_download(self.name, name, revision=self.revision))
            except hub.errors.RemoteEntryNotFoundError:
                return None
            except hub.errors.LocalEntryNotFoundError as error:
                # A mirror's 404 does not say whether it is the file or the model that is missing.
                missing = self.found and _status(error.__cause__) == 404
                if missing or self._cached(hub, name):
                    return None
                raise
        self.revision, self.found = path.parent.name, True
        return path

    def is_at_hand(self, name: str) -> bool:
        """Whether the file is in the folder or in the cache."""
        if self.folder:
            return self.has(name)
        return isinstance(self._cached(self._client(), name), str)

    def has(self, name: str) -> bool:
        """Whether there is such a file. It downloads nothing."""
        if self.folder:
            return (self.folder / name).is_file()
        return self._ask(name) == HTTPStatus.OK

    def read(self, name: str, minor: bool = False) -> dict[str, Any]:
        """The mapping in a JSON file. It is empty if the model has no such file."""
        if (path := self.file(name, minor)) is None:
            return {}
        if path.stat().st_size > MAX_TEXT_BYTES:
            raise self.damaged(path, f"it has more than {MAX_TEXT_BYTES:,} bytes")
        try:
            content = json.loads(path.read_bytes())
        except (OSError, RecursionError, ValueError) as error:
            raise self.damaged(path, error) from error
        if not isinstance(content, dict):
            raise self.damaged(path, "it holds no mapping")
        return content

    def damaged(self, path: Path, cause: object) -> NNFrameError:
        remedy = "Fetch or save it again."
        if not self.folder:
            remedy = f"Delete {path.resolve()}, and it will be downloaded again."
        return NNFrameError(f"{self.name}: {path.name} is truncated or damaged ({cause}). {remedy}")

    def _ask(self, name: str) -> int | None:
        """The status of one request for the file's metadata, or None if the hub gave no answer."""
        hub = self._client()
        try:
            hub.get_hf_file_metadata(hub.hf_hub_url(self.name, name, revision=self.revision))
        except Exception as error:
            return _status(error)
        return HTTPStatus.OK

    def _client(self) -> Any:
        return require("huggingface_hub", "huggingface_hub", f"Downloading {self.name}")

    def _cached(self, hub: Any, name: str) -> object:
        """A path, None if the cache does not know, or a marker if there is no such file."""
        return hub.try_to_load_from_cache(self.name, name, revision=self.revision)

    @contextmanager
    def _explained(self, file: str) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            raise NNFrameError(f"{self.name}{self._problem(file, error)}") from error

    def _problem(self, file: str, error: BaseException) -> str:
        from huggingface_hub import constants, errors

        if isinstance(error, errors.GatedRepoError):
            return (
                f" is gated. Accept its terms at {constants.ENDPOINT}/{self.name}, and log in "
                "with `hf auth login` or HF_TOKEN."
            )
        if isinstance(error, errors.RevisionNotFoundError):
            return f" has no revision {self.revision!r}. Give a branch, a tag or a commit."
        unreached = isinstance(error, errors.LocalEntryNotFoundError)
        cause = error.__cause__ if unreached and error.__cause__ else error
        if _status(cause) in (401, 403, 404) or isinstance(cause, errors.HFValidationError):
            if self.found:
                return f": the hub refuses {file}. Log in with `hf auth login` or HF_TOKEN."
            revision = f" at revision {self.revision!r}" if self.revision else ""
            return (
                f" is not a folder, and the Hugging Face hub has no model by that name{revision}. "
                "Check the spelling. For a private model, log in with `hf auth login` or HF_TOKEN."
            )
        reason = str(cause).partition("\n")[0].rstrip(".") or type(cause).__name__
        if isinstance(cause, errors.OfflineModeIsEnabled):
            reason = "HF_HUB_OFFLINE is set"
        if unreached:
            return (
                f": {file} is not in the cache, and {constants.ENDPOINT} cannot be reached "
                f"({reason}). Connect to the network, or give a folder that holds the model."
            )
        return f": the download of {file} did not finish ({reason}). Try again."


def _status(error: BaseException | None) -> int | None:
    return getattr(getattr(error, "response", None), "status_code", None)


@contextmanager
def _without_retry_notes() -> Iterator[None]:
    """The client logs each try that fails. If the last one fails too, that gets one message."""
    loggers = [logging.getLogger(f"huggingface_hub.{n}") for n in ("file_download", "utils._http")]

    def is_grave(record: logging.LogRecord) -> bool:
        return record.levelno > logging.WARNING

    for logger in loggers:
        logger.addFilter(is_grave)
    try:
        yield
    finally:
        for logger in loggers:
            logger.removeFilter(is_grave)
