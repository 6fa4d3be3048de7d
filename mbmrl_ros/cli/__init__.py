"""The `mbmrl` command. Each subcommand is a module here, imported only when it is called."""

import importlib
import signal
import sys
from collections.abc import Sequence

from mbmrl_ros.cli.parser import parse_arguments
from mbmrl_ros.utils.errors import MbmrlError
from mbmrl_ros.utils.log import log_warnings_to_stderr
from mbmrl_ros.utils.process import use_one_thread
from mbmrl_ros.utils.text import escape_control_characters


@log_warnings_to_stderr()
def main(argv: Sequence[str] | None = None) -> int:
    """Runs the subcommand in `argv`, by default `sys.argv[1:]`, and returns the exit code."""
    use_one_thread()
    signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        args = parse_arguments(sys.argv[1:] if argv is None else argv)
        importlib.import_module(f"{__name__}.{args.command}").run_command(args)
    except (MbmrlError, OSError) as error:
        print(escape_control_characters(f"mbmrl: error: {error}"), file=sys.stderr)
        return 1
    except KeyboardInterrupt:
        print("mbmrl: interrupted", file=sys.stderr)
        return 128 + signal.SIGINT
    return 0
