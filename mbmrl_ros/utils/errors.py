"""The errors that a user can cause. Commands and nodes print them as one line."""

import difflib
from collections.abc import Iterable
from importlib.util import find_spec


class MbmrlError(Exception):
    """Base class. The message names the cause and, where there are any, the valid choices."""


class SettingError(MbmrlError):
    """A setting, settings file, robot description or fault is invalid."""


class CheckpointError(MbmrlError):
    """A checkpoint is missing, damaged, or incompatible with the robot, task or settings."""


class StateError(MbmrlError):
    """The robot's states cannot be used."""


class ActionError(MbmrlError):
    """The controller cannot compute a finite action."""


class SimulationError(MbmrlError):
    """The physics simulation is numerically unstable."""


class TracingError(MbmrlError):
    """A task's arithmetic uses an operation that the JIT tracer does not support."""


class BagError(MbmrlError):
    """A bag cannot be read or written."""


def make_unknown_name_error(kind: str, name: object, valid_names: Iterable[str]) -> SettingError:
    """Creates the error for an unknown name, which suggests the most similar valid name.

    Args:
        kind: What the name identifies, such as `setting` or `joint`.
        name: The unknown name.
        valid_names: At least one valid name. They are listed if there are at most 16.
    """
    choices = list(valid_names)
    choices_by_lowercase = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(str(name).lower(), choices_by_lowercase, n=1, cutoff=0)
    nearest = choices_by_lowercase[matches[0]]
    choices_text = f" (choices: {', '.join(choices)})" if len(choices) <= 16 else ""
    return SettingError(f"unknown {kind} {name!r}; the nearest is {nearest!r}{choices_text}")


def require_train_extra(feature: str, module: str = "torch") -> None:
    """Raises an error that names the `train` extra if `feature` lacks its `module`."""
    if not find_spec(module):
        raise MbmrlError(
            f"{feature} needs {module}: install this package's `train` extra, as in "
            "pip install '.[train]'"
        )
