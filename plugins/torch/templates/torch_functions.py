"""The operators that PyTorch has no single call for. A program gets only those that it uses."""

from collections.abc import Callable

import numpy as np
import torch
import torch.nn.functional as F


def require(condition: bool, text: str) -> None:
    if not condition:
        raise ValueError(f"the inputs' sizes do not meet `{text}`")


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


def unroll(
    cell: Callable[..., list[torch.Tensor]],
    x: torch.Tensor,
    weight: torch.Tensor,
    bias: torch.Tensor,
    lengths: torch.Tensor,
    initial: list[torch.Tensor],
    reverse: list[bool],
) -> tuple[torch.Tensor, ...]:
    """Runs `cell(direction, gates, *states)` over time. Gives every output and the last states."""
    outputs, finals = [], []
    for direction, backwards in enumerate(reverse):
        gates = F.linear(x, weight[direction], bias[direction].chunk(2)[0])
        states, steps = [state[direction] for state in initial], {}
        for time in sorted(range(len(x)), reverse=backwards):
            is_live = (time < lengths).unsqueeze(-1)
            pairs = zip(cell(direction, gates[time], *states), states, strict=True)
            states = [torch.where(is_live, new, old) for new, old in pairs]
            steps[time] = torch.where(is_live, states[0], 0)
        outputs.append(torch.stack([steps[time] for time in range(len(x))]))
        finals.append(torch.stack(states))
    return torch.stack(outputs, dim=1), *torch.stack(finals, dim=1)


def rnn(*operands: torch.Tensor, reverse: list[bool]) -> tuple[torch.Tensor, ...]:
    """ONNX's RNN, with its operands."""
    x, weight, recurrence, bias, lengths, initial = operands

    def cell(way: int, gates: torch.Tensor, state: torch.Tensor) -> list[torch.Tensor]:
        return [torch.tanh(gates + F.linear(state, recurrence[way], bias[way].chunk(2)[1]))]

    return unroll(cell, x, weight, bias, lengths, [initial], reverse)


def gru(
    *operands: torch.Tensor, reverse: list[bool], linear_before_reset: bool
) -> tuple[torch.Tensor, ...]:
    """ONNX's GRU, with its operands."""
    x, weight, recurrence, bias, lengths, initial = operands

    def cell(way: int, gates: torch.Tensor, state: torch.Tensor) -> list[torch.Tensor]:
        own = F.linear(state, recurrence[way], bias[way].chunk(2)[1])
        update, reset, _ = torch.sigmoid(gates + own).chunk(3, dim=-1)
        if linear_before_reset:
            carried = reset * own.chunk(3, dim=-1)[2]
        else:
            carried = F.linear(reset * state, recurrence[way].chunk(3)[2], bias[way].chunk(6)[5])
        return [torch.lerp(torch.tanh(gates.chunk(3, dim=-1)[2] + carried), state, update)]

    return unroll(cell, x, weight, bias, lengths, [initial], reverse)


def lstm(*operands: torch.Tensor, reverse: list[bool]) -> tuple[torch.Tensor, ...]:
    """ONNX's LSTM, with its operands."""
    x, weight, recurrence, bias, lengths, *initial = operands[:7]

    def cell(way: int, gates: torch.Tensor, *states: torch.Tensor) -> list[torch.Tensor]:
        state, memory = states
        gates = gates + F.linear(state, recurrence[way], bias[way].chunk(2)[1])
        write, read, keep, new = gates.chunk(4, dim=-1)
        peeps = operands[7][way].chunk(3) if len(operands) > 7 else (0, 0, 0)
        write, keep = (write + peeps[0] * memory).sigmoid(), (keep + peeps[2] * memory).sigmoid()
        memory = keep * memory + write * new.tanh()
        return [(read + peeps[1] * memory).sigmoid() * memory.tanh(), memory]

    return unroll(cell, x, weight, bias, lengths, initial, reverse)
