"""Embedding node or edge features, whether floats or categories."""

from collections.abc import Sequence
from numbers import Integral

import torch
from torch import Tensor, nn
from torch_geometric.nn import Linear

from .._checks import check_count, describe, is_integer
from ..ops.lookup import lookup

FeatureSpec = int | Sequence[int]


def plain_spec(spec: FeatureSpec) -> int | list[int]:
    """`spec` in built-in types, as JSON needs them."""
    return int(spec) if isinstance(spec, int | Integral) else [int(count) for count in spec]


def as_columns(name: str, features: Tensor | None, columns: int) -> Tensor:
    """Checks the shape `[rows, columns]`, reading a vector as one column. `columns` may be -1 for any."""
    if not isinstance(features, Tensor):
        raise ValueError(f"'{name}' must be a tensor, not {describe(features)}")
    if features.dim() == 1:  # an empty list of rows has no column count of its own
        features = features[:, None] if features.size(0) else features.view(0, max(columns, 1))
    # Not `in`, which torch.compile gets wrong on a dynamic size.
    if features.dim() != 2 or (columns != -1 and columns != features.size(1)):
        expected = f"[rows, {'columns' if columns == -1 else columns}]"
        raise ValueError(f"'{name}' must have shape {expected}, not {list(features.shape)}")
    return features


def as_floats(name: str, features: Tensor | None, columns: int) -> Tensor:
    features = as_columns(name, features, columns)
    if not features.is_floating_point() and features.numel():
        raise ValueError(
            f"'{name}' is {features.dtype}, but the layer was built for floats. If its columns are categories, build "
            f"the model with a list of their counts; if they are quantities, pass {name}.float()"
        )
    return features


class FloatFeatures(nn.Module):
    """Projects `[rows, in_channels]` floats to `[rows, channels]`. As in PyG, -1 takes the width of the first input."""

    def __init__(self, name: str, in_channels: int, channels: int) -> None:
        super().__init__()
        self.name = name
        self.linear = Linear(in_channels, channels)

    def reset_parameters(self) -> None:
        self.linear.reset_parameters()

    def forward(self, features: Tensor) -> Tensor:
        return self.linear(as_floats(self.name, features, self.linear.in_channels).to(self.linear.weight.dtype))


class CategoricalFeatures(nn.Module):
    """Sums one learned vector per column: `[rows, len(counts)]` integers to `[rows, channels]`."""

    counts: Tensor
    first_rows: Tensor

    def __init__(self, name: str, counts: Sequence[int], channels: int) -> None:
        super().__init__()
        if not counts or min(counts) < 1:
            raise ValueError(f"The category counts of '{name}' must all be positive, not {list(counts)}")
        self.name = name
        self.weight = nn.Parameter(torch.empty(sum(counts), channels))
        self.register_buffer("counts", torch.tensor(counts), persistent=False)
        self.register_buffer("first_rows", self.counts.cumsum(0) - self.counts, persistent=False)
        self.reset_parameters()

    def reset_parameters(self) -> None:
        nn.init.normal_(self.weight, std=len(self.counts) ** -0.5)  # the sum has unit variance

    def forward(self, features: Tensor) -> Tensor:
        return lookup(self.weight, self._rows(features))

    @torch.compiler.disable
    def _rows(self, features: Tensor) -> Tensor:
        features = as_columns(self.name, features, len(self.counts))
        if not is_integer(features) and features.numel():
            raise ValueError(
                f"'{self.name}' is {features.dtype}, but the model was built for integer categories. For float "
                f"features, build it with their number and not a list of counts"
            )
        features = features.long()
        outside = (features < 0) | (features >= self.counts)
        if outside.any():
            row, column = outside.nonzero()[0].tolist()
            raise ValueError(
                f"{self.name}[{row}, {column}] is {int(features[row, column])}, but that column's categories are 0 to "
                f"{int(self.counts[column]) - 1}"
            )
        return features + self.first_rows


def feature_embedding(name: str, spec: FeatureSpec, channels: int) -> FloatFeatures | CategoricalFeatures:
    """An int `spec` is a number of float columns; a list gives each integer column's number of categories."""
    spec = plain_spec(spec)
    if isinstance(spec, list):
        return CategoricalFeatures(name, spec, channels)
    if spec != -1:
        check_count(f"the width of {name}", spec)
    return FloatFeatures(name, spec, channels)
