"""What all settings files have in common: strict keys, and every fault named at once."""

from collections.abc import Iterator
from difflib import SequenceMatcher
from typing import Annotated, Any, Literal, get_origin

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    ValidationError,
    ValidationInfo,
    field_validator,
    model_validator,
)

from ..errors import NeurofedError, listing

Key = tuple[str, ...]
Fraction = Annotated[float, Field(ge=0, lt=1)]
Delta = Annotated[float, Field(ge=1e-12, le=0.1)]


class Section(BaseModel):
    """A group of settings that refuses unknown keys."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        str_strip_whitespace=True,
    )

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, value: Any) -> Any:
        return {} if value is None else value

    @field_validator("*", mode="before")
    @classmethod
    def _as_people_type_it(cls, value: Any, info: ValidationInfo) -> Any:
        kind = cls.model_fields[str(info.field_name)].annotation
        if get_origin(kind) is Literal and isinstance(value, str):
            return value.lower().replace("-", "_")
        values = value if isinstance(value, list) else [value]
        if kind is not bool and any(isinstance(each, bool) for each in values):
            raise ValueError(
                "cannot be true or false, which is also how YAML reads yes, no, on and off; "
                "put such a name in quotes"
            )
        return value


def keys(schema: type[Section]) -> Iterator[Key]:
    """Every key of a schema, at any depth."""
    for name, field in schema.model_fields.items():
        yield (name,)
        if isinstance(field.annotation, type) and issubclass(field.annotation, Section):
            yield from ((name, *key) for key in keys(field.annotation))


def nearest_key(schema: type[Section], wrong: Key) -> str:
    """The valid key most like `wrong`, favouring those in the same section."""

    def likeness(key: Key) -> float:
        typed = wrong[-1].lower()
        part_of_it = typed in key[-1] or key[-1] in typed
        same_section = key[:-1] == wrong[:-1]
        return SequenceMatcher(None, typed, key[-1]).ratio() + 0.2 * (part_of_it + same_section)

    return ".".join(max(keys(schema), key=likeness))


def validate[S: Section](schema: type[S], content: Any, source: object) -> S:
    try:
        return schema.model_validate(content)
    except ValidationError as invalid:
        faults = []
        for error in invalid.errors():
            key = tuple(map(str, error["loc"]))
            if error["type"] == "extra_forbidden":
                fault = f"unknown key; the nearest valid one is {nearest_key(schema, key)}"
            elif error["type"] == "value_error":
                fault = str(error["ctx"]["error"])
            elif error["type"] == "missing":
                fault = "is missing"
            elif error["type"] == "model_type":
                fault = "should hold `key: value` lines"
            else:
                fault = f"{error['msg']}, not {error['input']!r}"
            faults.append(f"{'.'.join(key)}: {fault}" if key else fault)
        raise NeurofedError(listing(f"{source} is not valid:", faults)) from None
