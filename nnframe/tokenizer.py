"""Turns text into token ids and back. A model file carries its tokenizer."""

import functools
import json
import math
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any, cast

import numpy as np

from nnframe.component import Component, Natural
from nnframe.errors import NNFrameError, examples, require
from nnframe.hub import Repository

# As in transformers, these options of tokenizer_config.json win over those in tokenizer.json.
OVERRIDES = {
    "do_lower_case": ("normalizer", "lowercase"),
    "strip_accents": ("normalizer", "strip_accents"),
    "tokenize_chinese_chars": ("normalizer", "handle_chinese_chars"),
    "add_prefix_space": ("pre_tokenizer", "add_prefix_space"),
}


class Tokenizer(Component, abstract=True):
    end_ids = cast(Sequence[int], ())  # Each of these ends a text.

    def size(self) -> int:
        """The number of ids."""
        raise NotImplementedError

    def encode(self, text: str, special: bool = False) -> np.ndarray:
        """The ids. With `special`, they include those that the model expects around a text."""
        raise NotImplementedError

    def decode(self, ids: Sequence[int]) -> str:
        raise NotImplementedError

    def start_ids(self) -> list[int]:
        """What stands for an empty prompt. It may be nothing."""
        raise NotImplementedError


@dataclass
class Characters(Tokenizer, builtin=True):
    """A character's id is its place in `characters`, which are sorted."""

    characters: str

    def size(self) -> int:
        return len(self.characters)

    def encode(self, text: str, special: bool = False) -> np.ndarray:
        if unknown := sorted(set(text) - set(self.characters)):
            raise NNFrameError(
                f"The model has no id for {examples(unknown)}: it knows only the characters of the "
                "text that it was first trained on. Leave them out."
            )
        return np.searchsorted(_code_points(self.characters), _code_points(text))

    def decode(self, ids: Sequence[int]) -> str:
        return "".join(self.characters[i] for i in ids)

    def start_ids(self) -> list[int]:
        return [self.characters.index("\n")] if "\n" in self.characters else []


def _code_points(text: str) -> np.ndarray:
    return np.frombuffer(text.encode("utf-32-le"), "<u4")


@dataclass
class Subwords(Tokenizer, builtin=True):
    """A tokenizer of the `tokenizers` library, whose tokenizer.json is `definition`."""

    definition: str = field(repr=False)
    padding_id: Natural | None = None
    start_id: Natural | None = None
    end_ids: list[Natural] = field(default_factory=list)

    @classmethod
    def read(cls, repository: Repository) -> "Subwords | None":
        """It is None if the model has no tokenizer.json."""
        if not (content := repository.read("tokenizer.json")):
            return None
        padding = content.get("padding")
        # How long a text may be is the model's matter, and `Pretrained.tokenize` pads.
        content |= {"padding": None, "truncation": None}
        config = repository.read("tokenizer_config.json", minor=True)
        for option, (part, key) in OVERRIDES.items():
            if isinstance(config.get(option), bool) and key in (content.get(part) or ()):
                content[part][key] = config[option]
        definition = json.dumps(content, ensure_ascii=False, separators=(",", ":"))
        names = repository.read("special_tokens_map.json", minor=True)
        names |= {role: token for role, token in config.items() if token}

        def special(role: str, default: str | None = None) -> int | None:
            token = names.get(f"{role}_token", default)
            token = token.get("content") if isinstance(token, dict) else token
            return _parsed(definition).token_to_id(token) if isinstance(token, str) else None

        # GPT-2's own files leave its one special token unnamed.
        start, end = special("bos", "<|endoftext|>"), special("eos", "<|endoftext|>")
        filler = special("pad", padding.get("pad_token") if isinstance(padding, dict) else None)
        generation = repository.read("generation_config.json", minor=True)
        ends = (generation or repository.read("config.json", minor=True)).get("eos_token_id")
        ends = [end, *(ends if isinstance(ends, list) else [ends])]
        return cls(definition, filler, start, sorted({i for i in ends if type(i) is int}))

    def size(self) -> int:
        return _parsed(self.definition).get_vocab_size()

    def encode(self, text: str, special: bool = False) -> np.ndarray:
        return np.array(self._encodings([text], special)[0].ids, np.int64)

    def encode_rows(self, texts: list[str], limit: int | None) -> tuple[list[list[int]], int]:
        """Each text's ids with the special ones, in at most `limit` steps; and how many are cut."""
        parsed, encodings = _parsed(self.definition), self._encodings(texts, special=False)
        room = (limit or math.inf) - parsed.num_special_tokens_to_add(False)
        if room < 1:
            raise NNFrameError(f"{limit} steps leave no room beside the special tokens. Use more.")
        long = [encoding for encoding in encodings if len(encoding) > room]
        for encoding in long:
            encoding.truncate(room)
        return [parsed.post_process(encoding).ids for encoding in encodings], len(long)

    def _encodings(self, texts: list[str], special: bool) -> list[Any]:
        try:
            "".join(texts).encode()
        except UnicodeEncodeError as error:
            raise NNFrameError(f"A text is not valid Unicode ({error.reason}). Mend it.") from error
        return _parsed(self.definition).encode_batch_fast(texts, add_special_tokens=special)

    def decode(self, ids: Sequence[int]) -> str:
        return _parsed(self.definition).decode(list(ids), skip_special_tokens=False)

    def start_ids(self) -> list[int]:
        return [] if self.start_id is None else [self.start_id]


@functools.lru_cache(maxsize=4)
def _parsed(definition: str) -> Any:
    tokenizers = require("tokenizers", "tokenizers", "A pretrained tokenizer")
    if not tokenizers.__version__.startswith("0."):
        problem = f"tokenizers {tokenizers.__version__} is not supported."
        raise NNFrameError(f"{problem} Run: pip install 'tokenizers<1'")
    try:
        return tokenizers.Tokenizer.from_str(definition)
    except Exception as error:  # The library raises nothing more specific.
        raise NNFrameError(
            f"The model's tokenizer.json cannot be read ({error}). Fetch it again, or install "
            "the latest tokenizers below 1.0."
        ) from error
