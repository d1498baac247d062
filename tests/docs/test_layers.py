"""Each folder of src/ includes only what src/folders.cmake allows it."""

import re
from pathlib import PurePath

import launch

SOURCES = launch.ROOT / "src"
INCLUDE = re.compile(r'^\s*#\s*include\s*"([^"]+/[^"]+)"', re.MULTILINE)


def declared():
    """For each folder, all those that it may include."""
    allowed = {}
    for text in re.findall(
        r"^t5mpi_folder\((.*?)\)", (SOURCES / "folders.cmake").read_text(), re.M | re.S
    ):
        name, *rest = re.split(r"\s+(WITH|USES|LIBRARIES)\s+", text)
        lists = dict(zip(rest[::2], map(str.split, rest[1::2]), strict=True))
        own = {name, *(f"{name}/{part}" for part in lists.get("WITH", []))}
        usable = own.union(*(allowed[used] for used in lists.get("USES", [])))
        allowed.update(dict.fromkeys(own, usable))
    return allowed


def forbidden_includes(folder, text):
    usable = {*declared()[folder], "t5mpi"}
    return [name for name in INCLUDE.findall(text) if str(PurePath(name).parent) not in usable]


def test_every_folder_is_declared():
    folders = {str(path.parent.relative_to(SOURCES)) for path in SOURCES.rglob("*.[ch]*")}
    assert folders - {"."} == set(declared())


def test_a_forbidden_include_is_noticed():
    text = '#include "base/log.h"\n# include "io/hub/hub.h"\n#include "../cli/commands.h"\n'
    assert forbidden_includes("io/table", text) == ["io/hub/hub.h", "../cli/commands.h"]


def test_no_folder_includes_more_than_it_may():
    found = [
        f"{path.relative_to(SOURCES)} includes {name}"
        for folder in declared()
        for path in (SOURCES / folder).glob("*.[ch]*")
        for name in forbidden_includes(folder, path.read_text())
    ]
    assert found == []
