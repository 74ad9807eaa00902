"""The images that rows show: whether they can be read, and their pixels."""

import base64
import contextlib
import functools
import hashlib
import io
import re
import warnings
from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import TYPE_CHECKING

from dayfly.errors import UsageError, install_hint

if TYPE_CHECKING:
    from PIL.Image import Image as Picture

Size = tuple[int, int]
# Pillow reads some others by running a program.
_FORMATS = ("JPEG", "PNG", "WEBP", "GIF", "BMP", "TIFF", "AVIF", "PPM", "JPEG2000")
_DATA_URL = re.compile(r"data:[^,]*;base64,|(?=(?:/9j/|iVBORw0KGgo|R0lGOD|UklGR)[^.]{24,}$)")
_ORIENTATION, _ON_ITS_SIDE = 0x0112, (5, 6, 7, 8)


@dataclass(frozen=True)
class Image:
    source: str | bytes  # a path as the row gives it, or the file's content
    path: Path | None = None  # where that path leads
    size: Size | None = None  # upright. None until it is found, and if only the machine will have it
    sha256: str = ""

    @property
    def key(self) -> str:
        """The same on any machine, and under any name."""
        return self.sha256 or (self.source if isinstance(self.source, str) else _digest(self.source))


def of(value: object, name: str) -> Image:
    """From one item of an `images` column, or the value of an image part: a path, a URL or a struct."""
    if isinstance(value, dict):
        value = value.get("bytes") or value.get("path") or value.get("url")
    if not (value and isinstance(value, str | bytes)):
        raise UsageError(f"`{name}` is not an image", "Give a file's path, or its content as a data URL.")
    if isinstance(value, bytes):
        return Image(value)
    if start := _DATA_URL.match(value):
        try:
            return Image(base64.b64decode(value[start.end() :]))
        except ValueError:
            raise UsageError(f"`{name}` is not valid base64", "Encode the whole image again.") from None
    if re.match(r"\w+://", path := value.removeprefix("file://")):
        hint = "Download the images to a folder beside the rows, and give their paths."
        raise UsageError(f"`{name}` is a web address, whose image could change or vanish during a run", hint)
    return Image(path)


def checked(image: Image, path: Path | None = None) -> Image:
    """With its size and hash, once it is known to be readable. `path` is where its name leads."""
    with _explained(image):
        if isinstance(image.source, bytes):
            return replace(image, size=_checked_size(image.source), sha256=_digest(image.source))
        assert path
        about = path.stat()
        return Image(image.source, path, *_checked_file(path, about.st_mtime_ns, about.st_size))


def pixels(image: Image) -> "Picture":
    """Upright and in RGB, as a viewer shows it on a white page."""
    from PIL import Image as Pillow
    from PIL import ImageOps

    with _explained(image):
        content = image.source if isinstance(image.source, bytes) else Path(image.path or "").read_bytes()
        picture = ImageOps.exif_transpose(_opened(content))
        if picture.mode.startswith(("I", "F")):  # a plain conversion makes all above 255 white
            tops = (65535,) if picture.mode.startswith("I;16") else (1, 255, 65535)
            picture = picture.convert("F")
            highest: float = picture.getextrema()[1]  # type: ignore[assignment]
            scale = 255 / next((top for top in tops if highest <= top), highest)
            picture = picture.point(lambda value: value * scale + 0.5)
        if picture.has_transparency_data:  # a plain conversion can leave black text on black
            picture = Pillow.alpha_composite(
                Pillow.new("RGBA", picture.size, "white"), picture.convert("RGBA")
            )
        return picture.convert("RGB")


@functools.lru_cache(maxsize=2**15)
def _checked_file(path: Path, *_: int) -> tuple[Size, str]:
    """Cached, since many rows may show one image, and one command reads the rows several times."""
    content = path.read_bytes()
    return _checked_size(content), _digest(content)


def _checked_size(content: bytes) -> Size:
    """It reads to the image's end, in the quickest way that the format has."""
    if content.startswith(b"version https://git-lfs"):
        raise UsageError("is only a Git LFS pointer", "Run `git lfs pull`.")
    picture = _opened(content)
    if picture.format != "MPO" and getattr(picture, "is_animated", False):  # a phone's photo with extras
        raise UsageError("has several frames or pages", "Save each that matters as an image of its own.")
    width, height = picture.size
    if picture.format == "PNG" and b"eXIf" not in content and b"Raw profile type exif" not in content:
        picture.verify()
        return width, height
    is_turned = picture.format != "TIFF" and picture.getexif().get(_ORIENTATION) in _ON_ITS_SIDE
    picture.draft(None, (1, 1))
    picture.load()
    return (height, width) if is_turned else (width, height)  # Pillow gives a TIFF's size upright


def _opened(content: bytes) -> "Picture":
    from PIL import Image as Pillow
    from PIL import UnidentifiedImageError

    Pillow.init()
    with warnings.catch_warnings(action="error", category=Pillow.DecompressionBombWarning):
        try:
            return Pillow.open(io.BytesIO(content), formats=[one for one in _FORMATS if one in Pillow.OPEN])
        except (Pillow.DecompressionBombError, Pillow.DecompressionBombWarning):
            raise UsageError(f"has over {Pillow.MAX_IMAGE_PIXELS:,} pixels", "Scale it down.") from None
        except UnidentifiedImageError:
            hint = "Save it as JPEG, PNG or WebP. HEIC, SVG, PDF, audio and video are not read."
            raise UsageError("is not in a known image format", hint) from None


@contextlib.contextmanager
def _explained(image: Image) -> Iterator[None]:
    name = f"the image `{image.source}`" if isinstance(image.source, str) else "the row's image"
    try:
        yield
    except ImportError:
        raise UsageError("reading images needs pillow", install_hint("data")) from None
    except UsageError as error:
        raise UsageError(f"{name} {error.what}", error.hint) from None
    except Exception as error:  # each of Pillow's decoders has its own
        raise UsageError(f"{name} is damaged or cut off: {error}", "Get a whole copy of it.") from None


def _digest(content: bytes) -> str:
    return hashlib.sha256(content).hexdigest()
