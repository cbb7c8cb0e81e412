"""Everything that `verbose` prints."""

import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Protocol, Self


class Display(Protocol):
    def __call__(self, iteration: int, seconds: float, temperature: float, objective: float, gap: float) -> None: ...


class Bar:
    """The part of a tqdm bar that closs uses. This class itself shows nothing."""

    n = 0  # steps so far

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def update(self, count: int = 1) -> None:
        pass

    def set_postfix_str(self, text: str, refresh: bool = True) -> None:
        pass


def progress_bar(verbose: int, description: str, unit: str, total: int | None = None) -> Bar:
    """A tqdm bar for terminals and notebooks, which shows nothing unless `verbose`."""
    if not verbose:
        return Bar()
    from tqdm.auto import tqdm  # slow to import

    return tqdm(desc=description, unit=unit, total=total)


class SearchBar:
    """Shows a search's latest candidate and, so that the bar moves during a long fit, that fit's gap."""

    REFRESH_SECONDS = 0.2

    def __init__(self, bar: Bar) -> None:
        self.bar, self.text, self.refreshed = bar, "", time.perf_counter()

    def show_trial(self, parameters: Mapping[str, float | str], score: float, fits: int) -> None:
        values = (f"{name}={value if isinstance(value, str) else f'{value:.3g}'}" for name, value in parameters.items())
        self.text = f"{', '.join(values)}, score={score:.4g}, "
        self.bar.set_postfix_str(self.text.removesuffix(", "), refresh=False)
        self.bar.update(fits)

    def show_step(self, iteration: int, seconds: float, temperature: float, objective: float, gap: float) -> None:
        if time.perf_counter() - self.refreshed > self.REFRESH_SECONDS:
            self.refreshed = time.perf_counter()
            self.bar.set_postfix_str(f"{self.text}step {iteration}, gap={gap:.1e}")


def _print_line(iteration: int, seconds: float, temperature: float, objective: float, gap: float) -> None:
    print(f"{iteration:5d} {seconds:9.3f} s  T={temperature:<9.3g} objective={objective:<16.10g} gap={gap:.1e}")


@contextmanager
def fit_display(verbose: int, name: str) -> Iterator[Display | None]:
    """What a solver calls after each iteration: nothing at `verbose` 0, a bar at 1, and a line each above that."""
    if verbose != 1:
        yield _print_line if verbose else None
        return
    with progress_bar(verbose, name, " steps") as bar:

        def update(iteration: int, seconds: float, temperature: float, objective: float, gap: float) -> None:
            bar.set_postfix_str(f"T={temperature:.3g}, gap={gap:.1e}", refresh=False)
            bar.update(iteration - bar.n)

        yield update
