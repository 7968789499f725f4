"""Videos and animated GIFs."""

from fractions import Fraction

import av
import numpy as np
import pytest
import torch
from PIL import Image, ImageSequence

import i2i
from i2i.data.images.transforms import resized
from i2i.inference.model import Model
from i2i.inference.stamps import origin_of
from i2i.inference.steady import Steadier
from tests.support import call, refusal

RATE = Fraction(30000, 1001)
CODECS = {
    "mp4": ("libx264", "aac"),
    "mov": ("libx264", "pcm_s16le"),
    "mkv": ("libx264", "flac"),
    "webm": ("libvpx-vp9", "libopus"),
    "avi": ("mpeg4", "mp2"),
}


def panning(count, height=48, width=80, step=3):
    coarse = np.random.RandomState(0).randint(40, 220, (height // 6, 60, 3), "u1")
    scene = resized(coarse, (height, 360), "bicubic")
    return [np.ascontiguousarray(scene[:, n * step : n * step + width]) for n in range(count)]


def write_video(file, frames, rotation=0):
    picture_codec, sound_codec = CODECS[file.suffix[1:]]
    with av.open(file, "w") as output:
        video = output.add_stream(picture_codec, RATE, {"b": "2M"})
        video.cctx.height, video.cctx.width = frames[0].shape[:2]
        video.cctx.pix_fmt = "yuv444p" if video.cctx.width % 2 else "yuv420p"
        if rotation:
            video.set_display_rotation(rotation)
        sound = output.add_stream(sound_codec, 48_000, layout="mono")
        for frame in [*(av.VideoFrame.from_ndarray(each, "rgb24") for each in frames), None]:
            output.mux(video.encode(frame))
        tone = np.sin(np.arange(int(48_000 * len(frames) / RATE)) / 9, dtype="f4")[None] / 2
        samples = av.AudioFrame.from_ndarray(tone, "fltp", "mono")
        samples.rate, samples.pts = 48_000, 0
        output.mux([*sound.encode(samples), *sound.encode(None)])
    return file


def read_video(file):
    with av.open(file) as source:
        frames, rate = list(source.decode(video=0)), source.streams.video[0].guessed_rate
    with av.open(file) as source:
        sound = np.hstack([each.to_ndarray() for each in source.decode(audio=0)])
    return [each.to_ndarray(format="rgb24") for each in frames], rate, sound


@pytest.mark.parametrize("ending", CODECS)
def test_a_video_keeps_its_frames_rate_and_sound(models, tmp_path, capsys, monkeypatch, ending):
    styles = []  # The model inverts here, since a codec would lose an untrained one's noise.
    monkeypatch.setattr(Model, "translate", lambda _, x, style: styles.append(style) or 255 - x)
    (tmp_path / "in").mkdir()
    clip = write_video(tmp_path / f"in/clip.{ending}", panning(10))
    flags = "--out", tmp_path / "out", "--to", "dog", "--seed", 3
    assert call(capsys, "translate", models / "srit", tmp_path / "in", *flags)["written"] == 1
    (before, rate, sound), after = read_video(clip), read_video(out := tmp_path / "out" / clip.name)
    assert (len(after[0]), after[0][0].shape, after[1]) == (10, before[0].shape, rate)
    assert np.array_equal(after[2], sound) and origin_of(out.read_bytes())
    assert np.abs(255 - np.array(before, int) - after[0]).mean() < 8
    expected = i2i.load(models / "srit").style("dog", seed=3).code
    assert len(styles) == 2 and all(torch.equal(style.code, expected) for style in styles)


def test_sound_that_another_container_cannot_hold_is_converted(models, tmp_path, capsys):
    clip = write_video(tmp_path / "clip.mov", panning(15, width=75))
    call(capsys, "translate", models / "santa", clip, "--out", tmp_path / "out.webm")
    frames, _, sound = read_video(tmp_path / "out.webm")
    assert frames[0].shape == (48, 75, 3) and len(frames) == 15
    assert sound.shape[1] == pytest.approx(48_000 * 15 / RATE, rel=0.05) and sound.std() > 0.1


def test_a_phones_video_comes_out_upright(models, tmp_path, capsys, monkeypatch):
    monkeypatch.setattr(Model, "translate", lambda _, pictures, *rest: pictures)
    clip = write_video(tmp_path / "clip.mp4", frames := panning(2), rotation=-90)
    call(capsys, "translate", models / "santa", clip, "--out", tmp_path / "out.mp4")
    first = read_video(tmp_path / "out.mp4")[0][0]
    assert np.abs(first.astype(int) - np.rot90(frames[0], -1)).mean() < 8


def test_files_that_are_no_whole_videos(models, tmp_path, capsys):
    (inputs := tmp_path / "in").mkdir()
    whole = write_video(tmp_path / "whole.mp4", panning(10)).read_bytes()
    (inputs / "cut.mp4").write_bytes(whole[: len(whole) // 2])
    (inputs / "empty.mkv").touch()
    (inputs / "list.mp4").write_text(f"ffconcat version 1.0\nfile {tmp_path}/whole.mp4\n")
    assert "3 file(s)" in refusal("translate", models / "santa", inputs, "--out", tmp_path / "out")
    assert capsys.readouterr().err.count("not a whole video") == 3
    assert not list((tmp_path / "out").iterdir())


def test_a_gif_keeps_its_frames_timing_and_holes(models, tmp_path, capsys):
    images = [Image.fromarray(frame).convert("RGBA") for frame in panning(3)]
    for number, image in enumerate(images):
        image.paste((0, 0, 0, 0), (10 * number, 0, 10 * number + 10, 10))
    options = {"duration": [40, 200, 70], "loop": 2, "disposal": 2}
    images[0].save(tmp_path / "a.gif", save_all=True, append_images=images[1:], **options)
    call(capsys, "translate", models / "santa", tmp_path / "a.gif", "--out", tmp_path / "out")
    result = Image.open(tmp_path / "out/a.gif")
    assert result.info["loop"] == 2
    frames = [(f.info["duration"], f.convert("RGBA")) for f in ImageSequence.Iterator(result)]
    assert [duration for duration, _ in frames] == [40, 200, 70]
    for (_, frame), image in zip(frames, images, strict=True):
        assert np.array_equal(frame.getchannel("A"), image.getchannel("A"))
        assert not np.array_equal(frame, image)


def test_flicker_is_smoothed_along_the_motion_but_not_across_a_cut():
    def as_tensor(frame):
        return torch.from_numpy(frame).permute(2, 0, 1)[None].float()

    def flicker(outputs):
        return (outputs[-1][..., :-3] - outputs[-2][..., 3:]).abs().mean()

    torch.manual_seed(0)
    frames, steadier = [as_tensor(frame) for frame in panning(12)], Steadier()
    shaky = [255 - frame + 10 * torch.randn_like(frame) for frame in frames]
    steady = [steadier(frame, output) for frame, output in zip(frames, shaky, strict=True)]
    assert flicker(steady) < flicker(shaky) / 4
    # The painted texture is neither averaged away nor joined by smears of earlier frames.
    ours, painted = ((each[-1] - (255 - frames[-1])).abs().mean() for each in (steady, shaky))
    assert painted / 2 < ours < painted
    black = torch.zeros_like(frames[0])
    assert (steadier(black, black + 50) - 50).abs().max() < 1
