"""Reading data, and saving and loading models. The readers import their `train` extra only when called."""

from .models import load_model, save_model
from .smiles import from_smiles

__all__ = ["from_smiles", "load_model", "save_model"]
