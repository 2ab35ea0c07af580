"""A JSON Schema of what `Document` accepts, made from the components' fields and docstrings."""

import dataclasses
import math
from pathlib import Path
from typing import Annotated, Any, Literal, get_args, get_origin

from nnframe.backends import CPU
from nnframe.component import Component, Range, builtin_types, docstrings, field_types
from nnframe.component.convert import FORMS, implied_types, is_component, options
from nnframe.config.document import TOP_LEVEL_KEYS

Schema = dict[str, Any]

DIALECT = "http://json-schema.org/draft-07/schema#"  # It is the newest that all editors know.
SCALARS = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    Path: "string",
}
OWN_CLASS = {
    "type": "string",
    "pattern": r"^.+:[^:]+$",
    "description": "A class of your own: my_file.py:MyClass, or package.module:MyClass.",
}
NUMBERED: Schema = {"properties": {"layers": {"type": "object"}}, "required": ["layers"]}
MODEL_CHANGES = {
    "type": "object",
    "description": "Changes to the default model. Its layers go by their numbers.",
    "minProperties": 1,
    "properties": {"cost": {}, "costs": {}, "cost_weights": {}, "learning_rule": {}}
    | NUMBERED["properties"]
    | {"nodes": {"type": "object", "additionalProperties": NUMBERED}},
    "additionalProperties": False,
}


def json_schema(family: type[Component], default: type[Component]) -> Schema:
    """The schema of a file that holds one of `family`, which is a `default` if it has no type."""
    definitions = _Definitions()
    root = definitions.choice(family, default)
    return {
        "$schema": DIALECT,
        "title": f"nnframe {family.__name__.lower()}",
        "type": "object",
        "allOf": [root],
        "definitions": dict(sorted(definitions.items())),
    }


class _Definitions(dict[str, Schema]):
    """The schemas that others refer to. A name is entered first, since layers hold layers."""

    def choice(self, family: type[Component], default: Any = None) -> Schema:
        """Any type of the family: its bare name, or a mapping whose `type` decides the fields."""
        types = builtin_types(family)
        default = default or types.get(family.__name__) or types.get(family.default_type or "")
        name = f"Any{family.__name__}" + (f".{default.__name__}" if default else "")
        if name not in self:
            self[name] = {}
            names, cases = {}, []
            for own, cls in types.items():
                names[cls] = {"const": own, "description": docstrings.prose(cls)}
                is_named = {"properties": {"type": {"const": own}}, "required": ["type"]}
                cases.append({"if": is_named, "then": self.fields(cls)})
            untyped: Schema = self.fields(default) if default else {"required": ["type"]}
            for field, own in reversed(implied_types(family).items()):
                has_field = {"required": [field]}
                untyped = {"if": has_field, "then": self.fields(types[own]), "else": untyped}
            mapping = {
                "type": "object",
                "properties": {"type": {"anyOf": [*names.values(), OWN_CLASS]}},
                "allOf": [*cases, {"if": {"not": {"required": ["type"]}}, "then": untyped}],
            }
            bare = [schema for cls, schema in names.items() if not _required(cls)]
            self[name] = {"anyOf": [mapping, *bare, OWN_CLASS]}
        return {"$ref": f"#/definitions/{name}"}

    def fields(self, cls: type[Component]) -> Schema:
        if (name := cls.__name__) not in self:
            self[name] = {}
            notes, declared = docstrings.entries(cls), cls.__dataclass_fields__
            properties = {
                key: self.field(declared[key], kind, notes.get(key))
                for key, kind in field_types(cls).items()
                if not (cls is CPU and key in TOP_LEVEL_KEYS)
            }
            self[name] = {
                "description": docstrings.prose(cls),
                "properties": {"type": {"type": "string"}, **properties},
                "required": _required(cls),
                "additionalProperties": False,
            }
        return {"$ref": f"#/definitions/{name}"}

    def field(self, field: dataclasses.Field, kind: Any, note: str | None) -> Schema:
        default = field.default_factory if is_component(field.default_factory) else None
        schema = self.value(kind, default)
        schema = {"allOf": [schema]} if "$ref" in schema else schema  # $ref hides its siblings.
        if note:
            schema["description"] = note
        is_infinite = field.default in (math.inf, -math.inf)
        if isinstance(field.default, str | int | float) and not is_infinite:
            schema["default"] = field.default
        return schema

    def value(self, kind: Any, default: Any = None) -> Schema:
        """Leaves out the options that only Python can give, such as a function."""
        found = [self.option(option, default) for option in options(kind)]
        schemas = [schema for schema in found if schema is not None]
        return schemas[0] if len(schemas) == 1 else {"anyOf": schemas}

    def option(self, kind: Any, default: Any) -> Schema | None:
        origin, args = get_origin(kind) or kind, get_args(kind)
        if origin is Annotated and callable(args[1]):
            return {"anyOf": [self.value(args[0]), MODEL_CHANGES]}
        if origin is Annotated:
            return self.value(args[0]) | (_bounds(args[1]) if isinstance(args[1], Range) else {})
        if origin is Literal:
            return {"enum": list(args)}
        if is_component(origin):
            return self.choice(origin, default)
        if origin in SCALARS:
            return {"type": SCALARS[origin]}
        if origin is tuple and args and args[-1] is not ...:
            items = [self.value(arg) for arg in args]
            return {"type": "array", "items": items, "minItems": len(args), "maxItems": len(args)}
        if origin in (list, tuple):
            return {"type": "array", "items": self.value(args[0] if args else Any)}
        if origin is dict:
            keys, values = args or (Any, Any)
            names = {"propertyNames": self.value(keys)} if get_origin(keys) is Literal else {}
            return {"type": "object", "additionalProperties": self.value(values), **names}
        return None if origin in FORMS else {}


def _required(cls: type[Component]) -> list[str]:
    fields = [field for field in dataclasses.fields(cls) if field.init]
    return [f.name for f in fields if f.default is f.default_factory is dataclasses.MISSING]


def _bounds(limits: Range) -> Schema:
    bounds = {
        "minimum" if limits.ends[0] == "[" else "exclusiveMinimum": limits.low,
        "maximum" if limits.ends[1] == "]" else "exclusiveMaximum": limits.high,
    }
    return {name: bound for name, bound in bounds.items() if math.isfinite(bound)}
