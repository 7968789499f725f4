import itertools

import numpy as np
import pytest
import torch
from PIL import Image
from safetensors.torch import load_file
from torchvision import transforms
from torchvision.models import inception_v3

from i2i.config import EvaluationSettings
from i2i.data.dataset.splits import Splits
from i2i.data.demo import scenes
from i2i.data.images.tensors import from_pixels, to_pixels
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.translator import Conditioning
from i2i.metrics.distances import Gaussian, RealFeatures, diversity, structure_distance
from i2i.metrics.evaluator import Evaluator
from i2i.metrics.networks.features import Dino
from i2i.metrics.reference import ReferenceFeatures
from i2i.metrics.scores import Scores, choose
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.storage.weights import DINO, INCEPTION
from tests.support import (
    CARVING,
    CPU,
    FEW_SAMPLES,
    SIZE,
    call,
    draw_folders,
    shard_in_process,
    tiny_trainer,
)


def textbook_fid(a, b):
    first, second = np.cov(a, rowvar=False), np.cov(b, rowvar=False)
    root = np.sqrt(np.linalg.eigvals(first @ second).real.clip(0)).sum()
    return np.square(a.mean(0) - b.mean(0)).sum() + np.trace(first + second) - 2 * root


def textbook_kid(a, b):
    def mean(pairs):
        return np.mean([(x @ y / len(x) + 1) ** 3 for x, y in pairs])

    within = mean(itertools.permutations(a, 2)) + mean(itertools.permutations(b, 2))
    return within - 2 * mean(itertools.product(a, b))


@pytest.mark.parametrize("features", [5, 60])
def test_fid_and_kid_follow_their_definitions(features, monkeypatch):
    monkeypatch.setattr("i2i.metrics.distances.BLOCK_ROWS", 7)
    monkeypatch.setattr("i2i.metrics.distances.FOLD_ROWS", 7)
    random = np.random.RandomState(0)
    a, b = random.randn(30, features), 1 + 2 * random.randn(20, features)
    real, fake = RealFeatures(torch.tensor(a)), torch.tensor(b)
    assert real.fid(fake) == pytest.approx(textbook_fid(a, b), rel=1e-6)
    streamed = Gaussian(torch.tensor(a).split(4)).distance(Gaussian(fake.split(3)))
    assert streamed == pytest.approx(textbook_fid(a, b), rel=1e-6)
    # Repeating a source's output adds no evidence, and must change nothing.
    for outputs in (1, 3):
        kid, _ = real.kid(fake[:, None].expand(-1, outputs, -1))
        assert kid == pytest.approx(textbook_kid(a, b))


def test_the_error_of_kid_is_its_spread_over_samples():
    random = torch.Generator().manual_seed(0)
    real = RealFeatures(torch.randn(100, 8, generator=random))
    draws = [real.kid(1 + torch.randn(60, 1, 8, generator=random)) for _ in range(100)]
    errors = [resamples.std() for _, resamples in draws]
    assert np.mean(errors) == pytest.approx(np.std([kid for kid, _ in draws]), rel=0.25)


def test_diversity_is_the_mean_over_pairs():
    patches = torch.nn.functional.normalize(torch.randn(2, 4, 5, 6, dtype=torch.float64), dim=3)
    pairs = itertools.combinations(patches.unbind(1), 2)
    expected = torch.stack([1 - (a * b).sum(2).mean(1) for a, b in pairs]).mean(0)
    torch.testing.assert_close(diversity(patches), expected)


def test_a_tie_in_realism_goes_to_structure_or_diversity():
    def scores(kid, structure, variety):
        return Scores(fid=0, kid=kid, kid_error=1, structure=structure, diversity=variety)

    candidates = {
        "most real": scores(10, 5, 5),
        "faithful": scores(10.9, 1, 1),
        "varied": scores(10.5, 9, 9),
        "not tied": scores(11.1, 0, 99),
    }
    assert (choose(candidates, "structure"), choose(candidates, "diversity")) == (
        "faithful",
        "varied",
    )


@pytest.mark.slow
def test_score_follows_the_stargan_protocol(pretrained, tmp_path, capsys, monkeypatch):
    draw_folders(tmp_path, {"real": 6, "fake": 5})
    network = inception_v3(aux_logits=False, init_weights=False).eval()
    network.load_state_dict(load_file(INCEPTION.fetch()), strict=False)
    network.fc = torch.nn.Identity()
    prepare = transforms.Compose(
        [
            transforms.Resize((256, 256)),
            transforms.Resize((299, 299)),
            transforms.ToTensor(),
            transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225]),
        ]
    )
    with torch.no_grad():
        real, fake = (
            network(torch.stack([prepare(Image.open(f)) for f in folder.iterdir()]))
            .double()
            .numpy()
            for folder in (tmp_path / "real", tmp_path / "fake")
        )
    (tmp_path / "fake/broken.png").write_text("not a picture")
    result = call(capsys, "score", tmp_path / "real", tmp_path / "fake")
    assert result["fid"] == pytest.approx(textbook_fid(real, fake), rel=1e-3)
    assert result["kid"] == pytest.approx(textbook_kid(real, fake), rel=1e-3)
    assert [file["path"] for file in result["rejected"]] == [str(tmp_path / "fake/broken.png")]

    monkeypatch.setattr("i2i.metrics.folders.KID_IMAGES", 3)
    sampled = call(capsys, "score", tmp_path / "real", tmp_path / "fake", "--size", 256)
    assert sampled["fid"] == pytest.approx(result["fid"])
    subsets = itertools.product(itertools.combinations(real, 3), itertools.combinations(fake, 3))
    assert any(sampled["kid"] == pytest.approx(textbook_kid(*s), rel=1e-3) for s in subsets)


@pytest.mark.slow
def test_structure_sees_the_scene_and_not_its_colours(pretrained):
    dino, drawn = Dino(DINO.find(), CPU), [scenes.scene("any", "any", index) for index in range(4)]
    summer, autumn = (
        dino.tokens(
            torch.tensor(np.stack([scenes.paint(scene, domain) for scene in drawn]))
        ).patches
        for domain in ("summer", "autumn")
    )
    recoloured, redrawn = (
        structure_distance(summer, other) for other in (autumn, summer.roll(1, 0))
    )
    assert recoloured.max() < redrawn.min()


@pytest.mark.slow
def test_a_gpus_half_precision_keeps_small_distances(pretrained):
    dino = Dino(DINO.find(), CPU, 4)
    pixels = torch.tensor(np.asarray(scenes.paint(scenes.scene("any", "any", 0), "summer")))[None]
    distances = []
    for dino.half in (False, True):
        before, after = (dino.tokens(x).patches for x in (pixels, (0.9 * pixels).byte()))
        pair = torch.stack([before, after], dim=1)
        distances.append([structure_distance(before, after).item(), diversity(pair).item()])
    assert distances[1] == pytest.approx(distances[0], rel=0.01)


@pytest.mark.slow
def test_shared_work_gives_the_scores_of_one_translation_at_a_time(pretrained, tmp_path):
    counts = {"trainA": 6, "trainB": 6, "testA": 3, "testB": 4}
    splits = Splits(shard_in_process(draw_folders(tmp_path / "data", counts)), ["A", "B"], CARVING)
    settings = EvaluationSettings(**FEW_SAMPLES | {"test_images": 4})
    reference = ReferenceFeatures(splits, SIZE, settings, Location.of(tmp_path), CPU)
    reference.batch = 2
    translator = optimise_for_inference(tiny_trainer("srit").average, Execution(CPU))
    translator.pairs = [(0, 1)]
    measured = Evaluator(reference, Execution(CPU)).measure(translator, "test").measurement.modes

    sources, references = (
        torch.tensor(reference.images("test", domain, translator.view)[:]) for domain in (0, 1)
    )
    draws = np.random.RandomState((0, 1))
    latents = torch.tensor(draws.standard_normal((2, 3, 16))).float()
    picks = draws.randint(4, size=3)
    guides = {
        "latent": [Conditioning(1, latents=z) for z in latents],
        "reference": [
            Conditioning(1, references=from_pixels(references[(picks + n) % 4])) for n in (0, 1)
        ],
    }
    for mode, pair in guides.items():
        outputs = [
            to_pixels(translator(from_pixels(sources), conditioning)) for conditioning in pair
        ]
        features = torch.stack([reference.features(pixels) for pixels in outputs], dim=1)
        before, *after = (reference.dino.tokens(x).patches for x in (sources, *outputs))
        expected = {
            "kid": reference.real("train", "B").kid(features)[0],
            "structure": np.mean([structure_distance(before, each).mean() for each in after]),
            "diversity": diversity(torch.stack(after, dim=1)).mean().item(),
        }
        assert measured[mode].model_dump(include=set(expected)) == pytest.approx(expected, rel=2e-3)
