"""`mbmrl render`: renders bags, or a simulated episode, as a video."""

from argparse import Namespace

from mbmrl_ros.analysis.comparison import format_label
from mbmrl_ros.analysis.loading import read_runs
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.config import load_settings
from mbmrl_ros.config.declaration import Spec
from mbmrl_ros.config.groups import Common
from mbmrl_ros.evaluation.simulated_clip import simulate_clip
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import check_suffix
from mbmrl_ros.visualization.clip import Clip
from mbmrl_ros.visualization.video import ENCODINGS, write_video

OPTION_SPECS = {
    "start": Spec(float, 0, "", (0, 1e7), "s"),
    "duration": Spec(float, 0, "", (0.04, 86_400), "s"),
    "height": Spec(int, 0, "", (64, 2160), "pixels"),
}


def run_command(args: Namespace) -> None:
    """Writes a video of the bags side by side, or else of a simulated episode, to `args.out`."""
    check_suffix(args.out, *ENCODINGS)
    options = {
        name: spec.parse(f"--{name}", getattr(args, name)) for name, spec in OPTION_SPECS.items()
    }
    if args.bags:
        if unused_names := args.overrides.keys() - Common.get_specs():
            raise SettingError(
                f"with bags, render has no use for {', '.join(sorted(unused_names))}"
            )
        analyses = list(map(Analysis, read_runs(args.bags, args.overrides, allow_repeats=True)))
        clips = [Clip.from_analysis(item, format_label(item, analyses)) for item in analyses]
    elif args.overrides.keys() & {"checkpoint", "config"}:
        clips = [simulate_clip(load_settings(args.overrides), args.start + args.duration)]
    else:
        raise SettingError("render needs a bag, or a `checkpoint` or `config` to simulate")
    video_duration = write_video(clips, args.out, **options)
    run_duration = max(clip.times[-1] for clip in clips)
    source = "recorded" if args.bags else "simulated"
    print(f"wrote {args.out}: {video_duration:.1f} s of the {run_duration:.1f} s {source}")
