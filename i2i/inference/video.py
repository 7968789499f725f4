"""Reads and writes videos through PyAV. Frames keep their times, and the sound is copied."""

import io
from collections import deque
from collections.abc import Callable, Iterator
from typing import Any

import av
import numpy as np
from av.video.reformatter import ColorRange, Colorspace

from i2i.data.images.limits import UnreadableImage, check_pixels
from i2i.inference.clips import FrameTranslator
from i2i.inference.file_formats import VIDEO_FORMATS, extension

# Whatever a file is called, no other reader sees it. A playlist would open other files.
READING = {"format_whitelist": "mov,matroska,avi", "protocol_whitelist": "none"}
USUAL_RATE = 25


def translate_video(
    data: bytes,
    name: str,
    translate: FrameTranslator,
    quality: int,
    advance: Callable[[float], None],
) -> bytes:
    """Returns the translated video, in the container that the file name asks for.

    `advance` is told the share of the file that has been read.
    """
    container, file = VIDEO_FORMATS[extension(name)], io.BytesIO()
    try:
        with (
            av.open(io.BytesIO(data), options=READING) as source,
            av.open(file, "w", container) as output,
        ):
            _Rewriter(source, output, quality).run(translate, lambda at: advance(at / len(data)))
    except av.FFmpegError as error:
        raise UnreadableImage(f"not a whole video that can be read: {error.strerror}") from error
    return file.getvalue()


class _Rewriter:
    """Passes one video's frames through a translation, and its sound straight on."""

    def __init__(self, source: Any, output: Any, quality: int) -> None:
        if not source.streams.video:
            raise UnreadableImage("it has no pictures")
        self.source, self.output, self.video = source, output, source.streams.best("video")
        check_pixels(self.video.cctx.height, self.video.cctx.width)
        self.video.cctx.thread_type = "AUTO"
        is_webm = output.format.name == "webm"
        self.encoder = output.add_stream(
            "libvpx-vp9" if is_webm else "libx264",
            self.video.guessed_rate or self.video.average_rate or USUAL_RATE,
            _encoder_options(quality, is_webm),
        )
        if output.format.name != "avi":  # That has no times, only a rate.
            self.encoder.cctx.time_base = self.video.time_base
        self.sounds = {
            each.index: output.add_stream_from_template(each)
            if each.cctx.codec.canonical_name in output.supported_codecs
            else output.add_stream("libopus" if is_webm else "aac", 48_000, layout="stereo")
            for each in source.streams.audio
            if each.cctx
        }
        self.waiting: deque[Any] = deque()
        """The packets of sound, and the times of frames, that are read and not yet written."""
        self.turns = 0

    def run(self, translate: FrameTranslator, advance: Callable[[int], None]) -> None:
        count = 0
        for count, picture in enumerate(translate(self._pictures(advance)), start=1):
            if count == 1:
                self._describe(*picture.shape[:2])
            self._write_sound()
            layout = "rgb24" if picture.shape[2] == 3 else "gray"
            frame = av.VideoFrame.from_ndarray(
                picture if layout == "rgb24" else picture[..., 0], layout
            )
            frame = frame.reformat(
                *(self.encoder.cctx.width, self.encoder.cctx.height, self.encoder.cctx.pix_fmt),
                dst_colorspace=Colorspace.ITU709,
                dst_color_range=ColorRange.MPEG,
            )
            frame.pts, frame.time_base = self.waiting.popleft(), self.video.time_base
            self.output.mux(self.encoder.encode(frame))
        if not count:
            raise UnreadableImage("it has no pictures")
        self._write_sound()
        self.output.mux(self.encoder.encode())

    def _pictures(self, advance: Callable[[int], None]) -> Iterator[np.ndarray]:
        """Yields the upright frames. A phone stores them sideways, with a note to turn them."""
        streams, last = [self.video, *(self.source.streams[index] for index in self.sounds)], None
        for packet in self.source.demux(streams):
            if packet.stream is not self.video:
                self.waiting.append(packet)
                continue
            if packet.pos:
                advance(packet.pos)
            if packet.is_corrupt:
                raise UnreadableImage("it is cut short or damaged")
            for frame in packet.decode():
                # An AVI file's frames can have no times, or times in the order of their decoding.
                in_order = frame.pts is not None and (last is None or frame.pts > last)
                if self.source.format.name == "avi" or not in_order:
                    step = round(1 / (self.encoder.cctx.framerate * self.video.time_base))
                    frame.pts = 0 if last is None else last + max(step, 1)
                self.waiting.append(last := frame.pts)
                self.turns = round(frame.rotation / 90)
                yield np.rot90(frame.to_ndarray(format="rgb24"), self.turns)

    def _describe(self, height: int, width: int) -> None:
        """Tells the encoder what the frames are like, which only the first one shows."""
        ours, theirs = self.encoder.cctx, self.video.cctx
        # Colour at half the resolution, which every player takes, needs even sides.
        ours.pix_fmt = "yuv444p" if height % 2 or width % 2 else "yuv420p"
        ours.height, ours.width = height, width
        ours.colorspace, ours.color_range = Colorspace.ITU709, ColorRange.MPEG
        ours.color_primaries, ours.color_trc = theirs.color_primaries, theirs.color_trc
        if aspect := self.video.sample_aspect_ratio:
            ours.sample_aspect_ratio = 1 / aspect if self.turns % 2 else aspect

    def _write_sound(self) -> None:
        """Writes the sound that was read before the next frame."""
        while self.waiting and isinstance(self.waiting[0], av.Packet):
            packet = self.waiting.popleft()
            stream = self.sounds[packet.stream.index]
            if stream.cctx.codec.id != packet.stream.cctx.codec.id:
                # The last packet is empty, and asks for the rest.
                for frame in [*packet.decode(), *([] if packet.size else [None])]:
                    self.output.mux(stream.encode(frame))
            elif packet.size:
                packet.stream = stream
                self.output.mux(packet)


def _encoder_options(quality: int, is_webm: bool) -> dict[str, str]:
    """A quality of 95 gives x264's constant rate factor 18, at which losses are hard to see."""
    factor = 16.3 + 0.35 * (100 - quality)
    if is_webm:
        return {"crf": str(round(1.2 * factor)), "b": "0", "cpu-used": "5", "row-mt": "1"}
    return {"crf": f"{factor:.0f}", "preset": "veryfast"}
