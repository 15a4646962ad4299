"""Whole jobs, on Lightning. They need the `train` extra."""

from .._extras import needs_extra

with needs_extra("train"):
    from .graphs import fit_graph_predictor
    from .loading import load_run
    from .nodes import fit_node_classifier
    from .text_training import train_text

__all__ = ["fit_graph_predictor", "fit_node_classifier", "load_run", "train_text"]
