"""The papers' measures, held to torch-fidelity's and torchmetrics' sums and to known answers."""

import functools
import io
import itertools
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch
import torch_fidelity
from PIL import Image
from safetensors.torch import load_file
from scipy.stats import pearsonr
from torch_fidelity.metric_isc import isc_features_to_metric
from torch_fidelity.metric_prc import calculate_precision_recall_full
from torchmetrics.functional import image as theirs
from torchvision import models

from i2i.config import EvaluationSettings
from i2i.data.dataset.splits import Splits
from i2i.data.demo import scenes
from i2i.data.images.codec import decode
from i2i.data.images.tensors import from_pixels, to_pixels
from i2i.errors import UserError
from i2i.inference.optimise import optimise_for_inference
from i2i.methods.translator import Conditioning
from i2i.metrics.distances import RealFeatures, brightness_correlation, inception_score
from i2i.metrics.evaluator import Evaluator
from i2i.metrics.networks.features import Dino
from i2i.metrics.networks.lpips import Lpips
from i2i.metrics.networks.segmentation import Segmenter, segmentation_scores
from i2i.metrics.networks.segmenter_files import find_segmenter
from i2i.metrics.reference import ReferenceFeatures
from i2i.nn.torch_files import read_checkpoint
from i2i.runtime.device import Execution
from i2i.storage import weights
from i2i.storage.location import Location
from tests.segmenters import export_segmenter
from tests.support import (
    CPU,
    FEW_SAMPLES,
    SIZE,
    call,
    draw_folders,
    refusal,
    shard_in_process,
    tiny_trainer,
)

slow = pytest.mark.slow


def drawn_scenes(count, domain="summer"):
    pictures = [scenes.paint(scenes.scene("any", "any", n), domain) for n in range(count)]
    return torch.tensor(np.stack(pictures))


def test_sums_agree_with_torch_fidelity(monkeypatch):
    monkeypatch.setattr("i2i.metrics.distances.BLOCK_ROWS", 16)
    random = torch.Generator().manual_seed(0)
    real, fake = torch.randn(70, 6, generator=random), 0.5 + torch.randn(53, 6, generator=random)
    precision, recall = calculate_precision_recall_full(fake, real)
    assert 0 < precision != recall < 1
    expected = {"precision": precision, "recall": recall}
    assert RealFeatures(real).precision_and_recall(fake) == pytest.approx(expected)
    score = isc_features_to_metric(3 * fake)["inception_score_mean"]
    assert inception_score(3 * fake) == pytest.approx(score)


def test_a_checkpoint_in_torchs_old_format_is_read_and_nothing_in_it_runs(tmp_path):
    def saved(content):
        torch.save(content, file := io.BytesIO(), _use_new_zipfile_serialization=False)
        return file.getvalue()

    network = torch.nn.Sequential(torch.nn.Conv2d(2, 3, 3), torch.nn.BatchNorm2d(3))
    content = {"net": network.state_dict(), "view": network[0].weight.detach()[1:].mT}
    torch.testing.assert_close(read_checkpoint(saved(content)), content)
    with pytest.raises(EOFError):
        read_checkpoint(saved(content)[:-1])
    with pytest.raises(pickle.UnpicklingError, match="not part of a plain tensor"):
        read_checkpoint(saved({"path": tmp_path}))


def test_brightness_is_pearsons_correlation():
    a, b = drawn_scenes(1), drawn_scenes(1, "night")
    expected = pearsonr(*(each.float().mean(dim=3).flatten() for each in (a, b))).statistic
    assert brightness_correlation(a, b).item() == pytest.approx(expected, abs=1e-5)
    assert brightness_correlation(a, 255 - a).item() == pytest.approx(-1)


@slow
def test_the_fidelity_protocol_is_torch_fidelitys(seeded_weights, tmp_path, capsys):
    folders = [draw_folders(tmp_path, {"real": 20, "fake": 20}) / name for name in ("real", "fake")]
    file = seeded_weights["fidelity"]
    ours = call(capsys, "score", *folders, "--protocol=fidelity", "--weights", file, "--size=64")
    expected = torch_fidelity.calculate_metrics(
        input1=str(folders[1]),
        input2=str(folders[0]),
        **dict.fromkeys(("fid", "kid", "isc"), True),
        **dict.fromkeys(("cuda", "cache", "verbose"), False),
        **{"kid_subsets": 1, "kid_subset_size": 20, "save_cpu_ram": True},
        feature_extractor_weights_path=file,
    )
    assert ours["fid"] == pytest.approx(expected["frechet_inception_distance"], rel=1e-3)
    assert ours["kid"] == pytest.approx(expected["kernel_inception_distance_mean"], rel=1e-3)
    assert ours["inception_score"] - 1 == pytest.approx(
        expected["inception_score_mean"] - 1, rel=1e-3
    )
    assert not ours["protocol"]["networks"]["fidelity"]["comparable"]


@slow
def test_the_dino_protocol_is_the_class_token_of_the_hubs_own_model(pretrained):
    from transformers import Dinov2Config, Dinov2Model

    shape = {"hidden_size": 384, "num_attention_heads": 6, "image_size": 518, "patch_size": 14}
    model = Dinov2Model.from_pretrained(
        None, config=Dinov2Config(**shape), state_dict=load_file(weights.DINO.fetch())
    )
    pixels = np.array(Image.fromarray(drawn_scenes(1)[0].numpy()).resize((224, 224)))[None]
    x = torch.tensor((pixels / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    expected = model.eval()(x.permute(0, 3, 1, 2)).pooler_output
    ours = Dino(weights.DINO.find(), CPU)(torch.tensor(pixels))
    assert (ours - expected).norm() < 0.001 * expected.norm()


@slow
@pytest.mark.parametrize(("name", "builder"), [("alex", "alexnet"), ("vgg", "vgg16")])
def test_lpips_is_torchmetrics_mean_over_pairs(name, builder, seeded_weights, monkeypatch):
    file, outputs = weights.FOR_SCORES[name].find(seeded_weights.get(name)), drawn_scenes(4)
    ours = Lpips(name, file, CPU).diversity(outputs).item()

    network = getattr(models, builder)()
    tensors = load_file(file.path) if name == "vgg" else torch.load(file.path)
    network.load_state_dict(tensors, strict=False)
    monkeypatch.setattr(models, builder, lambda weights: network)
    # torchmetrics' own layers are in a format that torch loads only when told to trust it.
    monkeypatch.setattr(torch, "load", functools.partial(torch.load, weights_only=False))
    a, b = (
        from_pixels(outputs[list(n)])
        for n in zip(*itertools.combinations(range(4), 2), strict=True)
    )
    expected = theirs.learned_perceptual_image_patch_similarity(a, b, name).item()
    assert 0.01 < ours == pytest.approx(expected, rel=1e-4)


def test_weights_that_cannot_be_had_stop_a_sweep_before_it_trains(web, tmp_path, monkeypatch):
    folder, url = web
    served = replace(weights.TF_INCEPTION, origin=f"{url}/inception.pth")
    monkeypatch.setitem(weights.FOR_SCORES, "fidelity", served)
    monkeypatch.setenv("I2I_CACHE", str(tmp_path / "cache"))
    sweep = ["sweep", "--storage", tmp_path / "runs", "--evaluation.protocol=fidelity"]
    assert "give it as --evaluation.weights.fidelity" in refusal(*sweep)
    assert "is not a file" in refusal(*sweep, "--evaluation.weights.fidelity=nowhere.pth")
    (folder / "inception.pth").write_text("some other network")
    assert "is damaged" in refusal(*sweep)
    assert not (tmp_path / "runs/sweeps").exists()


@slow
@pytest.mark.parametrize("protocol", ["stargan", "fidelity", "dino"])
def test_another_networks_weights_are_refused(protocol, seeded_weights, tmp_path):
    folder = draw_folders(tmp_path, {"a": 2}) / "a"
    flags = ["--protocol", protocol, "--weights", seeded_weights["alex"]]
    assert "does not hold the weights of" in refusal("score", folder, folder, *flags)


def test_segmentation_is_counted_as_in_the_papers_script(tmp_path):
    colours, size = ("ff0000", "00ff00", "0000ff"), (4, 2)
    name = export_segmenter(tmp_path / "segmenter.pt2", colours, size)
    settings = EvaluationSettings(segmenter=name, segmenter_size=size, palette=colours)
    segmenter = Segmenter(find_segmenter(name), settings, CPU)
    labels, output = (
        segmenter.palette[torch.tensor(classes)].byte()
        for classes in ([[0, 0, 0, 0], [1, 1, 3, 3]], [[0, 0, 0, 1], [1, 1, 2, 0]])
    )
    assert segmentation_scores(segmenter.confusion(labels, output)) == pytest.approx(
        {"pixel_accuracy": 62.5, "class_accuracy": 87.5, "map": 50 * (3 / 4 + 2 / 3)}
    )
    for change, message in (
        ({"palette": None}, "3 classes"),
        ({"segmenter_size": (9, 9)}, "9 × 9"),
    ):
        with pytest.raises(UserError, match=message):
            Segmenter(find_segmenter(name), settings.model_copy(update=change), CPU)


@slow
def test_a_segmenter_in_the_hubs_format(tmp_path):
    import transformers as hub

    small = {"depths": [1] * 4, "hidden_sizes": [8] * 4, "num_attention_heads": [1] * 4}
    model = hub.SegformerForSemanticSegmentation(hub.SegformerConfig(num_labels=19, **small)).eval()
    model.save_pretrained(tmp_path)
    (processor := hub.SegformerImageProcessor(do_resize=False)).save_pretrained(tmp_path)
    settings = EvaluationSettings(segmenter=str(tmp_path), segmenter_size=(64, 64))
    segmenter, picture = Segmenter(find_segmenter(str(tmp_path)), settings, CPU), drawn_scenes(1)[0]
    scores = model(**processor(Image.fromarray(picture.numpy()), return_tensors="pt"))
    (found,) = processor.post_process_semantic_segmentation(scores, [(64, 64)])
    counts = segmenter.confusion(picture, picture).sum(dim=0)
    assert (counts - found.flatten().bincount(minlength=19)).abs().sum() <= 4


def evaluator_on(data, store, paired=False, **settings):
    settings = EvaluationSettings(**FEW_SAMPLES | {"test_images": 9} | settings)
    splits = Splits(shard_in_process(data, paired=paired), ["A", "B"], settings)
    return Evaluator(
        ReferenceFeatures(splits, SIZE, settings, Location.of(store), CPU), Execution(CPU)
    )


@slow
def test_santas_own_scores(pretrained, quick_scoring, tmp_path):
    data = draw_folders(
        tmp_path / "data", dict.fromkeys(("trainA", "trainB", "trainC", "testA"), 6)
    )
    (data / "testB").mkdir()
    for n in range(1, 6):  # The first source has no partner.
        scenes.paint(scenes.scene("any", "testA", n), "autumn").save(data / f"testB/{n}.bmp")
    colours, size = scenes.PALETTES["night"], (SIZE, SIZE)
    segmenter = {"segmenter": export_segmenter(tmp_path / "s.pt2", colours, size)}
    segmenter |= {"palette": colours, "segmenter_size": size, "real_split": "test"}
    evaluator = evaluator_on(data, tmp_path, True, figures=True, middle_domain="C", **segmenter)
    translator = optimise_for_inference(tiny_trainer("santa").average, Execution(CPU))
    for weight in translator.parameters():
        weight.mul_(30)  # So that θ matters.
    result, reference = evaluator.measure(translator, "test"), evaluator.reference
    scores = result.measurement.main
    assert result.measurement.protocol.real_images == {"B": 4}

    def read(paths):
        pixels = np.stack(
            [translator.view.pixels(decode((data / path).read_bytes())) for path in paths]
        )
        return from_pixels(torch.tensor(pixels))

    paths = reference.sources("test", 0, translator.view).column("path")
    path = torch.stack([translator(read(paths), Conditioning(1, theta=n / 10)) for n in range(11)])
    lengths = path.diff(dim=0).square().mean(dim=(2, 3, 4)).sqrt().sum(dim=0)
    assert scores.path_length == pytest.approx(lengths.mean().item(), rel=1e-3)
    accuracies = result.by_source[(0, 1), "translated"]["pixel_accuracy"]
    assert scores.pixel_accuracy == pytest.approx(accuracies.mean())
    assert scores.path_correlation == pytest.approx(pearsonr(lengths, accuracies)[0], abs=1e-3)
    between = reference.features(to_pixels(path[2:9:2].flatten(0, 1)))
    assert scores.interpolation_fid == pytest.approx(
        reference.real("train", "C").fid(between), rel=1e-3
    )

    rows = [row for row, name in enumerate(paths) if name != "testA/0.png"]
    truth = read([paths[row].replace("A", "B").replace("png", "bmp") for row in rows]) / 2 + 0.5
    outputs = from_pixels(to_pixels(path[-1, rows])) / 2 + 0.5
    psnr = theirs.peak_signal_noise_ratio(outputs, truth, data_range=1.0, dim=(1, 2, 3))
    ssim = theirs.structural_similarity_index_measure(outputs, truth, data_range=1.0)
    assert (scores.psnr, scores.ssim) == pytest.approx((psnr.item(), ssim.item()), rel=1e-3)
    assert result.measurement.modes["untranslated"].psnr is not None


@slow
def test_srits_own_scores(pretrained, quick_scoring, tmp_path):
    counts = {"trainA": 6, "trainB": 6, "testA": 2, "testB": 3}
    evaluator = evaluator_on(draw_folders(tmp_path / "data", counts), tmp_path)
    trainer = tiny_trainer("srit", Execution(CPU))
    translator, critic = (
        optimise_for_inference(trainer.average, Execution(CPU)),
        trainer.method.critic,
    )
    translator.pairs = [(0, 1), (1, 0)]
    measured = evaluator.measure(translator, "test", critic).measurement
    there, back = measured.directions
    assert (there.source, there.target, back.source) == ("A", "B", "B")
    assert list(there.modes) == ["latent", "reference", "untranslated"]
    assert measured.main.fid == pytest.approx(
        (there.modes["latent"].fid + back.modes["latent"].fid) / 2
    )
    assert measured.main.psnr is None  # Like names alone do not make pairs.

    x, real = (
        from_pixels(torch.tensor(evaluator.reference.images("test", n, translator.view)[:]))
        for n in (0, 1)
    )
    latents = torch.tensor(np.random.RandomState((0, 1)).standard_normal((2, 2, 16))).float()
    fake = from_pixels(
        to_pixels(torch.cat([translator(x, Conditioning(1, latents=z)) for z in latents]))
    )
    d_real, d_fake = (
        critic(i, torch.ones(len(i)).long()).sigmoid().mean().item() for i in (real, fake)
    )
    scores = there.modes["latent"]
    assert (scores.d_real, scores.d_fake, scores.gamma) == pytest.approx(
        (d_real, d_fake, d_fake / d_real), rel=1e-3
    )
