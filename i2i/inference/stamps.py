"""The comment in each translated file that says how i2i made it.

A stamp names the job and the input by their digests, and holds a checksum of the rest of the file.
So an output can be renamed, copied or moved, and it still shows whether it is up to date. A file
that someone has edited has no valid stamp, and counts as theirs.
"""

import re

from i2i.inference.file_formats import PNG_SIGNATURE, png_chunk
from i2i.storage.ownership import DIGEST_DIGITS, digest

STAMP = re.compile(rb"i2i ([0-9a-f]{%d}) [0-9a-f]{%d}" % (DIGEST_DIGITS, DIGEST_DIGITS))
SEARCHED_BYTES = 128


def origin_for(job: str, input_file: bytes) -> str:
    """Returns what the stamp says for this job's translation of this file."""
    return digest(job.encode(), input_file)


def stamped(image_file: bytes, origin: str) -> bytes:
    """Returns the image or video file with a stamp at its end, where readers pass over it."""
    comment, marker = _comment(image_file, f"i2i {origin} {digest(image_file)}".encode())
    end = len(image_file) - marker
    return image_file[:end] + comment + image_file[end:]


def origin_of(image_file: bytes) -> str | None:
    """Returns the origin in a file's stamp, or None if i2i did not write exactly these bytes."""
    if not (found := STAMP.search(image_file[-SEARCHED_BYTES:])):
        return None
    comment, marker = _comment(image_file, found[0])
    end = len(image_file) - marker
    plain, origin = image_file[: end - len(comment)] + image_file[end:], found[1].decode()
    return origin if stamped(plain, origin) == image_file else None


def _comment(image_file: bytes, text: bytes) -> tuple[bytes, int]:
    """The text as a comment in the file's format, and the length of its end marker."""
    if image_file.startswith(b"GIF"):
        return b"\x21\xfe" + bytes([len(text)]) + text + b"\0", 1
    if image_file.startswith(PNG_SIGNATURE):
        return png_chunk(b"tEXt", b"Comment\0" + text), 12
    if image_file.startswith(b"\xff\xd8"):
        return b"\xff\xfe" + (len(text) + 2).to_bytes(2) + text, 2
    if image_file[4:8] == b"ftyp":  # MP4 and QuickTime.
        return (len(text) + 8).to_bytes(4) + b"free" + text, 0
    if image_file.startswith(b"\x1a\x45\xdf\xa3"):  # Matroska and WebM.
        return b"\xec" + bytes([0x80 | len(text)]) + text, 0
    return text, 0  # The other formats say where their data ends.
