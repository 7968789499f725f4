"""What the reference figures do not reach: other batch sizes, forms, switches and schedules."""

import copy
import math
from dataclasses import replace

import pytest
import torch
from safetensors.torch import load_file
from torch.nn.functional import softplus
from torchvision import models
from torchvision.models.feature_extraction import create_feature_extractor
from torchvision.transforms.functional import normalize

from i2i.methods.srit import losses
from i2i.nn.augment import augment
from i2i.nn.conv import Conv
from i2i.nn.pretrained import resnet18, vgg16
from i2i.storage.weights import RESNET, VGG
from tests.support import EXACT, SECOND_CRITIC, take_steps, tiny_trainer


def test_santa_batch_is_the_mean_of_its_images():
    trainer = tiny_trainer("santa", batch_size=3)
    method, batch = trainer.method, next(trainer.batches())

    def terms(batch):
        fake, own = method.generate(batch)
        critic = method.critic_terms(fake, batch["target"])
        values = torch.stack([*own.values(), *critic.values(), method.gan_term(fake)])
        gradients = torch.autograd.grad(values.sum(), list(method.translator.parameters()))
        return torch.cat([values, *(gradient.flatten() for gradient in gradients)])

    singles = [terms({name: tensor[i::3] for name, tensor in batch.items()}) for i in range(3)]
    torch.testing.assert_close(terms(batch), torch.stack(singles).mean(0))


@pytest.mark.parametrize(
    ("method", "update", "term"),
    [("santa", "generator", term) for term in ("gan", "rec", "idt", "kl", "path")]
    + [("srit", "generator_latent", term) for term in ("adv", "sty", "ds", "cyc", "ms", "npmi")]
    + [("srit", "critic_latent", "r1")],
)
def test_a_loss_can_be_switched_off(method, update, term):
    on = take_steps(trainer := tiny_trainer(method), 1)
    off = take_steps(tiny_trainer(method, **{f"lambda_{term}": 0}), 1)
    share = trainer.method.schedule(0)[term] * on[f"{update}/{term}"]
    assert share != 0
    assert off[f"{update}/total"] == pytest.approx(on[f"{update}/total"] - share, rel=1e-12)


@pytest.mark.parametrize("form", ["paper", "none"])
def test_other_forms_of_the_style_guided_loss(form):
    trainer = tiny_trainer("srit", stgd=form, rate=1e-300)
    method, batch = trainer.method, next(trainer.batches())
    x, r, t = batch["source"], batch["reference_a"], batch["target_domain"]
    real, ref = method.critic(x, batch["source_domain"]), method.critic(r, t)
    styles = {"latent": method.map(batch["z_a"], t), "reference": method.style_of(r, t)}
    row = take_steps(trainer, 1)
    for name, style in styles.items():
        fake = method.critic(method.decode(method.encode(x), style), t)
        loss = 2 * softplus(fake - ref) if form == "paper" else softplus(-real) + softplus(fake)
        total = loss.mean().item() + row[f"critic_{name}/r1"]
        assert row[f"critic_{name}/total"] == pytest.approx(total, rel=1e-9)


def test_r1_has_the_gradient_of_a_double_backward():
    trainer = tiny_trainer("srit")
    critic, batch = trainer.method.critic, next(trainer.batches())
    x, d, weights = batch["source"], batch["source_domain"], list(critic.parameters())
    for layer in critic.modules():
        if isinstance(layer, Conv) and layer.bias is not None:
            layer.bias.data.normal_()
    _, ours = losses.logits_and_r1(critic, x, d)
    (g,) = torch.autograd.grad(critic(x.requires_grad_(), d).sum(), x, create_graph=True)
    plain = g.square().sum(dim=(1, 2, 3)).mean() / 2
    torch.testing.assert_close(ours, plain)
    torch.testing.assert_close(
        *(torch.autograd.grad(r1, weights, materialize_grads=True) for r1 in (ours, plain))
    )


def test_boosting_pushes_every_image_toward_real_and_cannot_overflow():
    logits = torch.tensor([-1.5, -0.8, -0.3, 0.2, 500], requires_grad=True)
    losses.adversarial(logits, torch.tensor(1.0), torch.tensor(0.8)).backward()
    expected = -(logits[:4] + 0.8).exp() * torch.sigmoid(-logits[:4]) / 5
    torch.testing.assert_close(logits.grad[:4], expected.detach())
    assert logits.grad.isfinite().all()


def test_softmax_npmi_is_bounded_and_the_authors_form_survives_a_zero_sum():
    a, b = torch.randn(2, 50, 64, generator=torch.Generator().manual_seed(0))
    assert losses.npmi(a, a, softmax=True).abs() < 1e-5  # P is then the product of its margins.
    for scale in (1, 10, 1000):
        assert -1 <= losses.npmi(scale * a, scale * b, softmax=True) <= 1
    balanced = torch.tensor([[1.0, -1.0] * 32])
    assert losses.npmi(balanced, b[:1], softmax=False).isfinite()


def test_schedules():
    santa = tiny_trainer("santa", steps=100).method
    rates = [santa.schedule(step)["rate/generator"] for step in (0, 50, 75, 99)]
    assert rates == pytest.approx([2e-4, 2e-4, 1e-4, 4e-6])
    srit = tiny_trainer("srit", steps=100, lambda_ds=2).method
    assert [srit.schedule(step)["ds"] for step in (0, 50, 100, 101)] == [-2, -1, 0, 0]
    assert [srit.schedule(step)["boosting"] for step in (99, 100)] == [0, 1]
    assert tiny_trainer("srit", steps=100, ds_steps=10).method.schedule(5)["ds"] == -0.5


@pytest.mark.parametrize(("warmup", "moved"), [(True, 0.9), (False, 0.001)])
def test_the_average_warms_up(warmup, moved):
    trainer = tiny_trainer("santa", average_warmup=warmup)
    start = trainer.averages["generator"].flat.clone()
    take_steps(trainer, 1)
    live = trainer.optimisers["generator"].flat
    torch.testing.assert_close(trainer.averages["generator"].flat, start + moved * (live - start))


def test_initial_weights():
    santa = tiny_trainer("santa", width=16).method.translator.generator
    xavier = 0.02 * math.sqrt(2 / (2 * 64 * 9))
    assert santa.blocks[0].conv1.weight.std().item() == pytest.approx(xavier, rel=0.05)
    srit = tiny_trainer("srit", width=32, max_width=32).method.critic
    assert srit.to_vector.weight.std().item() == pytest.approx(math.sqrt(2 / (32 * 16)), rel=0.05)
    assert not santa.to_image.bias.any() and not srit.heads.bias.any()


def test_the_direct_distance_is_between_the_two_domains_features():
    trainer = tiny_trainer("santa", distance="direct")
    generator, batch = trainer.method.translator.generator, next(trainer.batches())
    z = generator.encode(batch["source"]) + batch["source_noise"]
    ends = [generator.decode(z, torch.full((2,), theta).double())[1] for theta in (0, 1)]
    expected = torch.stack([(a - b).square().mean() for a, b in zip(*ends, strict=True)]).mean()
    assert trainer.method.generate(batch)[1]["path"].item() == pytest.approx(expected.item())


@pytest.mark.slow
@pytest.mark.parametrize(
    ("build", "weights", "name", "layers"),
    [
        (resnet18, RESNET, "resnet18", [f"layer{n}" for n in (1, 2, 3, 4)]),
        (vgg16, VGG, "vgg16", [f"features.{n}" for n in (3, 8, 15, 22, 29)]),
    ],
)
def test_frozen_features_are_torchvisions(build, weights, name, layers):
    network, images = getattr(models, name)().eval(), torch.rand(2, 3, 32, 32)
    network.load_state_dict(load_file(weights.fetch()), strict=False)
    prepared = normalize(images, [0.485, 0.456, 0.406], [0.229, 0.224, 0.225])
    expected = create_feature_extractor(network, layers)(prepared)
    torch.testing.assert_close(
        build()(2 * images - 1), list(expected.values()), atol=1e-3, rtol=1e-3
    )


@pytest.mark.parametrize(
    ("method", "usual", "lazy", "factor"),
    [("santa", "generator/path", "path/path", 3), ("srit", "critic_latent/r1", "critic_r1/r1", 6)],
)
def test_a_lazy_regulariser_comes_seldom_with_all_its_weight(method, usual, lazy, factor):
    every_step = tiny_trainer(method, rate=1e-300)
    trainer, term = tiny_trainer(method, rate=1e-300, regularise_every=3), lazy.split("/")[1]
    rows = [take_steps(trainer, 1) for _ in range(4)]
    assert [lazy in row for row in rows] == [True, False, False, True] and usual not in rows[0]
    assert rows[0][lazy] == pytest.approx(take_steps(every_step, 1)[usual], rel=1e-9)
    assert trainer.method.schedule(0)[term] == factor * every_step.method.schedule(0)[term]


def test_augmentation_passes_gradients_around_a_grey_square():
    images = torch.rand(1, 3, 20, 20, requires_grad=True)
    changed = augment(images, torch.tensor([[0.5, 0.5, 0.5, 0.5]]))
    changed.sum().backward()
    expected = torch.ones_like(images)
    expected[..., 7:13, 7:13] = 0
    torch.testing.assert_close((changed, images.grad), (images * expected, expected))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("method", "update"), [("santa", "generator"), ("srit", "generator_latent")]
)
def test_the_feature_critic_learns_and_steers_and_its_backbone_stays(method, update):
    whole, split = (
        tiny_trainer(method, replace(EXACT, micro_batch=n), **SECOND_CRITIC) for n in (None, 1)
    )
    before = copy.deepcopy(whole.method.feature_critic)
    row = take_steps(whole, 2)
    assert take_steps(split, 2) == pytest.approx(row, rel=1e-6)
    after = whole.method.feature_critic
    torch.testing.assert_close(before.backbone.state_dict(), after.backbone.state_dict())
    assert not any(map(torch.equal, before.heads.parameters(), after.heads.parameters()))
    assert not any("backbone" in name for name in whole.state())
    heavier = take_steps(tiny_trainer(method, **SECOND_CRITIC | {"lambda_features": 9}), 2)
    assert heavier[f"{update}/gradient/generator"] != row[f"{update}/gradient/generator"]
