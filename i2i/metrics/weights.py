"""The pretrained weights behind the scores, pinned by revision and by hash."""

import hashlib
from pathlib import Path
from typing import Any, NamedTuple

from i2i.errors import UserError


class Weights(NamedTuple):
    repository: str
    revision: str
    sha256: str

    def fetch(self) -> Path:
        """Once they are in the hub's cache, this needs no network."""
        import huggingface_hub as hub  # Slow to import, and reading scores does not need it.

        wanted: dict[str, Any] = {
            "repo_id": self.repository,
            "filename": "model.safetensors",
            "revision": self.revision,
        }
        try:
            # A download goes to the network even for a revision that it has.
            cached = hub.try_to_load_from_cache(**wanted)
            path = Path(cached if isinstance(cached, str) else hub.hf_hub_download(**wanted))
        except Exception as error:  # The hub's client passes on its transport's exceptions.
            raise UserError(
                f"Scores need the weights of {self.repository} from huggingface.co, which could "
                f"not be fetched: {error}\nConnect once, or copy a filled $HF_HOME to this machine."
            ) from error
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() != self.sha256:
                raise UserError(f"{path.resolve()} is damaged. Delete it to fetch it again.")
        return path


INCEPTION = Weights(
    "timm/inception_v3.tv_in1k",
    "393d84cc85c467d8fbc0dc81a65c04e87a32572c",
    "9c452c63a67fd03a38a78c401ba12d4be0e926df63c93403de3a29f6df20fefb",
)
DINO = Weights(
    "facebook/dinov2-small",
    "ed25f3a31f01632728cabb09d1542f84ab7b0056",
    "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
)


def fetch_all() -> None:
    INCEPTION.fetch()
    DINO.fetch()
