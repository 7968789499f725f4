"""What a translation of files is asked to do."""

from dataclasses import dataclass
from typing import NamedTuple

from i2i.config import ComputeSettings
from i2i.data.images.codec import decode
from i2i.data.images.formats import DomainFormat, Window
from i2i.errors import UserError
from i2i.inference.file_formats import FormatChoice, ending_for
from i2i.inference.model import Model, Scale, Style
from i2i.models.card import ModelCard, read_card
from i2i.runtime.device import Execution
from i2i.storage.location import Location
from i2i.storage.ownership import digest


class StyleChoice(NamedTuple):
    """A style as the user names it: by a seed, or by a reference image's file."""

    seed: int = 0
    reference: bytes | None = None


@dataclass(frozen=True)
class TranslationRequest:
    """A model and what is asked of it, in a form that can go to another machine."""

    model: Location
    to: str | None = None
    source: str | None = None
    theta: float | None = None
    choice: StyleChoice = StyleChoice()  # noqa: RUF009 (it is a tuple)
    second: StyleChoice | None = None
    blend: float = 0.5
    frames: int = 1
    animated: bool = False
    scale: Scale = "trained"
    channels: tuple[int, ...] | None = None
    format: FormatChoice | None = None
    quality: int = 95

    def ending(self, target: DomainFormat, file: Location) -> str:
        """Returns the extension of a file's output."""
        return ".gif" if self.animated else ending_for(file, self.format, target)

    def job(self, card: ModelCard, compute: ComputeSettings) -> str:
        """Returns a digest of all that decides the outputs, apart from the inputs."""
        model = card.checksums, card.size, card.fit, card.domains, card.tones
        # The format shows in an output's name.
        asked = vars(self) | {"model": model, "format": None}
        return digest(repr((asked, compute.precision)).encode())

    def load(self, compute: ComputeSettings, images: int) -> Model:
        """Loads the model, in the form that is quickest for so many images."""
        card = read_card(self.model)
        # Where sizes vary, each would be compiled anew.
        pixels = images * card.size**2 if (self.scale, card.fit) == ("trained", "square") else 0
        return Model.load(self.model, Execution.for_inference(compute, pixels))

    def styles(self, model: Model) -> tuple[list[Style], Window | None]:
        """Returns a style for each frame, and the inputs' window.

        It refuses what the model cannot do.
        """

        def style(choice: StyleChoice, theta: float | None) -> Style:
            picture = None if choice.reference is None else decode(choice.reference)
            return model.style(self.to, theta, picture, choice.seed)

        chosen = style(self.choice, self.theta)
        name, conditioned_by = model.card.method.upper(), model.translator.conditioned_by
        if conditioned_by == "nothing":
            if self.second or self.choice.seed or self.frames > 1:
                raise UserError(
                    f"A {name} model has one output for each image: no styles, no path."
                )
        elif conditioned_by == "path":
            if self.second or self.choice.seed:
                raise UserError(f"A {name} model has no styles, only --theta.")
            first, last = style(self.choice, 0), chosen
        elif self.second:
            first, last = chosen, style(self.second, None)
            chosen = first.blend(last, self.blend)
        elif self.frames > 1:
            raise UserError("Say which style to end in, with --blend-seed or --blend-reference.")
        window = model.source_window(self.source, chosen)
        if self.frames == 1:
            return [chosen], window
        return [first.blend(last, n / (self.frames - 1)) for n in range(self.frames)], window
