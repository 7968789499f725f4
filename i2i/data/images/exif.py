"""Carries a photo's EXIF data over to its translation."""

from contextlib import suppress

from PIL import Image
from PIL.ExifTags import IFD, Base

from i2i.data.images.codec import opened
from i2i.data.images.limits import UnreadableImage

# The other tags of the main directory say how the file's own pixels are stored.
MAIN_TAGS = (
    *(Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist, Base.Copyright),
    *(Base.XResolution, Base.YResolution, Base.ResolutionUnit, Base.Rating, Base.ImageDescription),
    *(Base.XPTitle, Base.XPComment, Base.XPAuthor, Base.XPKeywords, Base.XPSubject),
)
# A maker's note holds offsets into the old file, and often a preview of the old picture.
DROPPED_TAGS = (Base.MakerNote, IFD.Interop)
SRGB = 1
MOST_BYTES = 65_533  # A JPEG has no room for more.


def exif_for_output(data: bytes, height: int, width: int) -> bytes | None:
    """Returns a file's EXIF data for an upright sRGB copy of this shape, without its thumbnail.

    It returns None if the file has none, or if that is damaged.
    """
    with suppress(UnreadableImage), opened(data) as image:
        found, exif = image.getexif(), Image.Exif()
        exif.update({tag: found[tag] for tag in MAIN_TAGS if tag in found})
        if image.format == "TIFF":  # ImageJ and OME describe the file's layout there.
            exif.pop(Base.ImageDescription, None)
        if camera := {k: v for k, v in found.get_ifd(IFD.Exif).items() if k not in DROPPED_TAGS}:
            now = {Base.ExifImageWidth: width, Base.ExifImageHeight: height, Base.ColorSpace: SRGB}
            exif[IFD.Exif] = camera | now
        if place := found.get_ifd(IFD.GPSInfo):
            exif[IFD.GPSInfo] = place
        if exif:
            exif[Base.Orientation] = 1
            return block if len(block := exif.tobytes()) <= MOST_BYTES else None
    return None
