"""Sums up gcov's JSON, from stdin, for coverage.sh. A line counts if any instantiation ran it."""

import json
import sys
from collections import defaultdict
from pathlib import Path

SOURCES = Path(__file__).resolve().parents[2] / "src"
LEAST_PERCENT = 95


def is_measured(path):
    wanted = path.parent == SOURCES / "backend" / "cuda" or path == SOURCES / "grid" / "nccl.c"
    return wanted and path.exists()


def read_runs(reports):
    """Maps each file to how often each of its lines ran."""
    runs = defaultdict(lambda: defaultdict(int))
    for report in map(json.loads, reports):
        for file in report["files"]:
            path = Path(report["current_working_directory"], file["file"]).resolve()
            for line in file["lines"] if is_measured(path) else []:
                runs[path][line["line_number"]] += line["count"]
    return runs


def main():
    total = covered = 0
    for path, lines in sorted(read_runs(sys.stdin).items()):
        missed = sorted(number for number, count in lines.items() if count == 0)
        total += len(lines)
        covered += len(lines) - len(missed)
        if missed:
            print(f"{path.relative_to(SOURCES.parent)}: never ran", *missed)
    percent = 100 * covered / max(total, 1)
    print(f"CUDA line coverage: {percent:.1f}% of {total} lines; {LEAST_PERCENT}% is required")
    return int(percent < LEAST_PERCENT)


if __name__ == "__main__":
    sys.exit(main())
