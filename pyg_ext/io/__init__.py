"""Reading data, and saving and loading models. The readers import their `train` extra only when called."""

from .smiles import from_smiles

__all__ = ["from_smiles"]
