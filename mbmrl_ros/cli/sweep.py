"""`mbmrl sweep`: evaluates each combination of joint, fault, scenario, adapter and k."""

import json
import sys
from argparse import Namespace

from mbmrl_ros.api.sweep import run_sweep


def run_command(args: Namespace) -> None:
    """Runs the sweep, and prints its results."""
    overrides = ({} if args.fault is None else {"fault": args.fault}) | args.overrides
    log_stream = sys.stderr if args.json else sys.stdout
    output = run_sweep(overrides, args.out, args.workers, args.ray, log_stream)
    *other_names, last_name = output.file_names
    message = f"{', '.join(other_names)} and {last_name} are in {args.out}"
    print(json.dumps(output.results) if args.json else f"{output.table}\n\n{message}")
