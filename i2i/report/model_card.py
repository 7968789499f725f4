"""The README.md of a published model."""

import shlex

from i2i.metrics.display import score_grid, warnings
from i2i.metrics.scores import Measurement
from i2i.models.card import ModelCard
from i2i.storage.weights import RESNET
from i2i.terminal.text import markdown_literal, searched_values

BACKBONE_CREDIT = f"The weights include `{RESNET.origin}`, under the Apache License 2.0."


def target_flag(card: ModelCard) -> str:
    """Returns the `--to` flag for an example command."""
    return f"--to {shlex.quote(card.domains[-1])}"


def model_readme(card: ModelCard, test: Measurement) -> str:
    """Returns a tested model's README.md."""
    protocol = test.protocol
    headings, *rows = score_grid(test.modes)
    table = [f"| {' | '.join(row)} |" for row in (headings, ["---"] * len(headings), *rows)]
    command = f"i2i translate . INPUT --out OUTPUT {target_flag(card)}"
    lines = [
        f"# {card.method.upper()} on {markdown_literal(card.data_name or '')}",
        "",
        *(f"**{warning}**\n" for warning in warnings(test)),
        f"Domains: {', '.join(map(markdown_literal, card.domains))}. "
        f"Trained at {card.size} × {card.size}. "
        f"These are the weights of trial {card.trial} at step {card.step}, with "
        f"{markdown_literal(searched_values(card.searched))}."
        + ("" if card.evaluation.as_published else " They were chosen on validation images."),
        "",
        *(f"    {line}" for line in command.splitlines()),
        "",
        *([BACKBONE_CREDIT, ""] if card.settings.get("networks") == "compact" else []),
        "![Test images and their translations](samples.png)",
        "",
        "## Scores on the test images",
        "",
        *table,
        "",
        f"Protocol `{protocol.name}`: {protocol.networks[protocol.name].network}, resized "
        f"{protocol.resize}; {sum(protocol.source_images.values())} {protocol.source_split} "
        f"sources with {test.main.outputs_per_source} output(s) each, against "
        f"{sum(protocol.real_images.values())} {protocol.real_split} images. Scores at other sizes "
        "or counts are not comparable. `model.json` has the settings, the checksums and the "
        "data's fingerprint, and `results.parquet` has every trial.",
    ]
    return "\n".join(lines) + "\n"
