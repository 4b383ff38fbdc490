"""CUDA graphs. Python takes longer to launch a step's small kernels than a GPU takes to run them."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import torch
from torch import Tensor

type Losses = dict[str, Tensor]

_MOST_GRAPHS = 512
_ROOM = 1.5  # Graphs keep a step's working memory for themselves, so this many times its peak must be free.


def _swapped(value: Any, swap: Callable[[Tensor], Tensor]) -> Any:
    """`value`, with another in place of each of the GPU's tensors in its tuples and data classes."""
    if isinstance(value, Tensor):
        return swap(value) if value.is_cuda else value
    if isinstance(value, tuple):
        return getattr(value, "_make", tuple)(_swapped(part, swap) for part in value)
    if dataclasses.is_dataclass(value):
        return type(value)(*(_swapped(getattr(value, field.name), swap) for field in dataclasses.fields(value)))  # type: ignore[misc]
    return value


class _Recording(NamedTuple):
    graph: torch.cuda.CUDAGraph
    names: list[str]
    losses: Tensor


class Replays:
    """Takes steps on one GPU. Each set of shapes is run once as usual, then recorded, and from then on replayed."""

    def __init__(self, optimizers: Sequence[torch.optim.Optimizer]) -> None:
        self._optimizers = optimizers  # Restoring one replaces its groups.
        self._rates = [group["lr"] for optimizer in optimizers for group in optimizer.param_groups]
        self._factor = torch.ones((), device="cuda")
        self._rng = torch.cuda.default_generators[torch.cuda.current_device()]  # The one that every graph follows.
        self._stream, self._pool = torch.cuda.Stream(), torch.cuda.graph_pool_handle()
        self._inputs: dict[Hashable, Tensor] = {}
        self._met: set[Hashable] = set()
        self.recordings: dict[Hashable, _Recording] = {}

    def step[Given](
        self,
        phase: int,
        learn: Callable[[Given, torch.Generator], Losses],
        given: Given,
        rng: torch.Generator,
        factor: float,
    ) -> Losses:
        """As `learn(given, rng)`, with `factor` on the learning rates."""
        tensors: list[Tensor] = []

        def note(tensor: Tensor) -> Tensor:
            tensors.append(tensor)
            return tensor

        _swapped(given, note)
        forms = [(place, tensor.shape, tensor.dtype) for place, tensor in enumerate(tensors)]
        if (key := (phase, *forms)) not in self.recordings:
            if key not in self._met or not self._has_room():
                self._met.add(key)
                return learn(given, rng)
            for form, tensor in zip(forms, tensors, strict=True):
                self._inputs.setdefault(form, torch.empty_like(tensor))
            fixed = map(self._inputs.__getitem__, forms)
            given = _swapped(given, lambda _: next(fixed))
            self.recordings[key] = self._record(lambda: learn(given, self._rng))

        for form, tensor in zip(forms, tensors, strict=True):
            self._inputs[form].copy_(tensor)
        self._factor.fill_(factor)
        graph, names, losses = self.recordings[key]
        callers = self._rng.get_state()
        self._rng.set_state(rng.get_state())
        graph.replay()
        self._rng.set_state(callers)
        return dict(zip(names, losses.clone(), strict=True))  # The next graph may use the same memory.

    def _has_room(self) -> bool:
        free, _ = torch.cuda.mem_get_info()
        return len(self.recordings) < _MOST_GRAPHS and free > _ROOM * torch.cuda.max_memory_allocated()

    def _record(self, learn: Callable[[], Losses]) -> _Recording:
        graph = torch.cuda.CUDAGraph()
        groups = [group for optimizer in self._optimizers for group in optimizer.param_groups]
        with self._recording(graph):
            for group, rate in zip(groups, self._rates, strict=True):
                group |= {"lr": rate * self._factor, "capturable": True}
            losses = learn()
            values = torch.stack([loss.float() for loss in losses.values()]) if losses else self._factor.new_empty(0)
        for group, rate in zip(groups, self._rates, strict=True):
            group |= {"lr": rate, "capturable": False}
        return _Recording(graph, list(losses), values)

    @contextmanager
    def _recording(self, graph: torch.cuda.CUDAGraph) -> Iterator[None]:
        """`torch.cuda.graph` would also wait for the GPU and empty its cache, each time that a new shape is met."""
        self._stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(self._stream):
            graph.capture_begin(self._pool, capture_error_mode="thread_local")
            try:
                yield
            finally:
                graph.capture_end()
        torch.cuda.current_stream().wait_stream(self._stream)
