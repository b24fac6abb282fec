"""Where a site computes, and at what precision."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from typing import TypeVar

import torch

from ..errors import NeurofedError
from ..settings.site import SiteSettings
from ..workers import read_ahead
from .threads import set_local_thread_count

T = TypeVar("T")
R = TypeVar("R")

# A small batch stays in the processor's cache, and a large one keeps a GPU busy.
_PIXELS_AT_ONCE = {"cpu": 8 * 128 * 128, "cuda": 256 * 128 * 128}
# Training all of EfficientNet-B3 keeps about 4 kB for each pixel, and half that on a GPU.
_PIXELS_TRAINED_AT_ONCE = {"cpu": 16 * 128 * 128, "cuda": 192 * 128 * 128}
# The scale restarts each round, so it must be low enough not to skip the first steps.
_LOSS_SCALE = 2.0**10


@dataclass(frozen=True)
class Device:
    """Where torch computes, and in what precision."""

    place: torch.device
    # The 16-bit type that layers compute in, if any.
    half: torch.dtype | None = None
    slices_at_once: int | None = None

    @property
    def is_quick_in_bfloat16(self) -> bool:
        """A processor without AVX-512 BF16, which comes with AMX too, would be slower in it."""
        return self.place.type == "cpu" and torch.cpu._is_avx512_bf16_supported()

    def autocast(self) -> torch.autocast:
        return torch.autocast(self.place.type, self.half, enabled=self.half is not None)

    def scaler(self) -> torch.amp.GradScaler:
        return torch.amp.GradScaler(
            self.place.type, _LOSS_SCALE, enabled=self.half == torch.float16
        )

    def try_out(self) -> None:
        """Torch can see a GPU that its build, or the driver, cannot use."""
        try:
            with self.autocast():
                layer = torch.nn.Conv2d(1, 4, 3).to(self.place)
                layer(torch.ones(2, 1, 8, 8, device=self.place)).sum().backward()
            layer.weight.sum().item()
        except RuntimeError as error:
            raise NeurofedError(
                f"Torch cannot compute on {self.place}: {error}. Check the driver, or set the "
                "device to cpu in site.yaml."
            ) from None

    def at_once(self, pixels: int) -> int:
        """How many images of this many pixels to run together."""
        return max(1, _PIXELS_AT_ONCE[self.place.type] // pixels)

    def in_batches(
        self, work: Callable[[Sequence[T]], R], items: Sequence[T], size: int
    ) -> Iterator[R]:
        batches = [items[start : start + size] for start in range(0, len(items), size)]
        return self.each(work, batches, len(batches))

    def each(self, work: Callable[[T], R], items: Iterable[T], most: int) -> Iterator[R]:
        """Each item's result, in order, working on up to `most` at a time.

        A core for each item is quicker than all cores on every layer.
        """
        if (worker_count := self._count_workers(most)) < 2:
            return map(work, items)
        return read_ahead(self.limit_threads(work, most), items, worker_count)

    def limit_threads(self, work: Callable[[T], R], max_workers: int) -> Callable[[T], R]:
        """Return `work` limited to one worker's share of the current thread's torch threads.

        Call the result only in a worker thread, since that thread keeps the limit.
        """
        thread_count = torch.get_num_threads() // self._count_workers(max_workers)

        def run_limited(item: T) -> R:
            set_local_thread_count(thread_count)
            return work(item)

        return run_limited

    def _count_workers(self, max_workers: int) -> int:
        return max(1, min(torch.get_num_threads(), max_workers)) if self.place.type == "cpu" else 1

    def trained_at_once(self, pixels: int) -> int:
        return self.slices_at_once or max(2, _PIXELS_TRAINED_AT_ONCE[self.place.type] // pixels)


def free_gpu_bytes(site: SiteSettings) -> int | None:
    """None if the site computes on its processor."""
    place = open_device(site).place
    return torch.cuda.mem_get_info(place)[0] if place.type == "cuda" else None


def open_device(site: SiteSettings) -> Device:
    """Choose the device and set up torch for it."""
    if site.threads:
        torch.set_num_threads(site.threads)
    torch.backends.cudnn.deterministic = True
    automatic = "cuda" if site.device == "auto" and torch.cuda.is_available() else "cpu"
    place = torch.device(automatic if site.device == "auto" else site.device)
    if place.type == "cuda" and (place.index or 0) >= torch.cuda.device_count():
        raise NeurofedError(
            f"The device is set to {site.device}, but torch sees {torch.cuda.device_count()} "
            "CUDA devices. Check the driver, or set the device to cpu."
        )
    usual = torch.float16 if place.type == "cuda" else None
    return Device(place, torch.bfloat16 if site.bfloat16 else usual, site.slices_at_once)
