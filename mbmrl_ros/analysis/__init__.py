"""Analysis of recorded runs: episodes, fault events, statistics and comparisons."""
