from collections import Counter

import numpy as np
import pytest
import torch
from PIL import Image

from i2i.data.demo import scenes
from i2i.data.images.tensors import to_pixels
from i2i.data.images.transforms import CENTRE, View
from i2i.data.loading.loader import BatchIndices, ImagePool
from i2i.data.loading.sampler import StepSampler
from tests.support import CPU, noise_images, tiny_trainer


def sampler(step, places, seed=0):
    pool = lambda view: ImagePool(noise_images(view), CPU)  # noqa: E731
    return StepSampler(seed, step, places, pool, CPU, torch.float64)


def batch_of(method, sampler):
    picks = method.pick(sampler)
    return method.batch(sampler, picks, picks.on_device(picks.read()))


@pytest.mark.parametrize("name", ["santa", "srit"])
def test_a_sample_depends_on_seed_step_and_place_alone(name):
    method = tiny_trainer(name, batch_size=4).method
    whole, half = batch_of(method, sampler(1, range(4))), batch_of(method, sampler(1, range(2, 4)))
    for key, tensor in whole.items():
        assert tensor[2:].equal(half[key])
    for other in (sampler(0, range(4)), sampler(1, range(4), seed=1)):
        assert not batch_of(method, other)["source"].equal(whole["source"])


def test_an_epoch_shows_every_source_once():
    order = [index for step in range(10) for index in sampler(step, range(2)).in_epoch_order(10, 2)]
    assert sorted(order[:10]) == sorted(order[10:]) == list(range(10))
    assert order[:10] != order[10:]


def test_domains_are_drawn_evenly_and_references_match_their_domain():
    method = tiny_trainer("srit", crop_probability=0, flip=False).method
    batch = batch_of(method, sampler(0, range(900)))
    pairs = Counter(
        zip(batch["source_domain"].tolist(), batch["target_domain"].tolist(), strict=True)
    )
    assert len(pairs) == 9 and all(65 < count < 135 for count in pairs.values())
    images = [{row.tobytes() for row in domain[:]} for domain in noise_images(View(32, "bilinear"))]
    references = (to_pixels(batch[name]).numpy() for name in ("reference_a", "reference_b"))
    for a, b, domain in zip(*references, batch["target_domain"], strict=True):
        assert len({a.tobytes(), b.tobytes()} & images[domain]) == 2


def test_crops_are_windows_in_every_position_and_direction():
    image = noise_images(View(6, "bicubic"))[0].read(0)
    crops = sampler(0, range(300)).crop(torch.tensor(image).expand(300, -1, -1, -1), 4, flip=True)
    windows = [image[y : y + 4, x : x + 4] for y in range(3) for x in range(3)]
    expected = {window[:, ::way].tobytes() for window in windows for way in (1, -1)}
    assert {crop.tobytes() for crop in to_pixels(crops).numpy()} == expected


def test_santa_stops_cropping_halfway():
    method = tiny_trainer("santa", steps=4, flip=False).method
    whole = {row.tobytes() for row in noise_images(View(32, "bicubic"))[0][:]}
    sources = [to_pixels(batch_of(method, sampler(step, range(1)))["source"]) for step in range(4)]
    assert [source.numpy().tobytes() in whole for source in sources] == [False, False, True, True]


def test_a_zoom_is_a_resized_crop(monkeypatch):
    picture = scenes.paint(scenes.scene("any", "any", 0), "summer")
    transforms = []
    monkeypatch.setattr(
        StepSampler, "numbers", lambda _, v: transforms.extend(v) or torch.tensor(v)
    )
    pixels = torch.tensor(np.asarray(picture)).expand(8, -1, -1, -1)
    zoomed = to_pixels(sampler(0, range(8)).zoom(pixels, 1, flip=False)).numpy()
    for ours, ((width, _, x), (_, height, y)) in zip(zoomed, transforms, strict=True):
        assert 0.8 <= width * height <= 1 and 0.9 <= width / height <= 1.1
        box = [32 * (1 + edge) for edge in (x - width, y - height, x + width, y + height)]
        theirs = np.asarray(picture.resize((64, 64), Image.Resampling.BICUBIC, box))
        assert np.abs(ours.astype(int) - theirs).mean() < 0.5


def test_a_resident_pool_gives_the_same_images():
    pool = ImagePool(noise_images(View(8, "bicubic")), CPU)
    picks = BatchIndices(pool, [2, 0, 1], [5, 4, 0], [CENTRE] * 3)
    streamed = picks.on_device(picks.read())
    pool.make_resident()
    assert picks.on_device(picks.read()).equal(streamed)
