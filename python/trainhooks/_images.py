"""Tensors, arrays, PIL images and Matplotlib figures as PNG files."""

import importlib
import io
import math
from typing import Any

from ._values import is_tensor, loaded

CHANNELS = (1, 3, 4)
PNG_MODES = ("1", "L", "LA", "P", "RGB", "RGBA")


def is_picture(value: object) -> bool:
    """Whether it can be nothing but an image."""
    pil = loaded("PIL.Image")
    return hasattr(value, "savefig") or bool(pil and isinstance(value, pil.Image))


def as_batch(name: str, pixels: Any, channels_first: bool) -> Any:
    """Images by rows, columns and channels. `channels_first` decides where both ways would fit."""
    if pixels.ndim in (3, 4) and pixels.size:
        fits_first, fits_last = pixels.shape[-3] in CHANNELS, pixels.shape[-1] in CHANNELS
        batch = pixels.reshape(-1, *pixels.shape[-3:])
        if fits_first and (channels_first or not fits_last):
            return batch.transpose(0, 2, 3, 1)
        if fits_last:
            return batch
    if pixels.ndim in (2, 3) and pixels.size:
        return pixels.reshape(-1, *pixels.shape[-2:], 1)
    raise ValueError(
        f"the image {name!r} has the shape {list(pixels.shape)}; give it a height, a width and 1, "
        "3 or 4 channels, or a batch of such images"
    )


def as_bytes(pixels: Any) -> Any:
    """Fractions span 0 to 1, and integers 0 to 255. Values beyond that are stretched to fit."""
    numpy = loaded("numpy")
    low, high = 0.0, 255.0 if pixels.dtype.kind in "iu" else 1.0
    pixels = pixels.astype("float64")
    finite = pixels[numpy.isfinite(pixels)]
    if finite.size and (finite.min() < low or finite.max() > high):
        low, high = min(low, finite.min()), finite.max()
    scaled = numpy.nan_to_num((pixels - low) / (high - low or 1)).clip(0, 1)
    return (255 * scaled).round().astype("uint8")


def tiled(batch: Any) -> Any:
    count, height, width, channels = batch.shape
    columns = math.ceil(math.sqrt(count))
    rows = math.ceil(count / columns)
    batch = loaded("numpy").pad(batch, [(0, rows * columns - count), (0, 0), (0, 0), (0, 0)])
    grid = batch.reshape(rows, columns, height, width, channels).transpose(0, 2, 1, 3, 4)
    grid = grid.reshape(rows * height, columns * width, channels)
    return grid[..., 0] if channels == 1 else grid


def pixels_of(name: str, image: Any) -> Any:
    if is_tensor(image):
        image = (image.float() if image.is_floating_point() else image).numpy(force=True)
    pixels = importlib.import_module("numpy").asarray(image)
    if pixels.dtype.kind in "OSUc":
        raise TypeError(
            f"the image {name!r} was given a {type(image).__name__}; give a tensor or an array of "
            "real numbers, a PIL image, a Matplotlib figure or a PNG file's bytes"
        )
    return pixels


def png_of(name: str, image: Any) -> bytes:
    if isinstance(image, bytes | bytearray | memoryview):
        return bytes(image)
    file = io.BytesIO()
    if hasattr(image, "savefig"):
        image.savefig(file, format="png")
        return file.getvalue()
    if is_picture(image) and image.mode not in PNG_MODES and len(image.getbands()) > 1:
        image = image.convert("RGB")
    if not is_picture(image) or image.mode not in PNG_MODES:
        batch = as_batch(name, pixels_of(name, image), channels_first=is_tensor(image))
        image = importlib.import_module("PIL.Image").fromarray(tiled(as_bytes(batch)))
    image.save(file, format="png")
    return file.getvalue()
