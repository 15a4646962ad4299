"""Whole jobs, on Lightning. They need the `train` extra."""

from .._extras import needs_extra

with needs_extra("train"):
    from .graphs import fit_graph_predictor
    from .runs import load_run

__all__ = ["fit_graph_predictor", "load_run"]
