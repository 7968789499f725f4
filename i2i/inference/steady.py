"""Keeps a clip's translation from flickering.

A network paints each frame by itself, and its textures shift with the place of things in the
frame. So each frame's change is mixed with the change of the frame before, moved along with the
picture. Where the motion does not explain the new frame, as after a cut, the new change stands.
"""

import torch
import torch.nn.functional as F
from torch import Tensor

MEMORY = 0.9  # The share of the earlier change, where the motion explains the frame well.
MISMATCH = 8.0  # In grey levels. At this difference, the share has fallen to about a third.
MOST_GAIN = 2.5  # Of the contrast.
SMALLEST_SIDE = 16
WINDOW = 9
ITERATIONS = 3
DAMPING = 4.0  # In squared grey levels. Flat places keep the motion of the coarser scale.


class Steadier:
    """Smooths the outputs of one clip, frame after frame."""

    def __init__(self) -> None:
        self.earlier: tuple[Tensor, Tensor] | None = None
        """The last frame, and its smoothed change."""

    def __call__(self, frame: Tensor, output: Tensor) -> Tensor:
        """Returns the smoothed output. All three are levels, as (1, channel, height, width)."""
        change = painted = output - frame
        if self.earlier and self.earlier[0].shape == frame.shape:
            flow = optical_flow(frame, self.earlier[0])
            moved = warped(self.earlier[0], flow)
            mismatch = _box_mean((moved - frame).square().mean(dim=1, keepdim=True), 5)
            inside = warped(torch.ones_like(mismatch), flow, padding="zeros")
            share = MEMORY * inside * (-mismatch / MISMATCH**2).exp()
            change = painted.lerp(warped(self.earlier[1], flow, "bicubic"), share)
        self.earlier = frame, change
        # Only the output gets its contrast back. Fed back, that would grow into spots.
        return frame + _with_contrast_of(painted, change)


def optical_flow(now: Tensor, earlier: Tensor) -> Tensor:
    """Returns how far across and down each pixel was in the earlier frame.

    This is Lucas and Kanade's method, from coarse scales to fine ones.
    """
    now, earlier = now.mean(dim=1, keepdim=True), earlier.mean(dim=1, keepdim=True)
    height, width = now.shape[2:]
    flow = now.new_zeros(1, 2, height, width)
    if min(height, width) < SMALLEST_SIDE:
        return flow
    halves = (F.avg_pool2d(each, 2, ceil_mode=True) for each in (now, earlier))
    flow = 2 * F.interpolate(optical_flow(*halves), (height, width), mode="bilinear")
    down, across = torch.gradient(now, dim=(2, 3))
    products = torch.cat([across * across, across * down, down * down], dim=1)
    xx, xy, yy = _box_mean(products, WINDOW).chunk(3, dim=1)
    xx, yy = xx + DAMPING, yy + DAMPING
    for _ in range(ITERATIONS):
        error = now - warped(earlier, flow)
        x, y = _box_mean(torch.cat([across, down], dim=1) * error, WINDOW).chunk(2, dim=1)
        step = torch.cat([yy * x - xy * y, xx * y - xy * x], dim=1) / (xx * yy - xy * xy)
        flow = _box_mean(flow + step.clamp(-1, 1), WINDOW)
    return flow


def warped(images: Tensor, flow: Tensor, mode: str = "bilinear", padding: str = "border") -> Tensor:
    """Returns the images with each pixel taken from where the flow points."""
    height, width = images.shape[2:]
    across = (2 * (flow[:, 0] + torch.arange(width)) + 1) / width - 1
    down = (2 * (flow[:, 1] + torch.arange(height)[:, None]) + 1) / height - 1
    return F.grid_sample(images, torch.stack([across, down], dim=3), mode, padding, False)


def _with_contrast_of(new: Tensor, mixed: Tensor) -> Tensor:
    """Gives a mixture of changes back the contrast that their unlike textures have cancelled."""
    wanted, fine = (each - _box_mean(each, WINDOW) for each in (new, mixed))
    squares = torch.cat([each.square().mean(dim=1, keepdim=True) for each in (wanted, fine)], 1)
    energies = _box_mean(squares, 2 * WINDOW + 1) + DAMPING
    gain = (energies[:, :1] / energies[:, 1:]).sqrt().clamp(1, MOST_GAIN)
    return mixed + fine * (gain - 1)


def _box_mean(images: Tensor, side: int) -> Tensor:
    """The mean over a square around each pixel, from running sums."""
    sums = F.pad(images, [side // 2 + 1, side // 2] * 2, mode="replicate").cumsum(dim=3)
    sums = (sums[..., side:] - sums[..., :-side]).cumsum(dim=2)
    return (sums[:, :, side:] - sums[:, :, :-side]) / side**2
