"""Declaration, parsing and help text of a setting."""

import dataclasses
import math
import re
from dataclasses import dataclass
from typing import Any

from mbmrl_ros.utils.errors import SettingError, make_unknown_name_error

BOOLEANS = {"true": True, "yes": True, "on": True, "1": True}
BOOLEANS |= {"false": False, "no": False, "off": False, "0": False}
CLASS_PLACEHOLDER = "module:Class"
"""An entry of a setting's `choices` that accepts any qualified class name."""
CLASS_NAME_PATTERN = re.compile(r"(\w+\.)*\w+:(\w+\.)*\w+")


@dataclass(frozen=True)
class Spec:
    """The specification of one setting.

    Attributes:
        value_type: `bool`, `int`, `float` or `str`.
        default: The default value.
        description: The text for `--help`, ROS parameter descriptors and the manual.
        bounds: Inclusive minimum and maximum of a numeric value, in `unit`.
        unit: The unit of a numeric value.
        choices: The valid strings. A numeric or boolean setting accepts them in addition.
    """

    value_type: type
    default: Any
    description: str
    bounds: tuple[float, float] = (-math.inf, math.inf)
    unit: str = ""
    choices: tuple[str, ...] = ()

    @property
    def allowed_values_text(self) -> str:
        """A description of the valid values, such as `a number from 0 to 1 or auto`."""
        if self.value_type is bool:
            return " or ".join(["true", "false", *self.choices])
        if self.value_type is str:
            return ", ".join(self.choices) or "text"
        low, high = (f"{bound:.10g}" for bound in self.bounds)
        range_text = (
            f"{'an integer' if self.value_type is int else 'a number'} from {low} to {high}"
        )
        return " or ".join([f"{range_text} {self.unit}".strip(), *self.choices])

    @property
    def help_text(self) -> str:
        """The help text: description, valid values and default."""
        default_text = self.default_text or "empty"
        return f"{self.description} ({self.allowed_values_text}; default: {default_text})"

    @property
    def default_text(self) -> str:
        """The default value in command-line syntax."""
        return str(self.default).lower() if self.value_type is bool else str(self.default)

    def with_default(self, default: Any) -> "Spec":
        """Returns a copy with another default value."""
        return dataclasses.replace(self, default=default)

    def parse(self, name: str, value: object) -> Any:
        """Validates a typed value or its text, and converts it to `value_type`.

        Args:
            name: The setting's name, for error messages.
            value: The value to parse.

        Raises:
            SettingError: If `value` has the wrong type, or is outside `bounds` and `choices`.
        """
        text = str(value).strip()
        if isinstance(value, list | dict):
            raise SettingError(f"{name} takes one value, not {text}")
        if CLASS_PLACEHOLDER in self.choices and ":" in text:
            if not CLASS_NAME_PATTERN.fullmatch(text):
                raise SettingError(
                    f"{name} must name a class at the top of a module, as in "
                    f"my_package.my_module:MyClass, not {text!r}"
                )
            return text
        if text in self.choices or (self.value_type is str and not self.choices):
            return text
        if self.value_type is str:
            raise make_unknown_name_error(name, text, self.choices)
        if "off" in self.choices and text.lower() in ("off", "false"):
            return "off"  # ROS parses `off` as the boolean false.
        if self.value_type is bool and text.lower() in BOOLEANS:
            return BOOLEANS[text.lower()]
        try:
            number = float(text)
        except ValueError:
            number = math.nan
        has_valid_type = self.value_type is float or (
            self.value_type is int and number.is_integer()
        )
        is_in_range = math.isfinite(number) and self.bounds[0] <= number <= self.bounds[1]
        if not (has_valid_type and is_in_range):
            raise SettingError(f"{name} must be {self.allowed_values_text}, not {text!r}")
        return self.value_type(number)


def declare_setting(
    default: Any,
    description: str,
    bounds: tuple[float, float] = (-math.inf, math.inf),
    unit: str = "",
    choices: tuple[str, ...] = (),
    value_type: type | None = None,
) -> Any:
    """Declares a field of a `Group`. See `Spec`; `value_type` defaults to the type of `default`."""
    spec = Spec(value_type or type(default), default, description, bounds, unit, choices)
    return dataclasses.field(default=default, metadata={"spec": spec})


@dataclass(frozen=True)
class Group:
    """Base class for a group of related settings, which are parsed and validated on creation."""

    def __post_init__(self) -> None:
        for name, spec in self.get_specs().items():
            object.__setattr__(self, name, spec.parse(name, getattr(self, name)))

    @classmethod
    def get_specs(cls) -> dict[str, Spec]:
        """Returns the specifications of all settings by name, including inherited ones."""
        return {field.name: field.metadata["spec"] for field in dataclasses.fields(cls)}

    @classmethod
    def get_own_specs(cls) -> dict[str, Spec]:
        """Returns the specifications that this class declares by name, excluding inherited ones."""
        return {name: spec for name, spec in cls.get_specs().items() if name in vars(cls)}

    @classmethod
    def extract_values(cls, settings: "Group") -> dict[str, Any]:
        """Returns the values of this group's settings in `settings`, by name."""
        return {name: getattr(settings, name) for name in cls.get_specs()}
