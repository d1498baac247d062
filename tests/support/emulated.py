"""Starts programs on the emulated GPU. docs/internals/gpu-testing.md explains its variables."""

import launch

FOLDER = launch.EMULATED.parent
CARDS = ["T4", "A100", "L4", "H100"]
ORDERS = ["forward", "reverse"]


def machine(**settings):
    """The environment of an emulated node: machine(card="T4") sets EMULATED_CARD."""
    variables = {f"EMULATED_{name.upper()}": str(value) for name, value in settings.items()}
    return {"CUDA_VISIBLE_DEVICES": "0,1,2,3,4,5,6,7", **variables}


def counts(path):
    """What each rank counted, in rank order, from the file that was given as `counts`."""
    return sorted(launch.read_jsonl(path), key=lambda counted: counted["rank"])
