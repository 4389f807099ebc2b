"""The base class of all settings: immutable, validated on construction, with one-line errors."""

import difflib
from collections.abc import Collection, Iterable, Mapping
from typing import Any, TypeVar

from pydantic import BaseModel, ConfigDict, ValidationError, model_validator

from odonet_ros.errors import InputError

SettingsType = TypeVar("SettingsType", bound="Settings")


def suggest_name(name: str, known_names: Iterable[str]) -> str | None:
    """Return "did you mean ...?" with the most similar known name, or None if none is similar."""
    matches = difflib.get_close_matches(name.lower().replace("-", "_"), list(known_names), n=1)
    return f"did you mean '{matches[0]}'?" if matches else None


def reject_unknown_names(names: Iterable[object], known_names: Collection[str]) -> None:
    """Raise `InputError` for the first of `names` that is not in `known_names`."""
    for name in names:
        if name not in known_names:
            hint = suggest_name(str(name), known_names) or "see docs/reference.md"
            raise InputError(f"unknown setting '{name}'; {hint}")


class Settings(BaseModel):
    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    @classmethod
    def from_values(cls: type[SettingsType], values: Mapping[str, Any]) -> SettingsType:
        """Validate user input. Raise `InputError` for the first invalid value."""
        try:
            return cls.model_validate(values)
        except ValidationError as error:
            details = error.errors()[0]
            name = ".".join(map(str, details["loc"]))
            reason = details["msg"].removeprefix("Value error, ")
            if details["type"] != "value_error" and isinstance(details["input"], str | int | float):
                reason += f"; got {details['input']!r}"
            raise InputError(f"{name}: {reason}" if name else reason) from None

    @model_validator(mode="before")
    @classmethod
    def _reject_unknown_fields(cls, values: Any) -> Any:
        if isinstance(values, Mapping):
            reject_unknown_names(values, cls.model_fields)
        return values
