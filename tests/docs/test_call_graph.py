"""No source file calls, directly or through others, a file that calls it."""

import graphlib
import os
import re
import subprocess
from collections import defaultdict

import launch


def callees(objects):
    """For each named object file, the names of those whose symbols it uses."""
    names = {f"{path}:": name for name, path in objects.items()}
    listed = subprocess.check_output(["nm", "-gAP", *objects.values()], text=True)
    owners, needed = defaultdict(set), defaultdict(set)
    for line in listed.splitlines():
        path, symbol, kind = re.match(r"(.*:) (\S+) (\S)", line).groups()
        if kind == "U":
            needed[names[path]].add(symbol)
        elif kind in "TDBR":  # Not the weak copies of inline functions.
            owners[symbol].add(names[path])
    return {name: set().union(*(owners[symbol] for symbol in needed[name])) for name in objects}


def circle(graph):
    try:
        graphlib.TopologicalSorter(graph).prepare()
    except graphlib.CycleError as error:
        return error.args[1]
    return None


def test_a_circle_through_three_files_is_noticed(tmp_path):
    for name, callee in ("ab", "bc", "ca"):
        text = f"void {callee}(void); void {name}(void) {{ {callee}(); }}"
        (tmp_path / f"{name}.c").write_text(text)
    subprocess.run(["cc", "-c", "a.c", "b.c", "c.c"], cwd=tmp_path, check=True)
    assert set(circle(callees({name: tmp_path / f"{name}.o" for name in "abc"}))) == set("abc")
    assert circle(callees({name: tmp_path / f"{name}.o" for name in "ab"})) is None


def test_no_files_call_each_other_in_a_circle():
    built = {
        os.path.normpath(str(path).split(".dir/")[1]).removesuffix(".o"): path
        for path in launch.BUILD.glob("CMakeFiles/t5mpi_*.dir/src/**/*.o")
    }
    # A build folder keeps the objects of files that have since been removed.
    graph = callees({name: path for name, path in built.items() if (launch.ROOT / name).exists()})
    assert "src/train/loop.c" in graph["src/train/job.c"]
    assert circle(graph) is None
