"""The limits on an image file, and the error for a file that cannot be read."""

from collections.abc import Iterator
from contextlib import contextmanager

MOST_PIXELS = 2**28
MOST_FILE_BYTES = 2 * 10**9


class UnreadableImage(Exception):
    """A file is not an image that i2i can use. The message says why."""


class TooManyChannels(UnreadableImage):
    """A file is neither grey nor colour until the user picks among its channels."""


def check_pixels(height: int, width: int) -> None:
    """Refuses an image with too many pixels."""
    if height * width > MOST_PIXELS:
        raise UnreadableImage(f"{width:,} × {height:,} is over the limit of {MOST_PIXELS:,} pixels")


def check_file_size(size: int) -> None:
    """Refuses a file with too many bytes."""
    if size > MOST_FILE_BYTES:
        raise UnreadableImage(f"it is over the limit of {MOST_FILE_BYTES // 10**9} GB for a file")


@contextmanager
def decoding() -> Iterator[None]:
    """Turns any failure into `UnreadableImage`, since each decoder has its own ways to fail."""
    try:
        yield
    except UnreadableImage:
        raise
    except Exception as error:
        raise UnreadableImage(str(error).strip() or type(error).__name__) from error
