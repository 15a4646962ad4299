"""Drawing where a molecule model's attention goes."""

from pathlib import Path
from typing import Any

import torch
from matplotlib import colormaps
from torch import Tensor, nn
from torch_geometric.data import Data

from ..io.atomic import replacing
from ..io.smiles import from_molecule, parse_smiles
from ..nn import Graphormer
from .molecule_run import MoleculeRun

_SIZE = (720, 540)


@torch.no_grad()
def atom_attention(model: Graphormer, graph: Data) -> Tensor:
    """`[atoms]`, summing to 1: each atom's share in the readout, by attention rollout (Abnar and Zuidema, ACL 2020).

    Each layer counts as half its attention, averaged over heads, and half its residual connection.
    """
    layers = []

    def record(layer: nn.Module, args: tuple[Any, ...], kwargs: dict[str, Any]) -> None:
        _, (_, weights) = layer.forward(*args, **kwargs, return_attention_weights=True)
        layers.append(weights.mean(1).view(len(args[0]), -1))

    hooks = [layer.register_forward_pre_hook(record, with_kwargs=True) for layer in model.layers]
    try:
        model(graph.x, graph.edge_index, graph.edge_attr)
    finally:
        for hook in hooks:
            hook.remove()
    shares = torch.ones_like(layers[0][0])
    if model.readout == "token":
        shares[1:] = 0
    for weights in reversed(layers):
        shares = (shares + shares @ weights) / 2
    shares = shares[-len(graph.x) :]
    return shares / shares.sum()


def explain(run: MoleculeRun, smiles: str, out: Path) -> dict[str, Any]:
    """Draws the molecule with each atom shaded by its attention, averaged over an ensemble, and returns the numbers."""
    if out.suffix.lower() not in (".png", ".svg"):
        raise ValueError(f"The picture must be a .png or an .svg, not {out}")
    molecule = parse_smiles(smiles)
    shares = torch.stack([atom_attention(model, from_molecule(molecule)) for model in run.models]).mean(0)
    predictions = dict(zip(run.targets, run.predict(smiles)[0].tolist(), strict=True))
    _draw(molecule, shares, "   ".join(f"{name}: {value:.3g}" for name, value in predictions.items()), out)
    atoms = zip(molecule.GetAtoms(), shares.tolist(), strict=True)
    return {
        "predictions": predictions,
        "atoms": [{"element": atom.GetSymbol(), "attention": share} for atom, share in atoms],
    }


def _draw(molecule: Any, shares: Tensor, legend: str, out: Path) -> None:
    try:
        from rdkit.Chem.Draw import rdMolDraw2D
    except ImportError as error:  # RDKit's drawing code links to X libraries that slim containers lack
        raise OSError(f"RDKit cannot draw on this system: {error}") from error

    is_svg = out.suffix.lower() == ".svg"
    drawer = (rdMolDraw2D.MolDraw2DSVG if is_svg else rdMolDraw2D.MolDraw2DCairo)(*_SIZE)
    drawer.drawOptions().useBWAtomPalette()
    # The darkest part of the colour map would hide the atoms' labels.
    colours = dict(enumerate(map(tuple, colormaps["Oranges"](0.7 * (shares / shares.max()).numpy()).tolist())))
    rdMolDraw2D.PrepareAndDrawMolecule(
        drawer, molecule, legend=legend, highlightAtoms=list(colours), highlightAtomColors=colours, highlightBonds=[]
    )
    drawer.FinishDrawing()
    with replacing(out) as temporary:
        temporary.write_bytes(drawer.GetDrawingText().encode() if is_svg else drawer.GetDrawingText())
