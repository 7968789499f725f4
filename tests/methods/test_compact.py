"""The compact networks of the `fast` recipe, on the real pretrained backbone."""

import copy
from unittest import mock

import numpy as np
import pytest
import scipy.linalg
import torch
from torch.utils.flop_counter import FlopCounterMode

import i2i
from i2i.inference.model import Model
from i2i.methods.base import Adam
from i2i.methods.compact import frechet, generator
from i2i.methods.compact.method import length
from i2i.methods.srit.compact_networks import MEASURED, Palette, colour_statistics
from i2i.methods.translator import Conditioning
from i2i.models.card import WEIGHTS, ModelCard
from i2i.models.export import export_model
from i2i.models.files import snapshot, write_model
from i2i.models.padding import at_any_size
from i2i.nn.backbone import Backbone
from i2i.nn.frozen import FrozenConv
from i2i.nn.norm import unit_rms
from i2i.nn.pretrained import resnet18
from i2i.runtime.device import Execution
from i2i.settings.loading import load_settings
from i2i.storage.location import Location
from i2i.training.muon import WEIGHT_DECAY, Muon
from i2i.training.optimiser import Rates
from i2i.training.trainer import Trainer
from tests.support import (
    CPU,
    EXACT,
    method_of,
    noise_images,
    take_steps,
    tiny_trainer,
    without_rehearsal,
)

both_kinds = pytest.mark.parametrize("kind", ["compact-santa", "compact-srit"])
pytestmark = pytest.mark.usefixtures("early_frechet")


def random(*shape, dtype=torch.float32):
    return torch.randn(shape, dtype=dtype, generator=torch.Generator().manual_seed(0))


def stored_model(kind, folder):
    """An untrained model, made to change its inputs a lot."""
    trainer = tiny_trainer(kind, Execution(CPU))
    trainer.average.generator.to_change.weight.mul_(10)
    settings = trainer.settings.model_dump(mode="json")
    card = ModelCard(method=method_of(kind), size=32, domains=["A", "B", "C"], settings=settings)
    write_model(Location.of(folder), card, {WEIGHTS: snapshot(trainer.average.state_dict())})
    return folder


def test_the_backbone_is_torchvisions_resnet_forwards_and_backwards():
    backbone, reference, results = Backbone(), resnet18(), []
    backbone(random(1, 3, 32, 32))  # This packs the blank weights, which loading must forget.
    backbone.load_pretrained()
    for network in (copy.deepcopy(backbone), backbone, lambda x: map(unit_rms, reference(x))):
        images = random(2, 3, 70, 45).requires_grad_()
        maps = list(network(images))
        sum((each * random(*each.shape)).sum() for each in maps).backward()
        results.append((maps, images.grad / images.grad.abs().max()))
    for result in results[:2]:
        torch.testing.assert_close(result, results[2], rtol=0, atol=1e-3)


@pytest.mark.parametrize(("kernel", "stride"), [(1, 2), (3, 1), (3, 2), (7, 2)])
@pytest.mark.parametrize("shape", [(8, 8), (9, 6), (1, 1)])
def test_a_packed_convolution_has_the_plain_ones_gradient(kernel, stride, shape):
    layer, results = FrozenConv(3, 5, kernel, stride, relu=True), []
    layer.load_state_dict({"weight": random(5, 3, kernel, kernel), "bias": random(5)})
    for layer.precision in (torch.float32, torch.float64):  # Only the first is packed.
        x = random(2, 3, *shape).requires_grad_()
        (y := layer(x)).square().sum().backward()
        results.append((y.float(), x.grad))
    torch.testing.assert_close(*results, rtol=1e-4, atol=1e-3)


def test_santa_starts_near_the_identity_and_keeps_it_exactly_at_theta_0():
    trainer, x = tiny_trainer("compact-santa"), random(2, 3, 32, 64, dtype=torch.float64) / 3
    assert 0 < (trainer.average(x, Conditioning(1)) - x).abs().mean() < 0.05
    take_steps(trainer, 2)
    assert trainer.average(x, Conditioning(1, theta=0)).equal(x)


def test_the_length_prefers_one_strong_change_to_a_faint_one_everywhere():
    strong, faint = torch.zeros(1, 3, 32, 32), torch.full((1, 3, 32, 32), 1 / 16)
    strong[:, :, :8, :8] = 1
    assert strong.sum() == faint.sum() and 0 < 4 * length(strong) < length(faint)


def test_the_frechet_loss_has_the_distances_value_and_gradient():
    real, fake = random(2, 1, 4, 6, 6, dtype=torch.float64)
    fake = (2 * fake + fake.roll(1, dims=1) + 1).requires_grad_()
    statistics, domain = frechet.MapStatistics(4, domains=2).double(), torch.tensor([1])
    statistics.real += 0.1 * frechet._second_moments(real, domain, 2)
    statistics.fake += 0.7 * frechet._second_moments(fake.detach(), domain, 2)
    statistics.refresh(1)

    def distance(features):
        a, b = (each.detach()[0].flatten(1).numpy() for each in (features, real))
        first, second = (np.cov(each, bias=True) + frechet.RIDGE * np.eye(4) for each in (a, b))
        spread = np.trace(first + second - 2 * scipy.linalg.sqrtm(first @ second))
        return (np.square(a.mean(1) - b.mean(1)).sum() + spread) / 4

    (loss := statistics(fake, domain)).backward()
    assert loss.item() == pytest.approx(distance(fake))
    nudge = 1e-6 * real.flip(2)
    rise = (distance(fake + nudge) - distance(fake - nudge)) / 2
    assert (fake.grad * nudge).sum().item() == pytest.approx(rise, rel=1e-4)
    assert not statistics.real[0].any() and statistics(fake, domain - 1) == 0


def test_the_frechet_loss_takes_nearly_constant_features_in_bfloat16():
    features = (3 * random(1, 512, 1, 1) + random(2, 512, 3, 3) / 100).bfloat16()
    statistics = frechet.MapStatistics(512, domains=1)
    for running in (statistics.real, statistics.fake):
        running += frechet._second_moments(features, torch.tensor([0, 0]), 1)
    statistics.refresh(0)
    assert statistics.distance.abs() < 1e-3 and statistics.slope.abs().max() < 0.01


def test_muon_moves_wide_kernels_along_their_gradients_singular_vectors():
    sides = [(24, 20), (20, 24), (24, 20), (20, 3)]
    network = torch.nn.Sequential(*(torch.nn.Conv2d(*each, 1) for each in sides))
    optimiser = Muon(network, Adam((0, 0.99)), torch.float32)
    before, rates = copy.deepcopy(network.state_dict()), Rates(*torch.tensor([1e-3, 0.1]))
    optimiser.gradient.fill_(torch.nan)
    optimiser.apply(rates, skip=torch.tensor(1.0))
    torch.testing.assert_close(network.state_dict(), before, rtol=0, atol=0)

    optimiser.gradient.copy_(random(len(optimiser.gradient)))
    optimiser.apply(rates, skip=torch.tensor(0.0))
    for name, gradient in optimiser.views(optimiser.gradient).items():
        after = network.state_dict()[name]
        if name in ("0.weight", "1.weight", "2.weight"):
            move = ((1 - 0.1 * WEIGHT_DECAY) * before[name] - after).flatten(1) / 0.1
            left, _, right = torch.linalg.svd(gradient.flatten(1), full_matrices=False)
            along = left.T @ move @ right.T
            torch.testing.assert_close(along, along.diag().diag(), rtol=0, atol=1e-3)
            assert 0.6 < along.diag().min() <= along.diag().max() < 1.4
        else:
            torch.testing.assert_close(before[name] - after, 1e-3 * gradient.sign())


@both_kinds
def test_training_resumes_bit_for_bit(kind):
    whole, resumed = (tiny_trainer(kind, Execution(CPU)) for _ in range(2))
    take_steps(whole, 3)
    resumed.restore(snapshot(whole.state()), whole.step)
    row = take_steps(whole, 3)
    assert take_steps(resumed, 3) == row and row["generator/frechet"] > 0
    torch.testing.assert_close(resumed.state(), whole.state(), rtol=0, atol=0)


@both_kinds
def test_a_non_finite_batch_changes_no_weight_and_no_statistic(kind):
    trainer = tiny_trainer(kind, Execution(CPU), average_decay=0)
    take_steps(trainer, 1)
    trainer.method.before_step(trainer.step)
    before, batch = snapshot(trainer.state()), next(trainer.batches())
    batch["source"][0, 0, 9, 9] = torch.nan
    trainer.train(batch)
    torch.testing.assert_close(trainer.state(), before, rtol=0, atol=0)


@pytest.mark.parametrize(
    ("kind", "setting"),
    [("compact-santa", {name: 7}) for name in ("lambda_path", "lambda_idt", "lambda_frechet")]
    + [("compact-srit", {name: 3}) for name in ("lambda_npmi", "lambda_cyc", "lambda_ds")]
    + [("compact-srit", each) for each in ({"epsilon": 3}, {"stgd": "paper"}, {"lambda_ms": 0})],
)
def test_each_of_the_papers_settings_changes_a_gradient(kind, setting):
    usual, changed = (tiny_trainer(kind, Execution(CPU), steps=2, **own) for own in ({}, setting))
    for trainer in (usual, changed):
        take_steps(trainer, 3)
    network = "mapping" if "lambda_npmi" in setting else "generator"
    assert not usual.optimisers[network].gradient.equal(changed.optimisers[network].gradient)


def test_a_style_begins_with_its_references_colours():
    translator, reference = tiny_trainer("compact-srit").average, random(1, 3, 32, 32).double() / 9
    redder = reference + torch.tensor([0.1, -0.1, 0])[:, None, None]
    plain, red = (
        translator.style(Conditioning(1, references=each)) for each in (reference, redder)
    )
    torch.testing.assert_close(plain[:, :MEASURED], colour_statistics(reference))
    assert (red - plain)[0, 1] == pytest.approx(2)


def test_the_palette_learns_a_domains_distribution():
    palette, domains = Palette(2), torch.ones(400, dtype=torch.long)
    measured = 1 + random(400, MEASURED) @ (torch.ones(MEASURED, MEASURED).triu() / 3)
    optimiser = torch.optim.Adam(palette.parameters(), 0.03)
    for _ in range(300):
        optimiser.zero_grad()
        palette.misfit(measured, domains).backward()
        optimiser.step()
    drawn = palette(random(20_000, 16), torch.ones(20_000, dtype=torch.long))
    for statistic in (lambda x: x.mean(dim=0), lambda x: x.T.cov()):
        torch.testing.assert_close(statistic(drawn), statistic(measured), rtol=0, atol=0.05)


@both_kinds
def test_a_model_needs_no_download_and_repeats_itself_at_any_shape(kind, tmp_path):
    folder, picture = stored_model(kind, tmp_path), np.random.RandomState(0).rand(37, 101, 3)
    with mock.patch("i2i.storage.weights.Weights.find", side_effect=AssertionError):
        first, second = (i2i.load(folder)(picture, "B", scale="native") for _ in range(2))
    assert first.shape == picture.shape and np.abs(first - picture).mean() > 0.02
    assert np.array_equal(first, second)


@both_kinds
def test_a_small_picture_is_translated_as_in_validation(kind, tmp_path):
    model = Model.load(Location.of(stored_model(kind, tmp_path)), Execution(CPU))
    images, translator, code = random(1, 3, 32, 64) / 3, model.translator, model.style("B").code
    validated = translator.decode(translator.encode(images), code)
    torch.testing.assert_close(at_any_size(translator, images, code), validated, rtol=0, atol=1e-4)


@pytest.mark.parametrize("shape", [(40, 1300), (1300, 40)])
def test_tiles_give_the_untiled_result(tmp_path, monkeypatch, shape):
    model = Model.load(Location.of(stored_model("compact-santa", tmp_path)), Execution(CPU))
    picture = np.float32(255 * np.random.RandomState(0).rand(1, *shape, 3))
    whole = model.translate(picture, style := model.style("B"))
    monkeypatch.setattr("i2i.inference.model.untiled_pixels", lambda _: 0)
    assert max(shape) > generator.TILE_SIDE
    assert np.abs(model.translate(picture, style) - whole).max() < 0.05


@pytest.mark.slow
@both_kinds
def test_onnx_agrees_with_torch(kind, tmp_path):
    model = Location.of(stored_model(kind, tmp_path / "model"))
    differences = export_model(model, Location.of(tmp_path / "model.onnx"))
    assert len(differences) == (3 if kind == "compact-srit" else 1)
    assert max(differences.values()) < 1e-3


@pytest.mark.slow
@pytest.mark.parametrize("method", ["santa", "srit"])
def test_effort_multiplies_the_arithmetic(method):
    def arithmetic(effort):
        settings = getattr(load_settings(None, {"effort": effort}), method)
        # One small crop stands for all, and float64 keeps to operators that torch can count.
        trainer = Trainer(settings.with_values({"batch_size": 1}), 32, 2, two_domains, EXACT)
        without_rehearsal(trainer)
        regularised, plain = (convolutions_of_a_step(trainer) for _ in range(2))
        convolutions = regularised + (settings.regularise_every - 1) * plain
        return convolutions * settings.batch_size * settings.last_step(len(settings.stages()) - 1)

    def convolutions_of_a_step(trainer):
        with FlopCounterMode(display=False) as counter:
            take_steps(trainer, 1)
        counts = counter.get_flop_counts()["Global"].items()
        return sum(count for name, count in counts if "convolution" in str(name))

    def two_domains(view):
        return noise_images(view)[:2]

    usual = arithmetic(1)
    for effort in (0.25, 5, 40):
        assert arithmetic(effort) / usual == pytest.approx(effort, rel=0.1)
