"""Samples a second and peak memory of one AdamW step, for each model and contender."""

import sys

from benchmarks.speed import report
from benchmarks.speed.cases import CASES, FULL_SIZE, RELATIVES, SMALL
from benchmarks.speed.contenders import CONTENDERS
from benchmarks.speed.options import Options, parser, positive
from benchmarks.speed.peak import matrix_product_peak
from benchmarks.speed.race import race
from benchmarks.speed.tables import target_table

if __name__ == "__main__":
    flags = parser(__doc__)
    flags.add_argument("--models", nargs="+", choices=list(CASES), default=[x.name for x in FULL_SIZE + SMALL])
    relatives = [case.name for case in RELATIVES]
    flags.add_argument("--relatives", dest="models", action="store_const", const=relatives, help="in place of --models")
    flags.add_argument("--contenders", nargs="+", choices=list(CONTENDERS), default=list(CONTENDERS))
    flags.add_argument("--rounds", type=positive, default=7)
    flags.add_argument("--seconds", type=float, default=0.4, help="the shortest burst")
    options = flags.parse_args(namespace=Options())

    names = list(dict.fromkeys(options.contenders))
    races, peaks = {}, []
    for model in options.models:
        print(f"Measuring {model}", file=sys.stderr, flush=True)
        races[model] = race(model, names, options.rounds, options.seconds, options)
        if options.device == "cpu":
            # Virtual cores slow down for minutes at a time, so one measurement can fall far below the peak.
            peaks.append(matrix_product_peak(options.threads))
    print(
        f"Device {options.device}, {options.threads} threads; median and median deviation of {options.rounds} bursts.\n"
    )
    targets = report.targets(races)
    peak = max(peaks, default=None)
    print(*report.tables(races, names, peak), target_table(targets), sep="\n")
    sys.exit(not all(target.met for target in targets))
