"""Pretrained weights, pinned by hash. One network never stands in for another."""

import functools
import hashlib
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from i2i.errors import UserError
from i2i.storage.download import download
from i2i.storage.local import cache_folder
from i2i.storage.location import Location


class WeightsFile(NamedTuple):
    """A file of weights on this machine."""

    path: Path
    sha256: str
    published: bool
    """Whether these are the published weights, which everyone's figures are from."""


@dataclass(frozen=True)
class Weights:
    """A pretrained network's published weights."""

    name: str
    """Its key in the setting `evaluation.weights`."""
    origin: str
    """A URL, or a repository on huggingface.co."""
    sha256: str
    """The file's SHA-256, or a prefix of it if its makers publish only that."""
    revision: str | None = None

    def fetch(self) -> Path:
        """Returns the path of the verified file, and downloads it if need be."""
        return self.find().path

    def find(self, given: str | None = None) -> WeightsFile:
        """Returns the user's own file if one is given, and otherwise the published one.

        Once that is in a cache, this needs no network.
        """
        if given:
            path = local_copy(given, f"evaluation.weights.{self.name}")
        else:
            path = self._from_hub() if self.revision else self._from_web()
        sha256 = file_hash(path)
        if not given and not sha256.startswith(self.sha256):
            raise UserError(f"{path.resolve()} is damaged. Delete it to fetch it again.")
        return WeightsFile(path, sha256, sha256.startswith(self.sha256))

    def _from_hub(self) -> Path:
        import huggingface_hub as hub  # Slow to import, and reading scores does not need it.

        wanted: dict[str, Any] = {
            "repo_id": self.origin,
            "filename": "model.safetensors",
            "revision": self.revision,
        }
        try:
            # A download goes to the network even for a revision that it has.
            cached = hub.try_to_load_from_cache(**wanted)
            return Path(cached if isinstance(cached, str) else hub.hf_hub_download(**wanted))
        except Exception as error:  # The hub's client passes on its transport's exceptions.
            raise UserError(
                f"The weights of {self.origin} could not be fetched from huggingface.co: {error}\n"
                "Connect once, or copy a filled $HF_HOME to this machine."
            ) from error

    def _from_web(self) -> Path:
        path = cache_folder() / "weights" / self.origin.rpartition("/")[2]
        if not path.exists():
            remedy = f"Fetch it elsewhere, and give it as --evaluation.weights.{self.name} FILE."
            download(self.origin, path, remedy)
        return path


def local_copy(uri: str, setting: str) -> Path:
    """Returns a path on this machine for the file that a setting names."""
    file = Location.of(uri)
    if not file.is_file():
        raise UserError(f"{setting}: {file} is not a file. On a cluster, give a URI.")
    if file.is_local:
        return Path(file.path)
    data = file.read()
    path = cache_folder() / "weights" / f"{hashlib.sha256(data).hexdigest()[:16]}-{file.name}"
    Location.of(path).create(data)
    return path


def file_hash(path: Path) -> str:
    """Returns a file's SHA-256. It reads the file again only once that has changed."""
    status = path.stat()
    return _hash_of_version(path, (status.st_ino, status.st_size, status.st_ctime_ns))


@functools.cache
def _hash_of_version(path: Path, version: tuple[int, ...]) -> str:
    with path.open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


INCEPTION = Weights(
    "stargan",
    "timm/inception_v3.tv_in1k",
    "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
)
TF_INCEPTION = Weights(
    "fidelity",
    "https://github.com/toshas/torch-fidelity/releases/download/v0.2.0/"
    "weights-inception-2015-12-05-6726825d.pth",
    "6726825d0af5f729cebd5821db510b11b1cfad8faad88a03f1befd49fb9129b2",
)
DINO = Weights(
    "dino",
    "facebook/dinov2-small",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
)
ALEXNET = Weights(
    "alex", "https://download.pytorch.org/models/alexnet-owt-7be5be79.pth", "7be5be79"
)
VGG = Weights(
    "vgg",
    "timm/vgg16.tv_in1k",
    "57b026918159a6bf9faf8405c3a551903768e7138989d9c6224a14227203fad8",
    "b8d8aa2dd860af9233c8c67385a8097fd6c35d3f",
)
RESNET = Weights(
    "resnet",
    "timm/resnet18.a1_in1k",
    "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    "491b427b45c94c7fb0e78b5474cc919aff584bbf",
)
FOR_SCORES = {each.name: each for each in (INCEPTION, TF_INCEPTION, DINO, ALEXNET, VGG)}
