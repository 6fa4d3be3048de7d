"""The Matplotlib plot of a training's learning curve."""

from pathlib import Path
from typing import Any

from matplotlib.figure import Figure


def plot_learning_curve(curve: list[dict[str, Any]], path: Path) -> None:
    """Saves a plot of the `reward` and the `model_error` of each round in `curve` to `path`."""
    figure = Figure(figsize=(8, 3), layout="constrained")
    titles = {"reward": "reward of the 500-step training episodes", "model_error": "model error"}
    for axes, (key, title) in zip(figure.subplots(1, 2), titles.items(), strict=True):
        axes.plot(range(1, len(curve) + 1), [point[key] for point in curve])
        axes.set(xlabel=f"round ({curve[-1]['steps']:,} total steps)", title=title)
        axes.grid(alpha=0.3)
    figure.savefig(path, dpi=100)
