"""Each folder of src/ includes only itself and the folders before it."""

import re

import launch

LAYERS = """base settings format text backend grid param data model optim store report run selftest
cli""".split()
SOURCES = launch.ROOT / "src"
INCLUDE = re.compile(r'^\s*#\s*include\s*["<]([^">]+)[">]', re.MULTILINE)


def upward_includes(layer, text):
    later = LAYERS[LAYERS.index(layer) + 1 :]
    return [name for name in INCLUDE.findall(text) if name.split("/")[0] in [*later, ".."]]


def test_every_folder_is_a_layer():
    assert {path.name for path in SOURCES.iterdir()} == set(LAYERS)


def test_an_upward_include_is_noticed():
    text = '#include "base/log.h"\n# include <run/train.h>\n#include "../cli/commands.h"\n'
    assert upward_includes("model", text) == ["run/train.h", "../cli/commands.h"]


def test_no_layer_includes_a_later_one():
    found = [
        f"{path.relative_to(SOURCES)} includes {name}"
        for layer in LAYERS
        for path in (SOURCES / layer).rglob("*.[ch]*")
        for name in upward_includes(layer, path.read_text())
    ]
    assert found == []
