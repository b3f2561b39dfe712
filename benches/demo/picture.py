"""Reading, making and writing pictures. The pipeline takes one RGBA pixel in each 32-bit word."""

import math
import warnings
from pathlib import Path

import numpy as np
import numpy.typing as npt
from PIL import Image, ImageFilter, ImageOps, UnidentifiedImageError

from ..errors import Problem

Pixels = npt.NDArray[np.uint32]
SUFFIXES = (".png", ".jpg", ".jpeg")


def read(path: Path) -> Image.Image:
    """Gives any PNG or JPEG as 8-bit RGBA, the right way up."""
    try:
        with warnings.catch_warnings():
            # A large picture is the user's own choice; Pillow still refuses an absurd one.
            warnings.simplefilter("ignore", Image.DecompressionBombWarning)
            with Image.open(path, formats=["PNG", "JPEG"]) as file:
                picture = ImageOps.exif_transpose(file)
    except UnidentifiedImageError:
        raise Problem(f"{path} is not a PNG or JPEG picture") from None
    except (OSError, SyntaxError, ValueError, Image.DecompressionBombError) as error:
        raise Problem(f"can't read {path}: {getattr(error, 'strerror', '') or error}") from None

    if picture.mode.startswith("I"):
        # `convert` would clip 16-bit grey to 255, and not scale it.
        picture = Image.fromarray((np.asarray(picture) >> 8).astype(np.uint8))
    result = picture.convert("RGBA")
    if picture.mode not in ("RGB", "RGBA", "P"):
        result.info.pop("icc_profile", None)  # It describes channels that are gone.
    return result


def shrink_to(picture: Image.Image, most_pixels: int) -> Image.Image:
    factor = math.sqrt(most_pixels / (picture.width * picture.height))
    width, height = (max(1, int(side * factor)) for side in picture.size)
    return picture.resize((width, height), Image.Resampling.LANCZOS)


def generate(width: int = 1920, height: int = 1080) -> Image.Image:
    """Hazy ridges under a clouded sky: faint detail at every scale, and a few strong edges."""
    random = np.random.default_rng(5)

    def clouds(cells: int, octaves: int, roughness: float) -> npt.NDArray[np.float32]:
        total = np.zeros((height, width), np.float32)
        for octave in range(octaves):
            coarse = random.standard_normal((cells << octave, cells << octave), np.float32)
            smooth = Image.fromarray(coarse).resize((width, height), Image.Resampling.BICUBIC)
            total += np.asarray(smooth) * roughness**octave
        return total

    down = np.linspace(0, 1, height, dtype=np.float32)[:, None, None]
    haze = np.array([226, 204, 184])
    scene = haze + (np.array([96, 140, 196]) - haze) * np.clip(1 - 1.8 * down, 0, 1)
    scene = scene + 7 * clouds(6, 6, 0.6)[..., None]
    for nearness in (0.3, 0.5, 0.7, 0.9):
        skyline = 0.25 + 0.55 * nearness + 0.04 * clouds(5, 7, 0.5)[0, :, None]
        rock = haze + (np.array([46, 72, 66]) - haze) * nearness
        scene = np.where(down > skyline, rock + 3.5 * clouds(20, 6, 0.8)[..., None], scene)
    picture = Image.fromarray(scene.clip(0, 255).astype(np.uint8))
    return picture.filter(ImageFilter.GaussianBlur(0.7)).convert("RGBA")


def to_pixels(picture: Image.Image) -> Pixels:
    return np.array(picture).view("<u4")[..., 0]


def to_channels(pixels: Pixels) -> npt.NDArray[np.uint8]:
    return pixels[..., None].view(np.uint8)


def write(path: Path, pixels: Pixels, original: Image.Image) -> None:
    channels = to_channels(pixels)
    picture = Image.fromarray(channels)
    if path.suffix.lower() != ".png" or channels[..., 3].min() == 255:
        picture = picture.convert("RGB")
    try:
        picture.save(
            path, quality=92, compress_level=3, icc_profile=original.info.get("icc_profile")
        )
    except (OSError, ValueError) as error:
        raise Problem(f"can't write {path}: {getattr(error, 'strerror', '') or error}") from None
