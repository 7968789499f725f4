"""A model as ONNX files, each checked in onnxruntime against torch before it is written."""

import json
import logging
import warnings
from collections.abc import Callable
from dataclasses import dataclass

import onnx
import onnxruntime
import torch
from torch import Tensor, nn
from torch.export import Dim

from i2i.errors import UserError
from i2i.methods.base import Tensors
from i2i.methods.translator import Conditioning, StyledTranslator, Translator
from i2i.models.card import ModelCard
from i2i.models.files import load_translator
from i2i.models.opencv_graph import for_opencv
from i2i.models.padding import at_any_size
from i2i.storage.location import Location
from i2i.storage.ownership import digest, refuse_to_replace

TOLERANCE = 1 / 255  # Half a grey level, since images span 2.
CHECKSUM = "i2i.graph"
PUBLIC_FIELDS = {"method", "size", "fit", "domains"}
Shape = tuple[int, int]


class ExportedGenerator(nn.Module):
    """A translator as the network of its main ONNX file."""

    def __init__(self, translator: Translator) -> None:
        super().__init__()
        self.translator = translator

    def forward(self, image: Tensor, style: Tensor | None = None) -> Tensor:
        style = self.translator.style(Conditioning(1)) if style is None else style
        return at_any_size(self.translator, image, style).clamp(-1, 1)


class ExportedStyles(nn.Module):
    """One of a translator's two sources of styles, as a network of its own.

    Given no domains, it gives the style of one input in each domain. OpenCV has no integer inputs.
    """

    def __init__(self, translator: StyledTranslator, count: int, *, of_references: bool) -> None:
        super().__init__()
        self.translator, self.count, self.of_references = translator, count, of_references

    def forward(self, inputs: Tensor, domains: Tensor | None = None) -> Tensor:
        if domains is None:
            inputs, domains = torch.cat([inputs] * self.count), torch.arange(self.count)
        if self.of_references:
            return self.translator.reference_styles(inputs, domains)
        return self.translator.latent_styles(inputs, domains)


@dataclass(frozen=True)
class OnnxGraph:
    """A network to export, with a way to make example inputs for it."""

    network: nn.Module
    inputs: Callable[[int, int, int], Tensors]
    """For a batch, a height and a width."""
    output: str
    free_sides: bool = False


def export_model(
    model: Location, out: Location, overwrite: bool = False, shape: Shape | None = None
) -> dict[str, float]:
    """Writes a model's ONNX files, and returns each one's greatest difference from torch.

    With a `shape`, they take one image of that height and width.
    """
    if not out.name.endswith(".onnx"):
        raise UserError(f"--out must be a file that ends in .onnx, not {out}.")
    card, translator = load_translator(model)
    named = _graphs(translator.eval().requires_grad_(False), len(card.domains), bool(shape))
    stem = out.name.removesuffix(".onnx")
    graphs = {out.parent / f"{stem}{name}.onnx": graph for name, graph in named.items()}
    if not overwrite:
        refuse_to_replace([file for file in graphs if file.exists() and not _is_own(file)])
    files, differences = {}, {}
    for file, graph in graphs.items():
        files[file] = _convert(graph, card, shape)
        differences[str(file)] = difference = _difference(graph, files[file], card.size, shape)
        if not difference <= TOLERANCE:
            raise UserError(
                f"In onnxruntime {file.name} differs from torch by {difference:.3g}, and "
                f"{TOLERANCE:.3g} is allowed. Nothing was written."
            )
    for file, data in files.items():
        file.write(data)
    return differences


def _is_own(file: Location) -> bool:
    """Whether the file is an export that nobody has changed since."""
    try:
        proto = onnx.load_from_string(file.read())
    except Exception:  # A foreign file can fail in any way.
        return False
    properties = {each.key: each.value for each in proto.metadata_props}
    return properties.get(CHECKSUM) == digest(proto.graph.SerializeToString())


def _graphs(translator: Translator, domains: int, is_fixed: bool) -> dict[str, OnnxGraph]:
    random, view = torch.Generator().manual_seed(0), translator.view

    def images(batch: int, height: int, width: int) -> Tensor:
        return (
            2 * torch.rand(batch, view.image_format.channels, height, width, generator=random) - 1
        )

    def latents(batch: int) -> Tensor:
        return torch.randn(batch, translator.latent_size, generator=random)

    def guided(batch: int, height: int, width: int) -> Tensors:
        conditioning = {}
        if translator.conditioned_by == "style":
            conditioning = {
                "style": translator.style(Conditioning(domains - 1, latents=latents(batch)))
            }
        elif translator.conditioned_by == "path":
            conditioning = {"theta": torch.rand(batch, generator=random)}
        return {"image": images(batch, height, width)} | conditioning

    def with_domains(name: str, values: Tensor) -> Tensors:
        return {name: values} | (
            {} if is_fixed else {"domain": torch.arange(len(values)) % domains}
        )

    graphs = {"": OnnxGraph(ExportedGenerator(translator), guided, "output", free_sides=True)}
    if isinstance(translator, StyledTranslator):
        graphs[".mapping"] = OnnxGraph(
            ExportedStyles(translator, domains, of_references=False),
            lambda batch, *_: with_domains("latent", latents(batch)),
            "style",
        )
        graphs[".style_encoder"] = OnnxGraph(
            ExportedStyles(translator, domains, of_references=True),
            lambda batch, *_: with_domains("reference", images(batch, view.size, view.size)),
            "style",
        )
    return graphs


def _convert(graph: OnnxGraph, card: ModelCard, fixed: Shape | None) -> bytes:
    example = graph.inputs(*((1, *fixed) if fixed else (2, card.size + 13, card.size + 38)))
    shapes: list[dict[int, object]] = [{0: Dim.DYNAMIC} for _ in example]
    if graph.free_sides:
        shapes[0] |= {2: Dim.DYNAMIC, 3: Dim.DYNAMIC}
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)
    with warnings.catch_warnings(action="ignore"):
        program = torch.onnx.export(
            graph.network.eval(),
            tuple(example.values()),
            input_names=list(example),
            output_names=[graph.output],
            dynamic_shapes=None if fixed else shapes,
            verbose=False,
        )
    assert program
    proto = for_opencv(program.model_proto) if fixed else program.model_proto
    for node in proto.graph.node:  # They hold the paths of this machine's source files.
        del node.metadata_props[:]
    described = card.model_dump(mode="json", include=PUBLIC_FIELDS)
    described["tones"] = [each.model_dump() for each in card.domain_formats]
    checksum = digest(proto.graph.SerializeToString())
    onnx.helper.set_model_props(proto, {"i2i": json.dumps(described), CHECKSUM: checksum})
    return proto.SerializeToString()


def _difference(graph: OnnxGraph, converted: bytes, size: int, fixed: Shape | None) -> float:
    """On new inputs, and where they are free at other batches and sizes than it was traced with."""
    session = onnxruntime.InferenceSession(converted, providers=["CPUExecutionProvider"])
    differences = []
    for shape in [(1, *fixed)] if fixed else [(1, size, size), (3, size // 2 + 1, size + 7)]:
        inputs = graph.inputs(*shape)
        (theirs,) = session.run(None, {name: each.numpy() for name, each in inputs.items()})
        differences.append((graph.network(*inputs.values()) - torch.tensor(theirs)).abs().max())
    return torch.stack(differences).max().item()
