"""The HTML report, plots and video."""
