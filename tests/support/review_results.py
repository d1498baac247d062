"""review_results.py REPORT.xml ...: reads JUnit reports of pytest and CTest, prints the seconds of
each slow file, and fails on any skip that tests/allowed_skips.txt does not list."""

import sys
from collections import Counter
from pathlib import Path
from xml.etree import ElementTree

LIST = Path(__file__).resolve().parent.parent / "allowed_skips.txt"
ALLOWED = [line for line in LIST.read_text().splitlines() if line and not line.startswith("#")]


def skip_reason(case):
    """None for a test that ran. CTest's reason is in the test's output."""
    skipped = case.find("skipped")
    if skipped is None:
        return "disabled" if case.get("status") == "disabled" else None
    return f"{skipped.get('message')}\n{skipped.text or ''}\n{case.findtext('system-out', '')}"


def review(report):
    """Returns whether every skip is listed."""
    seconds, skips, unlisted = Counter(), Counter(), []
    for case in ElementTree.parse(report).iter("testcase"):
        seconds[case.get("classname")] += float(case.get("time", 0))
        if (reason := skip_reason(case)) is None:
            continue
        if listed := [text for text in ALLOWED if text in reason]:
            skips[listed[0]] += 1
        else:
            unlisted.append(f"{case.get('classname')} {case.get('name')}: {reason.strip()}")

    print(f"{report}: {seconds.total():.0f}s in tests")
    for name, spent in seconds.most_common():
        if spent >= 2:
            print(f"{spent:7.0f}s {name}")
    for text, count in skips.items():
        print(f"{count:8} skipped: {text}")
    for line in unlisted:
        print(f"This skip is not in tests/{LIST.name}: {line}", file=sys.stderr)
    return not unlisted


if __name__ == "__main__":
    sys.exit(0 if all([review(report) for report in sys.argv[1:]]) else 1)
