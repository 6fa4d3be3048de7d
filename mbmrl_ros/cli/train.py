"""`mbmrl train`: trains or fine-tunes a checkpoint."""

import json
from argparse import Namespace

from mbmrl_ros.api.training import get_default_output_path, get_plot_path, train


def run_command(args: Namespace) -> None:
    """Trains a checkpoint, and prints the output paths, or the learning curve as JSON."""
    path = args.out or get_default_output_path(**args.overrides)
    curve = train(path, args.bags or (), **args.overrides)
    result = {"checkpoint": str(path), "curve": curve}
    print(json.dumps(result) if args.json else f"wrote {path} and {get_plot_path(path)}")
