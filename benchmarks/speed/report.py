"""Markdown tables of the races, and the targets that they are held to."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from benchmarks.speed.contenders import WARM_UP_STEPS
from benchmarks.speed.race import Race, Result
from benchmarks.speed.tables import Goal, table

ENGINES = ("ondevice", "portable")
DEFAULT_ENGINE = ENGINES[0]
Races = dict[str, Race]


def tables(races: Races, names: list[str]) -> list[str]:
    def figures(title: str, cell: Callable[[Result], str]) -> str:
        rows = (
            [model, *(cell(race.results[name]) if name in race.results else "does not run" for name in names)]
            for model, race in races.items()
        )
        return table([title, *names], rows)

    pairs = [(ours, peer) for ours in names if ours in ENGINES for peer in names if peer not in ENGINES]
    failures = [[model, *failure] for model, race in races.items() for failure in race.failures.items()]
    return [
        figures("Samples a second", lambda result: f"{result.speed:,.1f} ±{result.scatter:.0%}"),
        *([_ratio_table("Speed", races, pairs, _speed)] if pairs else []),
        figures("Peak resident memory, MB", lambda result: f"{result.peak_bytes / 1e6:,.0f}"),
        *([_ratio_table("Memory", races, pairs, _memory)] if pairs else []),
        figures(f"Loss at step {WARM_UP_STEPS}", lambda result: f"{result.warm_up.last_loss:.3f}"),
        *([table(["Does not run", "Contender", "Cause"], failures)] if failures else []),
    ]


def targets(races: Races) -> list[Goal]:
    """Those that the chosen contenders allow to be judged, on the chosen models."""
    found = []
    if recipe := _ratios(races, DEFAULT_ENGINE, "recipe", _speed).values():
        found += [
            Goal("Speed against the recipe, worst model", min(recipe), 1),
            Goal("Speed against the recipe, geometric mean", geometric_mean(recipe), 1.25),
        ]
    if pytorch := _ratios(races, DEFAULT_ENGINE, "pytorch", _speed).values():
        memory = _ratios(races, DEFAULT_ENGINE, "pytorch", _memory).values()
        found += [
            Goal("Speed against PyTorch eager, worst model", min(pytorch), 0.7),
            Goal("Speed against PyTorch eager, geometric mean", geometric_mean(pytorch), 1),
            Goal("Peak memory against PyTorch eager, worst model", max(memory), 1.5, "at most"),
        ]
    # A failure would otherwise just leave its model out of the ratios. Only the recipe is excused.
    failures = sum(name != "recipe" for race in races.values() for name in race.failures)
    return [*found, Goal("Failures of our engines or of PyTorch", failures, 0, "at most")]


def _speed(result: Result) -> float:
    return result.speed


def _memory(result: Result) -> float:
    return result.peak_bytes


def _ratios(races: Races, ours: str, peer: str, figure: Callable[[Result], float]) -> dict[str, float]:
    both_ran = {model: race.results for model, race in races.items() if {ours, peer} <= race.results.keys()}
    return {model: figure(results[ours]) / figure(results[peer]) for model, results in both_ran.items()}


def _ratio_table(title: str, races: Races, pairs: Sequence[tuple[str, str]], figure: Callable[[Result], float]) -> str:
    def cells(values: Iterable[float | None]) -> list[str]:
        return ["" if value is None else f"{value:.2f}" for value in values]

    columns = [_ratios(races, ours, peer, figure) for ours, peer in pairs]
    rows = [[model, *cells(column.get(model) for column in columns)] for model in races]
    means = cells(geometric_mean(column.values()) if column else None for column in columns)
    return table([title, *(f"{ours} / {peer}" for ours, peer in pairs)], [*rows, ["geometric mean", *means]])
