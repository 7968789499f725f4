"""Image files that lie among the data and are not used: masks, and formats that cannot be read."""

import re
from collections import Counter
from collections.abc import Iterable
from pathlib import PurePosixPath

UNREAD_EXTENSIONS = frozenset(
    ".dcm .dicom .nii .mha .nrrd .svs .ndpi .czi .nd2 .lif .fits .exr .hdr .jp2 .j2k .jxl .psd "  # noqa: SIM905
    ".tga .svg .dng .cr2 .cr3 .nef .arw .orf .raf .rw2".split()
)
MASK_WORD = r"(masks?|bbox(es)?|labels?|segs?|segmentations?|annotations?|gt|trimaps?|mattes?)"
MASK_FOLDER = re.compile(rf"(.*[_ -])?{MASK_WORD}", re.IGNORECASE)
MASK_ENDING = re.compile(rf"[_. -]{MASK_WORD}$", re.IGNORECASE)


def unread_formats(paths: Iterable[str]) -> list[str]:
    """Returns a sentence on the images whose formats i2i cannot read, if there are any."""
    endings = (PurePosixPath(path.removesuffix(".gz")).suffix.lower() for path in paths)
    if not (counts := Counter(ending for ending in endings if ending in UNREAD_EXTENSIONS)):
        return []
    listed = ", ".join(f"{count:,} {ending}" for ending, count in sorted(counts.items()))
    return [f"Passed over {listed} file(s). To use them, save them as PNG or TIFF."]


def masks_among(paths: list[str]) -> set[str]:
    """Returns those of one domain's files that are masks of its other files.

    A mask has its photo's name, and a word such as `mask` as its folder or at its name's end.
    """
    files = {path: PurePosixPath(path) for path in paths}
    # A folder that holds all the files is the domain's own, whatever it is called.
    shared = set.intersection(*(set(file.parts[:-1]) for file in files.values()))

    def looks_like_mask(file: PurePosixPath) -> bool:
        folders = set(file.parts[:-1]) - shared
        return bool(MASK_ENDING.search(file.stem)) or any(map(MASK_FOLDER.fullmatch, folders))

    suspects = {path for path, file in files.items() if looks_like_mask(file)}
    photos = {file.stem for path, file in files.items() if path not in suspects}
    return {path for path in suspects if MASK_ENDING.sub("", files[path].stem) in photos}
