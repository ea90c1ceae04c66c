"""Progress bars and tables. Users' text is never read as markup."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager

from rich import box, progress
from rich.console import Console
from rich.table import Column, Table


@contextmanager
def progress_bars() -> Iterator[Callable[[str, int, int], None]]:
    """One bar a stage, on standard error."""
    columns = (
        progress.TextColumn("{task.description}", markup=False),
        progress.BarColumn(),
        progress.TaskProgressColumn(),
        progress.TimeElapsedColumn(),
    )
    with progress.Progress(*columns, console=Console(stderr=True), redirect_stdout=False) as bars:
        stages: dict[str, progress.TaskID] = {}

        def report(stage: str, done: int, total: int) -> None:
            if stage not in stages:
                stages[stage] = bars.add_task(stage)
            bars.update(stages[stage], completed=done, total=total)

        yield report


def print_table(columns: Sequence[str], rows: Iterable[Sequence[str]]) -> None:
    heads = (Column(name, justify="right", overflow="fold") for name in columns)
    table = Table(*heads, box=box.SIMPLE_HEAD, collapse_padding=len(columns) > 6)
    for row in rows:
        table.add_row(*row)
    Console(markup=False).print(table)
