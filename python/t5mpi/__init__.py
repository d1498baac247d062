"""Trains, evaluates and runs T5 models, by driving the t5mpi program. See docs/guide/python.md."""

from t5mpi.errors import BadInput, Error, Stopped
from t5mpi.model import Model

__all__ = ["BadInput", "Error", "Model", "Stopped"]
