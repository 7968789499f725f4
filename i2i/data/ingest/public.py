"""The papers' data sets, which `--data public:NAME` names. They keep their makers' terms."""

from typing import NamedTuple

from i2i.errors import UserError

PREFIX = "public:"
CYCLEGAN = "https://efrosgans.eecs.berkeley.edu/cyclegan/datasets"


class PublicSet(NamedTuple):
    """A data set that can be downloaded by name."""

    name: str
    url: str
    training_counts: dict[str, int]
    """For a plan, which downloads nothing."""


DOWNLOADS = {
    each.name: each
    for each in (
        PublicSet("horse2zebra", f"{CYCLEGAN}/horse2zebra.zip", {"A": 1067, "B": 1334}),
        PublicSet("yosemite", f"{CYCLEGAN}/summer2winter_yosemite.zip", {"A": 1231, "B": 962}),
        PublicSet(
            "afhq",
            "https://www.dropbox.com/s/t9l9o3vsx2jai3z/afhq.zip?dl=1",
            {"cat": 5153, "dog": 4739, "wild": 4738},
        ),
        PublicSet(
            "celeba-hq",
            "https://www.dropbox.com/s/f7pvjij2xlpff59/celeba_hq.zip?dl=1",
            {"female": 17943, "male": 10057},
        ),
    )
}
BY_HAND = {
    "cityscapes": (
        "Register at https://www.cityscapes-dataset.com, and unpack gtFine_trainvaltest.zip and "
        "leftImg8bit_trainvaltest.zip into one folder, so that it holds gtFine/ and leftImg8bit/"
    ),
    "utkface": (
        "Get the aligned and cropped faces from https://susanqq.github.io/UTKFace/, and put them "
        "in one folder under their own names, which begin with the age, as in 56_0_0_2017.jpg"
    ),
}


def public_set(data: str) -> PublicSet:
    """Returns the set that `public:NAME` names, or says how to get it by hand."""
    name = data.removeprefix(PREFIX)
    if name in BY_HAND:
        raise UserError(f"{name} has no address to download. {BY_HAND[name]}. Give it as --data.")
    if name not in DOWNLOADS:
        raise UserError(f"There is no {data}. These download by name: {', '.join(DOWNLOADS)}.")
    return DOWNLOADS[name]
