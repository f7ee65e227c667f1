"""The operators that PyTorch has no single call for. A program gets only those that it uses."""

import numpy as np
import torch
import torch.nn.functional as F


def from_start(indices: torch.Tensor, size: int) -> torch.Tensor:
    """Makes negative indices count from the start."""
    return torch.where(indices < 0, indices + size, indices).long()


def gather_nd(x: torch.Tensor, indices: torch.Tensor, batch_dims: int) -> torch.Tensor:
    """The slice at each tuple of indices. The first `batch_dims` axes are shared."""
    batches = [
        torch.arange(size, device=x.device).reshape(-1, *[1] * (indices.ndim - axis - 2))
        for axis, size in enumerate(x.shape[:batch_dims])
    ]
    return x[(*batches, *indices.unbind(-1))]


def scatter_nd(
    x: torch.Tensor, indices: torch.Tensor, updates: torch.Tensor, reduce: str
) -> torch.Tensor:
    """Combines each update with the slice at its tuple of indices."""
    places = torch.arange(x.numel(), device=x.device).reshape(x.shape)[indices.unbind(-1)]
    return x.flatten().scatter_reduce(0, places.flatten(), updates.flatten(), reduce).view(x.shape)


def pad_with(x: torch.Tensor, pads: list[list[int]], value: torch.Tensor) -> torch.Tensor:
    """Pads with a value that is a tensor."""
    flat = [size for pair in reversed(pads) for size in pair]
    return torch.where(F.pad(torch.ones_like(x, dtype=torch.bool), flat), F.pad(x, flat), value)


def pad_from(x: torch.Tensor, pads: list[list[int]], mode: str) -> torch.Tensor:
    """Pads any axes with their own elements, in one of NumPy's modes."""
    for axis, pair in enumerate(pads):
        if any(pair):
            places = np.pad(np.arange(x.shape[axis]), pair, mode)  # type: ignore[call-overload]
            x = x.index_select(axis, torch.from_numpy(places).to(x.device))
    return x


def average_pool(
    x: torch.Tensor,
    kernel: list[int],
    strides: list[int],
    dilations: list[int],
    pads: list[int],
    count_include_pad: bool,
) -> torch.Tensor:
    """An average pool with dilations, or with pads that differ between the ends."""

    def sums(x: torch.Tensor) -> torch.Tensor:
        for axis, (taps, stride, dilation) in enumerate(
            zip(kernel, strides, dilations, strict=True), start=2
        ):
            x = x.unfold(axis, (taps - 1) * dilation + 1, stride)[..., ::dilation].sum(-1)
        return x

    counts = F.pad(torch.ones_like(x[:1, :1]), pads, value=float(count_include_pad))
    return sums(F.pad(x, pads)) / sums(counts)


def exclusive_cumsum(x: torch.Tensor, dim: int) -> torch.Tensor:
    """The sum of the elements before each one."""
    shifted = torch.cat([torch.zeros_like(x.narrow(dim, 0, 1)), x], dim)
    return shifted.narrow(dim, 0, x.shape[dim]).cumsum(dim, dtype=x.dtype)


def top_k(x: torch.Tensor, k: int, dim: int, largest: bool) -> tuple[torch.Tensor, torch.Tensor]:
    """Unlike `torch.topk`, this keeps equal elements in order."""
    values, indices = x.sort(dim=dim, descending=largest, stable=True)
    return values.narrow(dim, 0, k), indices.narrow(dim, 0, k)
