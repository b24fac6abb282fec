"""A picture of the region and the slices behind a case's score."""

from collections.abc import Mapping
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from ...imaging.planes import PLANES
from ...imaging.prepared import PreparedCase
from ...training.device_model import Activations
from .scorer import CaseScorer
from .views import greys_of, outlined

MOST_SLICES = 8
_TILE, _LINE = 192, 18


def write_explanation(
    path: Path,
    heading: str,
    scorer: CaseScorer,
    prepared: PreparedCase,
    stacks: Mapping[str, Activations],
    label: int,
) -> None:
    """A row for each sequence, with the slices that weigh most, each scored alone for `label`."""
    greys, row = greys_of(prepared, scorer.metadata.volumes), _TILE + 3 * _LINE
    page = Image.new("RGB", (MOST_SLICES * _TILE, 2 * _LINE + len(stacks) * row), "#202020")
    pen, font = ImageDraw.Draw(page), ImageFont.load_default(13)
    region = "Yellow is the region whose features are pooled. " * (prepared.focus is not None)
    guide = f"{region}The patient's right is on the left. Slices are numbered from the bottom."
    pen.multiline_text((4, 2), f"{heading}\n{guide}", font=font)
    for index, (sequence, stack) in enumerate(stacks.items()):
        top, weights = 2 * _LINE + index * row, stack[-1][:, 0].astype(float)
        places = np.flatnonzero(scorer.slice_weights(prepared.volumes[sequence], prepared.focus))
        # Of slices that weigh the same, those in the middle are shown.
        order = np.lexsort((abs(np.arange(len(weights)) - len(weights) / 2), -weights))
        shown = sorted(order[:MOST_SLICES])
        alone = scorer.probabilities(sequence, [[part[[i]] for part in stack] for i in shown])
        whole = scorer.probabilities(sequence, [stack])[0, label]
        title = f"{sequence}: {whole:.2f} before calibration, from {len(weights)} slices"
        pen.text((4, top + 3), title, font=font, fill="#ffd200")
        for column, (i, scores) in enumerate(zip(shown, alone, strict=True)):
            pixels = outlined(
                greys[sequence], [None, prepared.focus], PLANES.index("axial"), places[i], _TILE
            )
            page.paste(Image.fromarray(pixels), (column * _TILE, top + _LINE + 2))
            share = weights[i] / weights.sum()
            caption = f"Slice {places[i] + 1}, weight {share:.0%}\nAlone: {scores[label]:.2f}"
            pen.multiline_text(
                (column * _TILE + 4, top + _LINE + _TILE + 3), caption, font=font, spacing=1
            )
    page.save(path, compress_level=1)
