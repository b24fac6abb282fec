"""A model as a torch.export program, which needs nothing but torch to run."""

from pathlib import Path

import torch


def as_cached(activations: tuple[torch.Tensor, ...]) -> list[torch.Tensor]:
    """The model was trained, and is scored, on activations that were stored in 16 bits."""
    return [part.half().float() for part in activations]


def save_program(program: torch.export.ExportedProgram, path: Path) -> None:
    # They name files on this machine.
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with path.open("wb") as file:
        torch.export.save(program, file)
