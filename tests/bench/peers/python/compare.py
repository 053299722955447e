"""Measures jobs that are code, on Duely and on its peers, and prints one table in Markdown.

It uses the etcd and the Kafka brokers in DUELY_TEST_ETCD and DUELY_TEST_KAFKA.
"""

import argparse
import logging
import statistics
import sys
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

import systems
from measures import Figure


@dataclass(frozen=True)
class Row:
    """Duely's figure for some work, beside a peer's. The systems are keys of `systems.ALL`."""

    system: str
    work: str
    peer: str
    target: float | None = None
    """The highest ratio of two times, or the lowest of two rates."""

    @property
    def name(self) -> str:
        return f"{self.system}-{self.work}"


ROWS = [
    Row("python", "round-trip", "celery", 1),
    Row("typescript", "round-trip", "bullmq", 2),
    Row("kafka", "round-trip", "restate", 1),
    Row("python", "ten-steps", "restate", 1),
    Row("typescript", "ten-steps", "restate", 1),
    Row("kafka", "ten-steps", "restate", 1.5),
    Row("python", "steps-a-second", "restate", 2),
    Row("python-async", "steps-a-second", "restate", 2),
    Row("typescript", "steps-a-second", "restate", 2),
    Row("python", "drain", "celery", 10),
    Row("typescript", "drain", "bullmq", 2),
    Row("python", "ten-steps", "dbos"),
    Row("python", "steps-a-second", "dbos"),
    Row("serve", "round-trip", "celery"),
    Row("serve", "ten-steps", "restate"),
    Row("serve", "steps-a-second", "restate"),
    Row("serve", "drain", "celery"),
]
WORKS = {
    "round-trip": "Round trip, ms",
    "ten-steps": "Ten steps, ms",
    "steps-a-second": "Steps a second",
    "drain": "Drain, a second",
}

Figures = dict[tuple[str, str], Figure]


def measure(wanted: Iterable[tuple[str, str]], programs: Path, rounds: int) -> Figures:
    """Runs one system at a time, so that no idle server takes processor time from another."""
    figures, pairs = {}, dict.fromkeys(wanted)
    for name, system in systems.ALL.items():
        if works := [work for owner, work in pairs if owner == name]:
            with system.start(programs) as once:
                for work in works:
                    each = [once(work) for _ in range(rounds)]
                    print(f"{name} {work}: {', '.join(map(str, each))}", file=sys.stderr)
                    figures[name, work] = median(each)
    return figures


def median(rounds: list[Figure]) -> Figure:
    tails = [figure.p99 for figure in rounds if figure.p99 is not None]
    value = statistics.median(figure.value for figure in rounds)
    return Figure(value, statistics.median(tails) if tails else None)


def cells(row: Row, figures: Figures) -> list[str]:
    own, peer = figures[row.system, row.work], figures.get((row.peer, row.work))
    first = [WORKS[row.work], systems.ALL[row.system].title, str(own)]
    if peer is None:
        return [*first, "", "", "", ""]
    ratio, target = own.value / peer.value, ""
    if row.target is not None:
        is_rate = own.p99 is None
        is_met = ratio >= row.target if is_rate else ratio <= row.target
        target = f"at {'least' if is_rate else 'most'} {row.target:g}{'' if is_met else ', missed'}"
    return [*first, systems.ALL[row.peer].title, str(peer), f"{ratio:.2f}", target]


def main() -> None:
    names = ", ".join(dict.fromkeys(row.name for row in ROWS))
    parser = argparse.ArgumentParser("run.sh", description=__doc__, epilog=f"The rows: {names}.")
    parser.add_argument("programs", type=Path, metavar="BIN_DIR")
    parser.add_argument("words", nargs="*", metavar="WORD", help="only rows with one in their name")
    parser.add_argument("--rounds", type=int, default=3, help="a figure is their median")
    parser.add_argument("--no-warm-up", action="store_true", help="the brokers are warm already")
    parser.add_argument("--no-peers", action="store_true", help="measure only Duely")
    parser.add_argument("--more", action="store_true", help="add DBOS and `duely serve`")
    args = parser.parse_intermixed_args()
    if args.rounds < 1:
        parser.error("--rounds must be at least 1")
    rows = [row for row in ROWS if args.more or row.target is not None]
    for word in args.words:
        if not any(word in row.name for row in rows):
            parser.error(f"no row has {word} in its name; see --help")
    rows = [row for row in rows if any(word in row.name for word in args.words or [""])]
    wanted = [(row.system, row.work) for row in rows]
    wanted += [(row.peer, row.work) for row in rows if not args.no_peers]
    logging.basicConfig()
    programs = args.programs.resolve()
    if not args.no_warm_up:
        print("Warming up the broker's JVM", file=sys.stderr)
        systems.warm_up(programs)
    figures = measure(wanted, programs, args.rounds)
    print("\n| Work | Worker | Duely | Peer | Its figure | Ratio | Target |\n|" + "---|" * 7)
    for row in rows:
        print(f"| {' | '.join(cells(row, figures))} |")


if __name__ == "__main__":
    main()
