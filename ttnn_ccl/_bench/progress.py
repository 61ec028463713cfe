"""Shows on stderr which case is being measured: a bar on a terminal, and else a line for each."""

import sys
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager

from ttnn_ccl._bench.case import Case


@contextmanager
def progress_of(cases: Sequence[Case]) -> Iterator[Callable[[int], None]]:
    """Gives a function to call with the number of cases that have begun."""
    shown = 0
    with (_bar if sys.stderr.isatty() else _lines)(cases) as show:

        def advance(begun: int) -> None:
            nonlocal shown
            while shown < begun:
                show(shown)
                shown += 1

        yield advance


@contextmanager
def _lines(cases: Sequence[Case]) -> Iterator[Callable[[int], None]]:
    yield lambda at: print(f"[{at + 1}/{len(cases)}] {cases[at]}", file=sys.stderr, flush=True)


@contextmanager
def _bar(cases: Sequence[Case]) -> Iterator[Callable[[int], None]]:
    from rich.console import Console
    from rich.progress import BarColumn, MofNCompleteColumn, Progress, TimeElapsedColumn

    columns = BarColumn(), MofNCompleteColumn(), TimeElapsedColumn(), "{task.description}"
    # It is drawn only as a case begins: a thread that refreshed it would disturb the timing.
    with Progress(
        *columns, console=Console(stderr=True), auto_refresh=False, transient=True
    ) as bar:
        task = bar.add_task("starting", total=len(cases))
        yield lambda at: bar.update(task, completed=at, description=str(cases[at]), refresh=True)
