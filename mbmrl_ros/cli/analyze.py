"""`mbmrl analyze`: summarises and compares bags."""

import json
from argparse import Namespace
from collections.abc import Iterator

from mbmrl_ros.analysis.comparison import compare_runs, make_tables
from mbmrl_ros.analysis.loading import read_runs
from mbmrl_ros.analysis.run_analysis import Analysis
from mbmrl_ros.analysis.statistics import replace_nan
from mbmrl_ros.utils.files import check_suffix, write_csv, write_text
from mbmrl_ros.utils.text import format_table
from mbmrl_ros.visualization.report import render_report

MAX_PRINTED_ROWS = 20
MAX_PRINTED_BAG_NAMES = 3


def run_command(args: Namespace) -> None:
    """Writes the HTML report and the optional CSV file, and prints the comparison."""
    check_suffix(args.out, ".html", ".htm")
    if args.csv:
        check_suffix(args.csv, ".csv")
    analyses = list(map(Analysis, read_runs(args.bags, args.overrides)))
    comparison = compare_runs(analyses)
    write_text(args.out, render_report(analyses, comparison))
    if args.csv:
        write_csv(args.csv, _make_csv_rows(analyses))

    if args.json:
        print(json.dumps(replace_nan(comparison)))
        return
    for title, (header, *rows) in make_tables(comparison).items():
        printed_rows = [
            [_format_bag_names(bag_names), *cells] for bag_names, *cells in rows[:MAX_PRINTED_ROWS]
        ]
        print(f"{title}\n{format_table([header, *printed_rows])}")
        omitted_row_count = len(rows) - MAX_PRINTED_ROWS
        print(f"and {omitted_row_count} more rows in the report\n" if omitted_row_count > 0 else "")
    print(f"report: {args.out}")


def _format_bag_names(bag_names: list[str]) -> str:
    omitted_count = len(bag_names) - MAX_PRINTED_BAG_NAMES
    return ", ".join(bag_names[:MAX_PRINTED_BAG_NAMES]) + (
        f" and {omitted_count} more" if omitted_count > 0 else ""
    )


def _make_csv_rows(analyses: list[Analysis]) -> Iterator[list[object]]:
    """Yields the header, and then one row for each step of each bag."""
    keys = list(dict.fromkeys(key for analysis in analyses for key in analysis.columns))
    yield ["bag", "faults", *keys]
    for analysis in analyses:
        empty_column = [None] * len(analysis.faults)
        columns = (analysis.columns.get(key, empty_column) for key in keys)
        for row in zip(analysis.faults, *columns, strict=True):
            yield [analysis.run.name, *row]
