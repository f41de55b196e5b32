"""Benchmarks print their results as the Markdown tables that the docs hold."""

import sys


def row(*cells):
    texts = (f"{cell:.3f}" if isinstance(cell, float) else str(cell) for cell in cells)
    print(f"| {' | '.join(texts)} |", flush=True)


def table(*headings):
    print()
    row(*headings)
    row(*["---"] * len(headings))


def main(*sections):
    """Run the sections named on the command line, or all. Each yields its table's rows."""
    by_name = {section.__name__: section for section in sections}
    if unknown := set(sys.argv[1:]) - set(by_name):
        sys.exit(f"There is no section {min(unknown)!r}. Choose from: {', '.join(by_name)}.")
    for name in sys.argv[1:] or by_name:
        for cells in by_name[name]():
            row(*cells)
