"""Encodes a side-by-side video of runs."""

from collections.abc import Iterator
from pathlib import Path
from typing import Any

import imageio_ffmpeg
import numpy as np
from PIL import Image, ImageDraw, ImageFont

from mbmrl_ros.analysis.events import parse_faulty_joints
from mbmrl_ros.analysis.series import compute_moving_mean
from mbmrl_ros.analysis.statistics import UNKNOWN, VELOCITY_WINDOW
from mbmrl_ros.utils.errors import SettingError
from mbmrl_ros.utils.files import write_atomically
from mbmrl_ros.visualization.clip import Clip
from mbmrl_ros.visualization.colours import FAULT_COLOUR, SECONDARY_TEXT_COLOUR, TEXT_COLOUR
from mbmrl_ros.visualization.renderer import BACKGROUND_COLOUR, Renderer

FPS = 25
ASPECT_RATIO = 1.5
"""Width divided by height of one run's frame."""
SUPERSAMPLING = 2
"""Factor by which frames are rendered larger and then reduced, for anti-aliasing."""
GIF_PALETTE_FILTER = "split[a][b];[a]palettegen=max_colors=40[p];[b][p]paletteuse=dither=none"
ENCODINGS: dict[str, dict[str, object]] = {
    ".mp4": {"codec": "libx264"},
    ".gif": {
        "codec": "gif",
        "pix_fmt_out": "pal8",
        "quality": None,
        "output_params": ["-vf", GIF_PALETTE_FILTER],
    },
}
"""Arguments of `imageio_ffmpeg.write_frames` by file suffix."""


def write_video(
    clips: list[Clip], output_path: Path, start: float, duration: float, height: int
) -> float:
    """Writes a video of `clips` side by side, and returns its duration in s.

    Args:
        clips: The runs, from left to right.
        output_path: A file with a suffix in `ENCODINGS`.
        start: Time (s) of the first frame, from each run's first state.
        duration: The maximum duration in s.
        height: The frame height in px.
    """
    end = min(start + duration, max(clip.times[-1] for clip in clips))
    if end <= start:
        raise SettingError(f"--start is {start} s, but no run has states after that time")
    times = np.arange(start, end, 1 / FPS)
    size = (2 * round(height * ASPECT_RATIO / 2), 2 * (height // 2))  # H.264 needs even sizes.
    with write_atomically(output_path) as temporary_path:
        writer = imageio_ffmpeg.write_frames(
            str(temporary_path.resolve()),
            (size[0] * len(clips), size[1]),
            fps=FPS,
            macro_block_size=1,
            ffmpeg_log_level="error",
            **ENCODINGS[output_path.suffix.lower()],
        )
        writer.send(None)
        frame_iterators = (render_frames(clip, times, size) for clip in clips)
        for frames in zip(*frame_iterators, strict=True):
            writer.send(np.hstack(frames))
        writer.close()
    return len(times) / FPS


def render_frames(
    clip: Clip, frame_times: np.ndarray, size: tuple[int, int]
) -> Iterator[np.ndarray]:
    """Yields the captioned (height, width, 3) uint8 frames of one run.

    Args:
        clip: The run.
        frame_times: (frames,) seconds since the run's first state.
        size: Width and height in px.
    """
    robot = clip.kinematics.robot
    speeds = compute_moving_mean(clip.speeds, robot.count_steps(VELOCITY_WINDOW))
    width = SUPERSAMPLING * size[0]
    height = SUPERSAMPLING * size[1]
    renderer = Renderer(clip.kinematics, width, height, 1 / FPS)
    fonts = [ImageFont.load_default(height / divisor) for divisor in (15, 22)]
    gap_mask = clip.get_gap_mask(frame_times)
    rows = np.searchsorted(clip.times, frame_times).clip(max=len(clip.times) - 1)
    for row, frame_time, is_gap in zip(rows, frame_times, gap_mask, strict=True):
        if is_gap:
            image = Image.new("RGB", (width, height), BACKGROUND_COLOUR)
            _draw_caption(
                image, fonts, (clip.name, "no data"), (clip.label, f"{frame_time:.1f} s"), ""
            )
            yield np.asarray(image.reduce(SUPERSAMPLING))
            continue
        faults = clip.faults[row]
        state = clip.get_state(row)
        faulty_joints = parse_faulty_joints(faults) & set(robot.joints)
        image = renderer.render_frame(state, faulty_joints, clip.stairs[row])
        speed = f"{speeds[row]:z.1f}"
        if clip.commanded_speeds is not None:
            speed += f" of {clip.commanded_speeds[row]:z.1f}"
        status = "fallen" if clip.is_fallen[row] else f"{speed} m/s".replace("nan", UNKNOWN)
        time = f"{clip.times[row]:.1f} s"
        _draw_caption(image, fonts, (clip.name, status), (clip.label, time), faults)
        yield np.asarray(image.reduce(SUPERSAMPLING))


def _draw_caption(
    image: Image.Image,
    fonts: list[Any],
    title: tuple[str, str],
    subtitle: tuple[str, str],
    faults: str,
) -> None:
    """Draws a header with the left and right texts of `title` and `subtitle`, then `faults`."""
    draw = ImageDraw.Draw(image)
    width, height = image.size
    margin = height / 30
    draw.rectangle((0, 0, width, 0.17 * height), "white")
    lines = [
        (title, fonts[0], TEXT_COLOUR, 0.015 * height),
        (subtitle, fonts[1], SECONDARY_TEXT_COLOUR, 0.1 * height),
    ]
    for (left, right), font, colour, top in lines:
        while left and font.getlength(f"{left}   {right}") > width - 2 * margin:
            left = f"{left[:-2]}…" if len(left) > 2 else ""
        draw.text((margin, top), left, colour, font)
        draw.text((width - margin, top), right, colour, font, anchor="ra")
    fault_lines = "\n".join(map(_format_fault, faults.split(",")))
    draw.text((margin, 0.19 * height), fault_lines, FAULT_COLOUR, fonts[1])
    draw.line((0, 0, 0, height), "white", 4 * SUPERSAMPLING)


def _format_fault(fault: str) -> str:
    """Formats `joint=0` as `joint: dead`, and leaves any other fault unchanged."""
    name, _, value = fault.partition("=")
    return f"{name}: dead" if value == "0" and parse_faulty_joints(fault) == {name} else fault
