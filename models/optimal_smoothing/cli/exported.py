"""A `torch.export` file as an ordinary module."""

import io
import sys
from typing import Any

import torch
from torch import Tensor, nn
from torch.export.passes import move_to_device_pass

from optimal_smoothing.errors import SmoothingError


class ExportedModel(nn.Module):
    """A `torch.export` archive as a module that can be pickled, and that takes batches of any size.

    `input_shape` is the shape of one input, or None if the export leaves one of its axes open.
    """

    def __init__(self, archive: bytes, device: str) -> None:
        super().__init__()
        self._archive, self._device = archive, device
        program = move_to_device_pass(torch.export.load(io.BytesIO(archive)), device)
        names = program.graph_signature.user_inputs
        if len(names) != 1:
            raise SmoothingError(f"The export takes {len(names)} arguments. It must take one batch alone.")
        example = next(node for node in program.graph.nodes if node.name == names[0]).meta["val"]
        if not example.is_floating_point() or example.ndim < 2:
            raise SmoothingError(
                f"The export takes {example.dtype} of shape {tuple(example.shape)}. "
                "Export the model on a floating-point batch, (count, *shape)."
            )
        batch, *axes = example.shape
        self.input_shape = tuple(axes) if all(isinstance(size, int) for size in axes) else None
        if isinstance(batch, int):
            self._smallest = self._largest = batch
        else:
            allowed = program.range_constraints[batch.node.expr]
            self._smallest, self._largest = int(allowed.lower), int(min(allowed.upper, sys.maxsize))
        self.net = program.module()
        for layer in self.modules():
            layer.training = False

    def forward(self, batch: Tensor) -> Any:
        if self.input_shape:
            # A scheme may have been fitted on flat inputs, with another form of the network.
            batch = batch.reshape(len(batch), *self.input_shape)
        if self._smallest <= len(batch) <= self._largest:
            return self.net(batch)
        return torch.cat([self._padded(part) for part in torch.split(batch, self._largest)])

    def _padded(self, part: Tensor) -> Tensor:
        filler = part[:1].expand(max(0, self._smallest - len(part)), *part.shape[1:])
        result = self.net(torch.cat([part, filler]))
        scores = result.get("logits", result) if isinstance(result, dict) else result
        if not isinstance(scores, Tensor):
            raise SmoothingError(f"The export must return one tensor, not a {type(scores).__name__}.")
        return scores.reshape(len(part) + len(filler), -1)[: len(part)]

    def train(self, mode: bool = True) -> "ExportedModel":
        """The graph keeps the mode that it was exported in."""
        return self

    def __reduce__(self) -> tuple[Any, ...]:
        return ExportedModel, (self._archive, self._device)
