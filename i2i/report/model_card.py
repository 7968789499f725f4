"""The README.md of a published model."""

import re
import shlex

from i2i.inference.card import ModelCard
from i2i.metrics.scores import Measurement
from i2i.report.text import NOT_BETTER, score_cells, searched_values


def target_flag(card: ModelCard) -> str:
    return f"--to {shlex.quote(card.domains[-1])}"


def model_readme(card: ModelCard, test: Measurement) -> str:
    protocol = test.protocol
    rows = [
        f"| {mode} | {' | '.join(score_cells(scores))} |" for mode, scores in test.modes.items()
    ]
    command = f"i2i translate . INPUT --out OUTPUT {target_flag(card)}"
    lines = [
        f"# {card.method.upper()} on {_literal(card.data_name or '')}",
        "",
        *([] if test.beats_untranslated else [f"**{NOT_BETTER}**", ""]),
        f"Domains: {', '.join(map(_literal, card.domains))}. Trained at {card.size} × {card.size}. "
        f"These are the averaged weights of trial {card.trial} at step {card.step}, with "
        f"{_literal(searched_values(card.searched))}. They were chosen on validation images.",
        "",
        *(f"    {line}" for line in command.splitlines()),
        "",
        "![Test images and their translations](samples.png)",
        "",
        "## Scores on the test images",
        "",
        "| Mode | FID | KID × 1000 | Structure | Diversity |",
        "| --- | --- | --- | --- | --- |",
        *rows,
        "",
        f"Lower is better, except for diversity. Protocol `{protocol.name}`: {protocol.network}, "
        f"resized {protocol.resize}; {sum(protocol.source_images.values())} test sources with "
        f"{test.main.outputs_per_source} output(s) each, against "
        f"{sum(protocol.real_images.values())} training images. Scores at other sizes or counts "
        "are not comparable. `model.json` has the settings, the checksums and the data's "
        "fingerprint, and `results.parquet` has every trial.",
    ]
    return "\n".join(lines) + "\n"


def _literal(text: str) -> str:
    """Names come from the user's folders, and must not be read as Markdown or HTML."""
    return re.sub(r"([\\`*_\[\]<>&|#!~$])", r"\\\1", " ".join(text.split()))
