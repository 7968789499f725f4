"""The README.md of a published model."""

import json
import shlex

from i2i.metrics.display import score_grid, warnings
from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard
from i2i.storage.weights import RESNET
from i2i.terminal.text import markdown_literal, searched_values

BACKBONE_CREDIT = f"The weights include `{RESNET.origin}`, under the Apache License 2.0."
SAMPLES_NOTICE = (
    "**The pictures in this folder and in `report.html` show images of the data that the model was "
    "made from, and `sources.parquet` names them.** If the images are private, delete those "
    "files before you share the folder. The model does not need them."
)


def target_flag(card: ModelCard) -> str:
    """Returns the `--to` flag for an example command."""
    return f"--to {shlex.quote(card.domains[-1])}"


def model_readme(card: ModelCard) -> str:
    """Returns a model's README.md, in the form of a card on the Hugging Face Hub."""
    is_compact = card.settings.get("networks") == "compact"
    header = {"library_name": "i2i", "pipeline_tag": "image-to-image"}
    header_lines = [f"{key}: {value}" for key, value in header.items()]
    header_lines.append(f"tags: {json.dumps(['i2i', card.method, 'unpaired', 'gan'])}")
    command = f"i2i translate . INPUT --out OUTPUT {target_flag(card)}"
    chosen = (
        "" if card.evaluation.keeps_final_weights else " They were chosen on validation images."
    )
    lines = [
        *("---", *header_lines, *([f"base_model: {RESNET.origin}"] if is_compact else []), "---"),
        "",
        f"# {card.method.upper()} on {markdown_literal(card.data_name or '')}",
        "",
        *(f"**{warning}**\n" for warning in (warnings(card.test) if card.test else ())),
        f"Domains: {markdown_literal(card.direction)}. Trained at {card.size} × {card.size}. "
        f"These are the weights of trial {card.trial} at step {card.step}, with "
        f"{markdown_literal(searched_values(card.searched))}.{chosen}",
        "",
        *(f"    {line}" for line in command.splitlines()),
        "",
        "On the Hugging Face Hub, `hf://OWNER/NAME` stands for this folder.",
        "",
        *([BACKBONE_CREDIT, ""] if is_compact else []),
        "![Held-out images and their translations](samples.png)",
        "",
        SAMPLES_NOTICE,
    ]
    if measurement := card.test or card.validation:
        lines += ["", *_scores(measurement, "test" if card.test else "validation")]
    return "\n".join(lines) + "\n"


def _scores(measurement: Measurement, split: str) -> list[str]:
    protocol = measurement.protocol
    headings, *rows = score_grid(measurement.modes)
    return [
        f"## Scores on the {split} images",
        "",
        *(f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)),
        "",
        f"Protocol `{protocol.name}`: {protocol.networks[protocol.name].network}, resized "
        f"{protocol.resize}; {sum(protocol.source_images.values())} {protocol.source_split} "
        f"sources with {measurement.main.outputs_per_source} output(s) each, against "
        f"{sum(protocol.real_images.values())} {protocol.real_split} images. Scores at other sizes "
        "or counts are not comparable. `model.json` has the settings, the checksums and the "
        "data's fingerprint.",
    ]
