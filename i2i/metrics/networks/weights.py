"""Which weights a way of scoring needs. Finding them needs no torch, so it can come first."""

from i2i.config import EvaluationSettings
from i2i.metrics.networks.segmenter_files import find_segmenter
from i2i.metrics.scores import NetworkUsed
from i2i.storage.weights import FOR_SCORES, WeightsFile

SEGMENTER = "segmenter"


class ScoringWeights:
    """The weights of the scoring networks.

    Each file is fetched and verified when it is first asked for.
    """

    def __init__(self, settings: EvaluationSettings) -> None:
        self.settings = settings
        self.found: dict[str, WeightsFile] = {}

    def __getitem__(self, name: str) -> WeightsFile:
        if name not in self.found:
            self.found[name] = (
                find_segmenter(self.settings.segmenter or "")
                if name == SEGMENTER
                else FOR_SCORES[name].find(self.settings.weights.get(name))  # type: ignore[call-overload]
            )
        return self.found[name]

    def names(self, testing: bool) -> list[str]:
        """Returns the networks that a validation or a test needs."""
        settings = self.settings
        for_tests = [settings.lpips, settings.segmenter and SEGMENTER] if testing else []
        return list(dict.fromkeys([settings.protocol, "dino", *filter(None, for_tests)]))

    def used(self, names: list[str]) -> dict[str, NetworkUsed]:
        """Describes these networks, for the protocol that is stored with scores."""
        segmenter = self.settings.without_local_paths().segmenter
        return {
            name: NetworkUsed(
                network=FOR_SCORES[name].origin if name in FOR_SCORES else segmenter,
                weights_sha256=self[name].sha256,
                comparable=self[name].published,
            )
            for name in names
        }


def fetch_weights(settings: EvaluationSettings) -> dict[str, str]:
    """Fetches all weights that a test needs, and returns their hashes."""
    weights = ScoringWeights(settings)
    return {name: weights[name].sha256 for name in weights.names(testing=True)}
