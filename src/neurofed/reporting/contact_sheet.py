"""Pages of small captioned pictures, on which a flipped or empty scan stands out."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw, ImageFont

COLUMNS, ROWS = 12, 30
TILE_PIXELS = 96
_CELL = (TILE_PIXELS + 4, TILE_PIXELS + 28)
_CAPTION_LETTERS = 16


def _load_font() -> ImageFont.FreeTypeFont:
    """Return matplotlib's default font, which covers more scripts than Pillow's."""
    from matplotlib import get_data_path

    path = Path(get_data_path(), "fonts/ttf/DejaVuSansMono.ttf")
    return ImageFont.truetype(path, 10, layout_engine=ImageFont.Layout.BASIC)


class ContactSheet:
    """Each page is written as it fills, so memory does not grow with the data."""

    def __init__(self, folder: Path, heading: str, name: str = "contact") -> None:
        self.pages, self._name = 0, name
        self._folder = folder
        self._heading = heading
        self._tiles: list[tuple[str, Image.Image]] = []

    def __enter__(self) -> "ContactSheet":
        return self

    def __exit__(self, *_: object) -> None:
        self.end_page()

    def add(self, caption: str, pixels: np.ndarray | None) -> None:
        if pixels is None:
            tile = Image.new("RGB", (TILE_PIXELS, TILE_PIXELS), "darkred")
        else:
            tile = Image.fromarray(pixels)
            tile.thumbnail((TILE_PIXELS, TILE_PIXELS))
        self._tiles.append((caption, tile))
        if len(self._tiles) == COLUMNS * ROWS:
            self.end_page()

    def end_page(self) -> None:
        if not self._tiles:
            return
        top = 20
        rows = -(-len(self._tiles) // COLUMNS)
        page = Image.new("RGB", (COLUMNS * _CELL[0], top + rows * _CELL[1]), "#303030")
        pen, font = ImageDraw.Draw(page), _load_font()
        pen.text((2, 4), self._heading, font=font)
        for index, (caption, tile) in enumerate(self._tiles):
            left, upper = index % COLUMNS * _CELL[0] + 2, top + index // COLUMNS * _CELL[1]
            page.paste(tile, (left, upper))
            for line, text in enumerate(caption.split("\n", 1)):
                pen.text(
                    (left, upper + TILE_PIXELS + 1 + 11 * line),
                    text[-_CAPTION_LETTERS:].replace("\n", " "),
                    font=font,
                )
        self.pages += 1
        page.save(self._folder / f"{self._name}-{self.pages:03}.png", compress_level=1)
        self._tiles.clear()
