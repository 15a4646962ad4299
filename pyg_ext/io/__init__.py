"""Reading data, and saving and loading models. The readers import their `train` extra only when called."""

from .models import load_model, save_model
from .molecules import read_molecules
from .smiles import from_smiles
from .text import read_text_graphs

__all__ = ["from_smiles", "load_model", "read_molecules", "read_text_graphs", "save_model"]
