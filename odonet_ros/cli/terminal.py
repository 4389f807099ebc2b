"""Terminal output. Messages and progress go to standard error, results to standard output."""

import logging
from collections.abc import Mapping
from typing import Any

from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress, TextColumn
from rich.table import Table

terminal = Console(stderr=True, markup=False, highlight=False, emoji=False, soft_wrap=True)


class TerminalHandler(logging.Handler):
    """Prints log records without corrupting an active progress bar."""

    def emit(self, record: logging.LogRecord) -> None:
        prefix = "warning: " if record.levelno >= logging.WARNING else ""
        terminal.print(prefix + record.getMessage())


def create_progress_bar() -> Progress:
    """Return a bar that is shown only on a terminal, followed by each task's description."""
    _, bar, _, remaining = Progress.get_default_columns()
    columns = bar, MofNCompleteColumn(), remaining, TextColumn("{task.description}", markup=False)
    return Progress(*columns, console=terminal, transient=True, disable=not terminal.is_terminal)


def print_table(title: str, metrics: Mapping[str, Any]) -> None:
    """Print `metrics[row][column]`, or the single row `metrics[column]`, to standard output."""
    rows = metrics if all(isinstance(row, dict) for row in metrics.values()) else {"": metrics}
    table = Table(title, *next(iter(rows.values())), box=None, padding=(0, 0, 0, 1))
    for name, row in rows.items():
        table.add_row(name, *("" if value is None else f"{value:.3g}" for value in row.values()))
    Console(width=200, markup=False).print(table, "")
