"""`scan` without a target on graphs whose links are known, beside tigramite's PCMCI+.

Usage: python benchmarks/graphs.py [SECTION ...]

tigramite is GPL, and no dependency of this project. For the two sections that are named after its
tests, install it and numba in a folder of their own, and put that on PYTHONPATH.
"""

import io
import tempfile
import time
from contextlib import chdir, redirect_stderr
from functools import cache
from typing import NamedTuple

import networks
import numpy as np
from markdown_table import main, table
from timing import command

import teb_deploy as teb

SEEDS = range(1000, 1020)
"""The method was designed on seeds below these."""
COLUMNS, ROWS = (5, 8, 10, 15, 20), (1000, 2000, 3000, 5000)
"""Twenty seeds in a row take each pair of these once."""
BENT_SHARES = {"linear": 0.0, "half nonlinear": 0.5, "nonlinear": 1.0}
SMALL_GRAPHS, NULL_TABLES = 2, 100
PEER_LEVELS = (0.01, 1e-3, 1e-4, 1e-5)
"""PCMCI+ runs at the first. Its links are also cut at the others, and it gets the best F1."""


class Found(NamedTuple):
    delays: dict[tuple[str, str], int]
    seconds: float


class Tally(NamedTuple):
    true: int
    false: int
    missed: int
    right_delay: int

    @classmethod
    def of(cls, graphs, answers):
        """Links count by their source and target, pooled over the graphs."""
        counts = np.zeros(4, int)
        for graph, answer in zip(graphs, answers, strict=True):
            truth, found = graph.delays, answer.delays
            true = len(truth.keys() & found.keys())
            right_delay = len(truth.items() & found.items())
            counts += [true, len(found) - true, len(truth) - true, right_delay]
        return cls(*counts.tolist())

    @property
    def f1(self):
        return 2 * self.true / (2 * self.true + self.false + self.missed)


@cache
def graph(seed, bent_share):
    columns, rows = COLUMNS[seed % len(COLUMNS)], ROWS[seed % len(ROWS)]
    return networks.network(columns, rows, seed, bent_share)


def scanned(data):
    """With the default settings, so it is told nothing about the delays."""
    scan, start = teb.scan, time.process_time()
    with redirect_stderr(io.StringIO()):
        links = scan(data).links
    delays = {(link.source, link.target): link.delay for link in links}
    return Found(delays, time.process_time() - start)


@cache
def scanned_graph(seed, bent_share):
    return scanned(graph(seed, bent_share).table)


def pcmci(network, test):
    """Its answer at each of `PEER_LEVELS`. It is told the longest delay, and that none is 0."""
    from tigramite.data_processing import DataFrame
    from tigramite.pcmci import PCMCI

    data, start = network.table, time.process_time()
    search = PCMCI(DataFrame(data.to_numpy()), test)
    longest = max(network.delays.values())
    run = search.run_pcmciplus(tau_min=1, tau_max=longest, pc_alpha=PEER_LEVELS[0])
    seconds, names, answers = time.process_time() - start, data.columns, []
    for level in PEER_LEVELS:
        is_link = (run["graph"] == "-->") & (run["p_matrix"] <= level)
        strengths = abs(run["val_matrix"]) * is_link
        delays = {
            (names[source], names[target]): int(strengths[source, target].argmax())
            for source, target in np.argwhere(is_link.any(2))
            if source != target
        }
        answers.append(Found(delays, seconds))
    return answers


def headings(first):
    table(first, "F1", "true", "false", "missed", "right delay", "CPU seconds")


def cells(graphs, answers):
    tally = Tally.of(graphs, answers)
    return tally.f1, *tally, f"{sum(answer.seconds for answer in answers):.1f}"


def beside_peer(graphs, ours, name, test):
    headings("method")
    yield "`scan`", *cells(graphs, ours)
    by_level = list(zip(*(pcmci(each, test) for each in graphs), strict=True))
    yield f"PCMCI+, {name}, at {PEER_LEVELS[0]}", *cells(graphs, by_level[0])
    best = np.argmax([Tally.of(graphs, answers).f1 for answers in by_level])
    if best:
        yield f"the same, cut at {PEER_LEVELS[best]}", *cells(graphs, by_level[best])


def found():
    headings("links")
    for name, share in BENT_SHARES.items():
        graphs = [graph(seed, share) for seed in SEEDS]
        yield name, *cells(graphs, [scanned_graph(seed, share) for seed in SEEDS])


def partial_correlation():
    from tigramite.independence_tests.parcorr import ParCorr

    graphs, ours = ([make(seed, 0.0) for seed in SEEDS] for make in (graph, scanned_graph))
    yield from beside_peer(graphs, ours, "partial correlation", ParCorr())


def nearest_neighbours():
    """Each of its tests takes seconds, even with fewer shuffles and neighbours than its defaults.

    So all delays are 1, which leaves it a fifth of the tests.
    """
    from tigramite.independence_tests.cmiknn import CMIknn

    graphs = [
        networks.network(5, 1000, seed, 1.0, longest_delay=1) for seed in SEEDS[:SMALL_GRAPHS]
    ]
    # Its own choice of a block length fails under NumPy 2.4. This one outlasts any column's memory.
    test = CMIknn(knn=0.05, sig_samples=100, sig_blocklength=20, workers=1, seed=0)
    yield from beside_peer(graphs, [scanned(each.table) for each in graphs], "CMIknn", test)


def nulls():
    table("five unlinked columns", "tables", "with any link")
    for number, make in enumerate(networks.NULLS):
        generators = (np.random.default_rng([SEEDS[0], number, n]) for n in range(NULL_TABLES))
        wrong = sum(bool(scanned(make(rng, (5, 1000))).delays) for rng in generators)
        yield make.__name__.replace("_", " "), NULL_TABLES, wrong


def speed():
    table("command, 20 columns and 5,000 rows", "seconds", "CPU seconds")
    line = "scan t.csv --plot t.png"
    with tempfile.TemporaryDirectory() as scratch, chdir(scratch):
        networks.network(20, 5000, SEEDS[0], 0.5).table.to_csv("t.csv", index=False)
        cost = command(line)
        yield f"`{line}`", round(cost.seconds), cost.cpu_seconds


if __name__ == "__main__":
    main(found, partial_correlation, nearest_neighbours, nulls, speed)
