"""Markdown tables of the races, and the targets that they are held to."""

from collections.abc import Callable, Iterable, Sequence
from statistics import geometric_mean

from benchmarks.speed.cases import CASES, FULL_SIZE, RELATIVES, SMALL, Case
from benchmarks.speed.contenders import WARM_UP_STEPS
from benchmarks.speed.race import Race, Result
from benchmarks.speed.tables import Goal, table

ENGINES = ("ondevice", "portable")
DEFAULT_ENGINE = ENGINES[0]
FASTEST = "fastest PyTorch"
Races = dict[str, Race]


def tables(races: Races, names: list[str], peak: float | None) -> list[str]:
    """`peak` is the processor's floating-point operations a second."""

    def figures(title: str, cell: Callable[[Result], str]) -> str:
        rows = (
            [model, *(cell(race.results[name]) if name in race.results else "does not run" for name in names)]
            for model, race in races.items()
        )
        return table([title, *names], rows)

    peers = [name for name in names if name not in ENGINES]
    peers += [FASTEST] if any(map(_is_pytorch, peers)) else []
    pairs = [(ours, peer) for ours in names if ours in ENGINES for peer in peers]
    groups = [group for cases in (FULL_SIZE, SMALL, RELATIVES) if pairs and (group := _among(races, cases))]
    failures = [[model, *failure] for model, race in races.items() for failure in race.failures.items()]
    return [
        figures("Samples a second", lambda result: f"{result.speed:,.1f} ±{result.scatter:.0%}"),
        *(_ratio_table("Speed", group, pairs, _speed) for group in groups),
        *([_share_table(races, names, peak)] if peak else []),
        figures("Peak resident memory above the idle process, MB", lambda result: f"{result.peak_bytes / 1e6:,.0f}"),
        *(_ratio_table("Memory", group, pairs, _memory) for group in groups),
        figures(f"Loss at step {WARM_UP_STEPS}", lambda result: f"{result.warm_up.last_loss:.3f}"),
        *([table(["Does not run", "Contender", "Cause"], failures)] if failures else []),
    ]


def targets(races: Races) -> list[Goal]:
    """Those that the chosen contenders allow to be judged, on the chosen models."""
    found = []
    if recipe := _ratios(_among(races, SMALL), DEFAULT_ENGINE, "recipe", _speed).values():
        found += [
            Goal("Speed against the recipe, worst model", min(recipe), 1),
            Goal("Speed against the recipe, geometric mean", geometric_mean(recipe), 1.25),
        ]
    if pytorch := _ratios(races, DEFAULT_ENGINE, "pytorch", _speed).values():
        found += [
            Goal("Speed against PyTorch eager, worst model", min(pytorch), 0.7),
            Goal("Speed against PyTorch eager, geometric mean", geometric_mean(pytorch), 1),
        ]
    if fastest := _ratios(_among(races, FULL_SIZE), DEFAULT_ENGINE, FASTEST, _speed).values():
        memory = _ratios(_among(races, FULL_SIZE), DEFAULT_ENGINE, FASTEST, _memory).values()
        found += [
            Goal("Full size: speed against the fastest PyTorch, worst model", min(fastest), 0.9),
            Goal("Full size: speed against the fastest PyTorch, geometric mean", geometric_mean(fastest), 1.2),
            Goal("Full size: peak memory against the fastest PyTorch, worst model", max(memory), 1, "at most"),
        ]
    if relatives := _ratios(_among(races, RELATIVES), DEFAULT_ENGINE, FASTEST, _speed).values():
        found.append(Goal("Relatives: speed against the fastest PyTorch, worst model", min(relatives), 0.9))
    # A failure would otherwise just leave its model out of the ratios. Only the recipe is excused.
    failures = sum(name != "recipe" for race in races.values() for name in race.failures)
    return [*found, Goal("Failures of our engines or of PyTorch", failures, 0, "at most")]


def _among(races: Races, cases: list[Case]) -> Races:
    return {model: race for model, race in races.items() if CASES[model] in cases}


def _is_pytorch(name: str) -> bool:
    return name.startswith("pytorch")


def _result(race: Race, name: str) -> Result | None:
    if name == FASTEST:
        return max((result for peer, result in race.results.items() if _is_pytorch(peer)), key=_speed, default=None)
    return race.results.get(name)


def _share_table(races: Races, names: list[str], peak: float) -> str:
    def cell(model: str, result: Result | None) -> str:
        return f"{result.speed * float(CASES[model].operations_path.read_text()) / peak:.0%}" if result else ""

    rows = ([model, *(cell(model, _result(race, name)) for name in names)] for model, race in races.items())
    return table([f"Share of the peak of {peak / 1e9:.0f} GFLOP/s", *names], rows)


def _speed(result: Result) -> float:
    return result.speed


def _memory(result: Result) -> float:
    return result.peak_bytes


def _ratios(races: Races, ours: str, peer: str, figure: Callable[[Result], float]) -> dict[str, float]:
    results = {model: (_result(race, ours), _result(race, peer)) for model, race in races.items()}
    return {model: figure(own) / figure(other) for model, (own, other) in results.items() if own and other}


def _ratio_table(title: str, races: Races, pairs: Sequence[tuple[str, str]], figure: Callable[[Result], float]) -> str:
    def cells(values: Iterable[float | None]) -> list[str]:
        return ["" if value is None else f"{value:.2f}" for value in values]

    columns = [_ratios(races, ours, peer, figure) for ours, peer in pairs]
    rows = [[model, *cells(column.get(model) for column in columns)] for model in races]
    means = cells(geometric_mean(column.values()) if column else None for column in columns)
    return table([title, *(f"{ours} / {peer}" for ours, peer in pairs)], [*rows, ["geometric mean", *means]])
