"""The Numba kernels as PyTorch operators, so that autograd and `torch.compile` pass through them."""

from itertools import pairwise
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .kernels import attention as attention_kernels
from .kernels import dropout as dropout_kernels
from .kernels import lookup as lookup_kernels
from .kernels import path_sum as path_kernels
from .kernels.jit import flat, launch, split_rows


def draw_seed() -> Tensor:
    """A seed for one dropout mask, from torch's generator."""
    return torch.randint(2**62, (), device="cpu")


def _mask_arguments(seed: Tensor | None, probability: float) -> tuple[int, int]:
    return (0, 0) if seed is None else (int(seed), int(probability * 2**31))


@torch.library.custom_op("pyg_ext::dropout", mutates_args=(), device_types="cpu")
def dropout(x: Tensor, seed: Tensor, probability: float) -> Tensor:
    out = x.new_empty(x.shape)
    dropout_kernels.dropout(flat(x), *_mask_arguments(seed, probability), flat(out))
    return out


@dropout.register_fake
def _(x: Tensor, *_: Any) -> Tensor:
    return x.new_empty(x.shape)


def _save_dropout(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, seed, ctx.probability = inputs
    ctx.save_for_backward(seed)


def _differentiate_dropout(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None]:
    return dropout(grad, *ctx.saved_tensors, ctx.probability), None, None


dropout.register_autograd(_differentiate_dropout, setup_context=_save_dropout)


def _attention_arguments(
    qkv: Tensor, bias: Tensor | None, ptr: Tensor, pair_ptr: Tensor, seed: Tensor | None, dropout: float
) -> tuple[Any, ...]:
    mask = _mask_arguments(seed, dropout)
    values = flat(qkv)
    return (
        flat(ptr),
        flat(pair_ptr),
        qkv.size(3),
        qkv.size(2),
        *mask,
        values,
        values[:0] if bias is None else flat(bias),
    )


@torch.library.custom_op("pyg_ext::attention", mutates_args=(), device_types="cpu")
def attention(
    qkv: Tensor, bias: Tensor | None, ptr: Tensor, pair_ptr: Tensor, seed: Tensor | None, dropout: float
) -> tuple[Tensor, Tensor]:
    """Returns the output and the softmax statistics; `kernels.attention` gives the shapes."""
    out, stats = _attention_outputs(qkv)
    arguments = *_attention_arguments(qkv, bias, ptr, pair_ptr, seed, dropout), flat(out), flat(stats)
    launch(attention_kernels.forward, attention_kernels.forward_threaded, split_rows(flat(ptr)), *arguments)
    return out, stats


@attention.register_fake
def _(qkv: Tensor, *_: Any) -> tuple[Tensor, Tensor]:
    return _attention_outputs(qkv)


def _attention_outputs(qkv: Tensor) -> tuple[Tensor, Tensor]:
    nodes, _, width, heads = qkv.shape
    return qkv.new_empty(nodes, width, heads), qkv.new_empty(nodes, 2, heads)


@torch.library.custom_op("pyg_ext::attention_backward", mutates_args=(), device_types="cpu")
def _attention_backward(
    qkv: Tensor,
    bias: Tensor | None,
    ptr: Tensor,
    pair_ptr: Tensor,
    seed: Tensor | None,
    out: Tensor,
    stats: Tensor,
    grad_out: Tensor,
    dropout: float,
    wants_bias: bool,
) -> tuple[Tensor, Tensor]:
    grad_qkv, grad_bias = _attention_gradients(qkv, bias, wants_bias)
    firsts = flat(ptr)
    bounds = split_rows(firsts)
    shared = []  # (row of spill, first node, size) of each graph that a part starts inside
    for row, (start, stop) in enumerate(pairwise(bounds[1:])):
        graph = np.searchsorted(firsts, start, side="right") - 1
        if firsts[graph] < start < stop:
            shared.append((row, firsts[graph], firsts[graph + 1] - firsts[graph]))
    spill = qkv.new_empty(len(bounds) - 2, max((size for _, _, size in shared), default=0), 2, *qkv.shape[2:])
    launch(
        attention_kernels.backward,
        attention_kernels.backward_threaded,
        bounds,
        *_attention_arguments(qkv, bias, ptr, pair_ptr, seed, dropout),
        *map(flat, (out, stats, grad_out, grad_qkv, grad_bias)),
        spill.flatten(1).numpy(),
    )
    for row, first, size in shared:
        grad_qkv[first : first + size, 1:] += spill[row, :size]
    return grad_qkv, grad_bias


@_attention_backward.register_fake
def _(qkv: Tensor, bias: Tensor | None, *others: Any) -> tuple[Tensor, Tensor]:
    return _attention_gradients(qkv, bias, wants_bias=others[-1])


def _attention_gradients(qkv: Tensor, bias: Tensor | None, wants_bias: bool) -> tuple[Tensor, Tensor]:
    return qkv.new_empty(qkv.shape), qkv.new_empty(bias.shape if bias is not None and wants_bias else (0,))


def _save_attention(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    ctx.save_for_backward(*inputs[:-1], *output)
    ctx.dropout = inputs[-1]


def _differentiate_attention(ctx: Any, grad_out: Tensor, _: Tensor) -> tuple[Tensor | None, ...]:
    wants_bias = ctx.needs_input_grad[1]
    grad_qkv, grad_bias = _attention_backward(*ctx.saved_tensors, grad_out, ctx.dropout, wants_bias)
    return grad_qkv, grad_bias if wants_bias else None, None, None, None, None


def _refuse_second_derivative(*_: Any) -> None:
    raise RuntimeError(
        "The fused attention kernel has no second derivative. Run the forward pass within "
        "pyg_ext.ops.use_backend('portable') and torch.nn.attention.sdpa_kernel(SDPBackend.MATH)."
    )


attention.register_autograd(_differentiate_attention, setup_context=_save_attention)
_attention_backward.register_autograd(_refuse_second_derivative)


@torch.library.custom_op("pyg_ext::path_mean", mutates_args=(), device_types="cpu")
def path_mean(source: Tensor, graph: list[Tensor], shape: list[int], transpose: bool) -> Tensor:
    """Maps terms, `[E, max_hops, heads]`, to pairs, `[P, heads]`, or back if `transpose`. `shape` is the result's.

    `graph` is `[ptr, hops]` for one path per pair, and `[ptr, pair_ptr, starts, targets, columns]` for all paths.
    """
    ptr, *indices = (tensor.contiguous().numpy() for tensor in graph)
    bounds = split_rows(ptr)
    result = source.new_zeros(len(bounds) - 1, *shape) if transpose else source.new_empty(shape)
    terms, pairs = (result, source) if transpose else (source.detach().contiguous()[None], result)
    _, _, max_hops, heads = terms.shape
    arguments = heads, terms.flatten(1).numpy(), flat(pairs), transpose
    if len(indices) == 1:
        bounds = np.linspace(0, len(pairs), len(bounds)).astype(np.int64)
        launch(path_kernels.one_path, path_kernels.one_path_threaded, bounds, *indices, *arguments)
    else:
        launch(path_kernels.all_paths, path_kernels.all_paths_threaded, bounds, ptr, *indices, max_hops, *arguments)
    return result.sum(0) if transpose else result


@path_mean.register_fake
def _(source: Tensor, graph: list[Tensor], shape: list[int], transpose: bool) -> Tensor:
    return source.new_empty(shape)


def _save_path_mean(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    source, graph, _, ctx.transpose = inputs
    ctx.source_shape = list(source.shape)
    ctx.save_for_backward(*graph)


def _differentiate_path_mean(ctx: Any, grad: Tensor) -> tuple[Any, ...]:
    graph = list(ctx.saved_tensors)
    return path_mean(grad, graph, ctx.source_shape, not ctx.transpose), [None] * len(graph), None, None


path_mean.register_autograd(_differentiate_path_mean, setup_context=_save_path_mean)


@torch.library.custom_op("pyg_ext::lookup", mutates_args=(), device_types="cpu")
def lookup(source: Tensor, rows: Tensor, table_rows: int, transpose: bool) -> Tensor:
    """Maps a table to the sums of its `rows`, or back if `transpose`."""
    indices, width = rows.contiguous().numpy(), source.size(1)
    if indices.size and not 0 <= indices.min() <= indices.max() < table_rows:
        raise IndexError(f"A row outside the table's {table_rows} was asked for")
    result = source.new_zeros(table_rows, width) if transpose else source.new_empty(len(rows), width)
    (lookup_kernels.scatter if transpose else lookup_kernels.gather)(indices, width, flat(source), flat(result))
    return result


@lookup.register_fake
def _(source: Tensor, rows: Tensor, table_rows: int, transpose: bool) -> Tensor:
    return source.new_empty(table_rows if transpose else rows.size(0), source.size(1))


def _save_lookup(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    _, rows, ctx.table_rows, ctx.transpose = inputs
    ctx.save_for_backward(rows)


def _differentiate_lookup(ctx: Any, grad: Tensor) -> tuple[Tensor, None, None, None]:
    return lookup(grad, *ctx.saved_tensors, ctx.table_rows, not ctx.transpose), None, None, None


lookup.register_autograd(_differentiate_lookup, setup_context=_save_lookup)
