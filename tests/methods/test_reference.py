"""Each method against the authors' figures, through the trainer that real runs use."""

import itertools

import pytest
import torch

from i2i.methods.authors import rename
from i2i.methods.cut.networks import map_sides
from i2i.methods.cut.settings import CutSettings
from i2i.methods.santa.settings import SantaSettings
from i2i.methods.srit.authors import trunk_rules
from i2i.methods.srit.settings import SritSettings
from i2i.methods.translator import Conditioning
from i2i.runtime.device import Execution, choose_device
from i2i.training.trainer import Trainer
from tests.reference import CUT, SANTA, SRIT, authors_weights, close, digest, images, normal, places

CPU = torch.device("cpu")
EXACT = Execution(CPU, torch.float64)
PATCH_CRITIC = [
    (r"filt$|^model\.(3|7|11)\.bias", None),
    (r"^model\.0\.", "from_image."),
    (r"^model\.3\.", "convs.0."),
    (r"^model\.7\.", "convs.1."),
    (r"^model\.11\.", "convs.2."),
    (r"^model\.14\.", "to_score."),
]
SRIT_NETWORKS = {
    "generator": "generator",
    "mapping_network": "mapping",
    "style_encoder": "style_encoder",
    "discriminator": "critic",
}


def filled(settings, size, domains, checkpoint, critic, execution):
    imported = settings.implementation().from_authors(checkpoint)
    trainer = Trainer(settings.with_values(imported.settings), size, domains, None, execution)
    trainer.method.translator.load_state_dict(imported.weights)
    trainer.average.load_state_dict(imported.weights)
    trainer.method.critic.load_state_dict(critic)
    return trainer


def santa_trainer(layout, execution=EXACT):
    critic = rename(authors_weights(layout, "D"), PATCH_CRITIC)
    return filled(SantaSettings(), 64, 2, authors_weights(layout, "G"), critic, execution)


def srit_trainer(figures, execution=EXACT, **settings):
    checkpoint = {network: authors_weights(figures["layout"], network) for network in SRIT_NETWORKS}
    blocks = figures["size"].bit_length() - 3
    rules = [*trunk_rules("main", blocks), (rf"^main\.{blocks + 4}\.", "heads.")]
    critic = rename(checkpoint["discriminator"], rules)
    critic["heads.weight"] = critic["heads.weight"].flatten(1)
    return filled(SritSettings(**settings), figures["size"], 3, checkpoint, critic, execution)


def train(trainer, batch):
    device, dtype = trainer.execution.device, trainer.execution.dtype
    trainer.train(
        {k: v.to(device, dtype if v.is_floating_point() else v.dtype) for k, v in batch.items()}
    )
    return trainer.loss_tracker.drain()


def santa_steps(execution):
    """The trainer after the reference steps, and (ours, theirs) for each step's figures."""
    trainer, rows = santa_trainer(SANTA["small"]["layout"], execution), []
    for i, step in enumerate(SANTA["small"]["steps"]):
        batch = {name: images(f"{name}{i}", (1, 3, 64, 64)) for name in ("source", "target")}
        noise = normal(f"noise{i}", step["noise_shape"])
        batch["source_noise"], batch["target_noise"] = noise.chunk(2)
        for name, sign in (("above", 1), ("below", -1)):
            theta = step["centre"] + sign * step["half_width"]
            batch[name] = torch.tensor([theta], dtype=torch.float64).clamp(0, 1)
        theirs = {f"generator/{k}": step[k] for k in ("gan", "rec", "idt", "kl", "path", "total")}
        theirs["critic/total"] = step["critic_loss"]
        theirs["critic/gradient/critic"] = step["grad_norm"]["D"]
        theirs["generator/gradient/generator"] = step["grad_norm"]["G"]
        ours = train(trainer, batch)
        rows.append(({key: ours[key] for key in theirs}, theirs))
    return trainer, rows


def srit_steps(execution):
    small = SRIT["small"]
    weights = {k: small[k] for k in ("lambda_r1", "lambda_ds", "lambda_npmi", "epsilon")}
    constant = {"steps": 2, "ds_steps": 10**15, "average_warmup": False}
    trainer, rows = srit_trainer(small, execution, npmi="authors", **weights, **constant), []
    for i, step in enumerate(small["steps"]):
        assert trainer.method.schedule(i)["boosting"] == step["boosting"]
        batch = {
            k: images(f"{k}{i}", (2, 3, 64, 64)) for k in ("source", "reference_a", "reference_b")
        }
        batch |= {name: normal(f"{name}{i}", (2, 16)) for name in ("z_a", "z_b")}
        batch |= {k: torch.tensor(step[f"{k}s"]) for k in ("source_domain", "target_domain")}
        theirs = {}
        for update in (name for name in step if name.startswith(("critic", "generator"))):
            theirs |= {f"{update}/{k}": v for k, v in step[update].items() if k != "grad_norm"}
            for network, norm in step[update]["grad_norm"].items():
                theirs[f"{update}/gradient/{SRIT_NETWORKS[network]}"] = norm
        ours = train(trainer, batch)
        rows.append(({key: ours[key] for key in theirs}, theirs))
    return trainer, rows


def cut_trainer(execution=EXACT):
    layout = CUT["layout"]
    critic = rename(authors_weights(layout, "D"), PATCH_CRITIC)
    settings = CutSettings(head_width=16, batch_size=2)
    trainer = filled(settings, 64, 2, authors_weights(layout, "G"), critic, execution)
    trainer.method.heads.load_state_dict(
        rename(authors_weights(layout, "F"), [("^mlp_", "heads.")])
    )
    return trainer


def cut_steps(execution):
    trainer, rows = cut_trainer(execution), []
    for i, step in enumerate(CUT["steps"]):
        batch = {name: images(f"{name}{i}", (2, 3, 64, 64)) for name in ("source", "target")}
        for kind, (layer, side) in itertools.product(list(batch), enumerate(map_sides(64))):
            # The authors' program samples the same places in every image of a batch.
            name = f"{kind}_places_{layer}"
            batch[name] = places(f"{name}/{i}", side**2, 256).expand(2, -1)
        theirs = {f"generator/{k}": step[k] for k in ("gan", "nce", "nce_identity", "total")}
        theirs["critic/total"] = step["critic_loss"]
        theirs["critic/gradient/critic"] = step["grad_norm"]["D"]
        theirs["generator/gradient/generator"] = step["grad_norm"]["G"]
        theirs["generator/gradient/heads"] = step["grad_norm"]["F"]
        ours = train(trainer, batch)
        rows.append(({key: ours[key] for key in theirs}, theirs))
    return trainer, rows


def parameters(network):
    return sum(parameter.numel() for parameter in network.parameters())


@pytest.fixture(params=["eager", "fusable"])
def either_form(request, monkeypatch):
    """The layers' forms for eager torch and for the compiler, both run eagerly."""
    monkeypatch.setattr("i2i.nn.form.is_compiling", lambda: request.param == "fusable")


@torch.no_grad()
def test_santa_at_full_width(either_form):
    full = SANTA["full"]
    method, x = santa_trainer(full["layout"]).method, images("x", full["x_shape"])
    assert digest(method.translator.generator.encode(x)) == close(full["latent"])
    for theta, expected in full["decoded"].items():
        assert digest(method.translator(x, Conditioning(1, theta=float(theta)))) == close(expected)
    assert list(method.critic(x).shape) == full["critic_shape"]
    assert digest(method.critic(x)) == close(full["critic"])
    # Ours lack the biases that a norm cancels.
    assert parameters(method.translator) == 11_427_731 - (64 + 128 + 256 + 18 * 256 + 128 + 64)
    assert parameters(method.critic) == 2_764_737 - (128 + 256 + 512)


@torch.no_grad()
def test_srit_at_full_width():
    full = SRIT["full"]
    method = srit_trainer(full).method
    x, z, domain = images("x", (1, 3, 256, 256)), normal("z", (1, 16)), torch.tensor([1])
    assert digest(method.map(z, domain)) == close(full["mapped"])
    assert digest(method.style_of(x, domain)) == close(full["encoded"])
    assert method.critic(x, domain).item() == close(full["critic"])
    assert digest(method.translator(x, Conditioning(1, latents=z))) == close(full["generated"])
    assert {name: parameters(network) for name, network in method.networks().items()} == {
        "generator": 33_892_995 - (2 * (64 + 128 + 256) + 6 * 512),
        "mapping": 3_259_072,
        "style_encoder": 20_949_760,
        "critic": 20_852_803,
    }
    assert SritSettings().widths(256, 6) == [64, 128, 256, 512, 512, 512, 512]


def test_santa_steps(either_form):
    trainer, rows = santa_steps(EXACT)
    for ours, theirs in rows:
        assert ours == close(theirs)
    after = trainer.method.translator(images("x", (1, 3, 64, 64)), Conditioning(1))
    assert digest(after) == close(SANTA["small"]["translated_after"])


def test_srit_steps(either_form):
    small = SRIT["small"]
    start = srit_trainer(small)
    trainer, rows = srit_steps(EXACT)
    for ours, theirs in rows:
        assert ours == close(theirs)
    x, conditioning = images("x", (1, 3, 64, 64)), Conditioning(1, latents=normal("z", (1, 16)))
    assert digest(trainer.method.translator(x, conditioning)) == close(small["generated_after"])
    assert digest(trainer.average(x, conditioning)) == close(small["generated_after_ema"])
    for network, distance in small["average_moved"].items():
        name = SRIT_NETWORKS[network]
        assert (trainer.averages[name].flat - start.averages[name].flat).norm() == close(distance)


def test_cut_steps(either_form):
    x, to_target = images("x", (1, 3, 64, 64)), Conditioning(1)
    assert digest(cut_trainer().method.translator(x, to_target)) == close(CUT["translated"])
    trainer, rows = cut_steps(EXACT)
    for ours, theirs in rows:
        assert ours == close(theirs)
    assert digest(trainer.method.translator(x, to_target)) == close(CUT["translated_after"])


STEPS = {"santa": santa_steps, "srit": srit_steps}


def assert_near_in_bfloat16(rows):
    ours, theirs = rows[0]  # Later steps mostly measure how Adam's first signs fell.
    # 1% for a term, and 5% for what goes through a gradient (R1 too) or through the authors' NPMI,
    # which divides by a sum near zero.
    sensitive = ("gradient", "r1", "npmi", "total")
    bounds = {name: 0.05 if any(part in name for part in sensitive) else 0.01 for name in theirs}
    if ds := theirs.get("generator_reference/ds"):
        # These two outputs differ by only two grey levels, and rounding may add a quarter of one.
        # ms divides by ds, and its gradient, which leads this update's, by the square.
        share = (0.25 / 127.5) / ds
        for name, power in {"ds": 1, "ms": 1, "gradient/generator": 2}.items():
            bounds[f"generator_reference/{name}"] = power * share
    for name, expected in theirs.items():
        assert ours[name] == pytest.approx(expected, rel=bounds[name]), name


@pytest.mark.parametrize("method", STEPS)
def test_bfloat16_stays_near(method, either_form):
    assert_near_in_bfloat16(STEPS[method](Execution(CPU, torch.bfloat16))[1])


@pytest.mark.tuned
@pytest.mark.timeout(1800)  # It compiles hundreds of kernels, on cores that other tests share.
@pytest.mark.usefixtures("two_threads")
@pytest.mark.parametrize("method", STEPS)
def test_the_tuned_step_stays_near(method):
    """Compiled and in bfloat16, as on a GPU; and there also as a CUDA graph."""
    device = choose_device()
    tuned = Execution(device, torch.bfloat16, compile=True, cuda_graph=device.type == "cuda")
    trainer, rows = STEPS[method](tuned)
    assert trainer.execution == tuned, trainer.notes
    assert_near_in_bfloat16(rows)
    assert trainer.optimisers["generator"].updates == {"santa": 3, "srit": 6}[method]
