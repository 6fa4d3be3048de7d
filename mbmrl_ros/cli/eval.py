"""`mbmrl eval`: runs the evaluation protocol in one process."""

import json
import sys
from argparse import Namespace

from tqdm import tqdm

from mbmrl_ros.analysis.statistics import format_summary, summarise_episodes
from mbmrl_ros.config import load_settings
from mbmrl_ros.control.startup_log import format_startup_log
from mbmrl_ros.evaluation.protocol import evaluate_episodes


def run_command(args: Namespace) -> None:
    """Runs the evaluation episodes, and prints their summary."""
    settings = load_settings(args.overrides)
    print(format_startup_log(settings), file=sys.stderr if args.json else sys.stdout, flush=True)
    episodes = evaluate_episodes(settings)
    progress = tqdm(episodes, total=settings.episodes, unit="episode", disable=None, leave=False)
    summary = summarise_episodes(list(progress))
    print(json.dumps(summary) if args.json else format_summary(summary))
