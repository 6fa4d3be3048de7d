"""Loading of adapter and task classes, by a built-in name or as `module:Class`.

Importing a module executes its code. So only names that the user supplied may be loaded, never
names from a checkpoint, a bag or any other stored file.
"""

import importlib
import inspect
import pkgutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from mbmrl_ros.utils.errors import SettingError

ADAPTERS = {
    "none": "mbmrl_ros.adaptation.none:NoAdapter",
    "blend": "mbmrl_ros.adaptation.blend:BlendAdapter",
    "gains": "mbmrl_ros.adaptation.gains:GainAdapter",
    "mole": "mbmrl_ros.adaptation.mole:MoleAdapter",
    "recurrent": "mbmrl_ros.adaptation.recurrent:RecurrentAdapter",
}
TASKS = {
    "run": "mbmrl_ros.tasks.run:RunTask",
    "follow": "mbmrl_ros.tasks.follow:FollowTask",
}


def load_class(name: str, builtin_classes: Mapping[str, str], base_class: type) -> Any:
    """Imports and validates a plugin class.

    Args:
        name: A key of `builtin_classes`, or `module:Class`. The module may be in the working
            directory.
        builtin_classes: `module:Class` by short name.
        base_class: The class that the plugin must extend.

    Raises:
        SettingError: If the import fails, or the result is not a concrete subclass.
    """
    label = f"{base_class.__name__.lower()} {name}"
    if name not in builtin_classes and str(Path.cwd()) not in sys.path:
        # Matches the search order of `python -m`, which starts each node.
        sys.path.insert(0, str(Path.cwd()))
        importlib.invalidate_caches()
    try:
        plugin_class = pkgutil.resolve_name(builtin_classes.get(name, name))
    except Exception as error:  # A user's module may fail in any way.
        raise SettingError(f"cannot load {label}: {type(error).__name__}: {error}") from error
    if not (isinstance(plugin_class, type) and issubclass(plugin_class, base_class)):
        raise SettingError(f"{label} is not a subclass of mbmrl_ros.{base_class.__name__}")
    if inspect.isabstract(plugin_class):
        missing_methods = sorted(vars(plugin_class)["__abstractmethods__"])
        raise SettingError(f"{label} lacks {', '.join(missing_methods)}")
    return plugin_class
