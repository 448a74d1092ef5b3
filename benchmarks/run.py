"""Runs qflock and the peers in turn, keeps the raw figures, and writes the tables and plot of docs/performance.md."""

import argparse
import shutil
from dataclasses import replace
from pathlib import Path

import report
from figures import load, measure
from harness import ROOT, machine, peer_versions
from rows import all_rows

FIGURES, PAGE = ROOT / "benchmarks/figures.json", ROOT / "docs/performance.md"


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("rows", nargs="*", metavar="ROW", help="by default, all of them")
    parser.add_argument("--seconds", type=float, default=10, help="the length of a timed window")
    parser.add_argument("--patience", type=float, default=90, help="seconds after which a peer's race is stopped")
    parser.add_argument("--repeats", type=int, help="by default 3; 5 in a race and for overhead")
    parser.add_argument("--extra", default="", help="more arguments for qflock's races: --extra='--actors 2'")
    parser.add_argument("--report", action="store_true", help="measure nothing, and only write the page")
    parser.add_argument("--out", type=Path, help="keep the figures and a copy of the page in this folder instead")
    options = parser.parse_args()

    rows = {row.name: row for row in all_rows(options.seconds, options.patience, options.extra)}
    if unknown := set(options.rows) - rows.keys():
        parser.error(f"there is no row {', '.join(sorted(unknown))}; choose from {', '.join(rows)}")
    file, page = FIGURES, PAGE
    if options.out:
        options.out.mkdir(parents=True, exist_ok=True)
        file, page = options.out / FIGURES.name, Path(shutil.copy(PAGE, options.out))

    for row in () if options.report else map(rows.__getitem__, options.rows or rows):
        setup = "; ".join([machine(), *(f"for {peer}, {peer_versions(peer)}" for peer in row.peers)])
        measure(replace(row, repeats=options.repeats or row.repeats), setup, file)
        report.write(page, [*rows.values()], load(file))
    print(report.write(page, [*rows.values()], load(file)))


if __name__ == "__main__":
    main()
