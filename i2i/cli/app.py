"""What the commands share."""

import json
import re
from collections.abc import Mapping
from typing import TYPE_CHECKING, Annotated, Any, Literal

from cyclopts import App, Parameter

from i2i.errors import UserError

if TYPE_CHECKING:
    from i2i.settings.model import Settings

app = App(
    name="i2i",
    help="Turns folders of unpaired images into tuned image-to-image models.",
    help_epilogue="`--verbose` also prints the log: tracebacks, and Ray's own output.",
    help_format="markdown",
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=()),
)

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Overwrite = Annotated[bool, Parameter(help="Also replace files that i2i did not write.")]
Channels = Annotated[
    str | None, Parameter(help="The one or three channels to use of TIFF files, as in 1,2,3.")
]
DryRun = Annotated[bool, Parameter(help="Print the plan and its cost, and stop.")]
Name = Annotated[str | None, Parameter(help="By default made from the data and the settings.")]
Config = Annotated[str | None, Parameter(help="A YAML file of settings.")]
Storage = Annotated[
    str | None, Parameter(help="Folder or URI for results. By default $I2I_STORAGE, then ./runs.")
]
Flags = Annotated[
    Any,  # Text, or for dotted names a mapping.
    Parameter(
        allow_leading_hyphen=True,
        help="Any setting, such as `--size 128` or `--METHOD.steps 5000`. See docs/settings.md.",
    ),
]
ProtocolName = Literal["stargan", "fidelity", "dino"]
Device = Annotated[Literal["auto", "cpu", "cuda"], Parameter(help="`auto` takes a GPU if it can.")]


def channel_numbers(text: str | None) -> tuple[int, ...] | None:
    """Parses the numbers that `--channels` gives."""
    if text is None:
        return None
    if not re.fullmatch(r"[1-9]\d{0,3}((, ?[1-9]\d{0,3}){2})?", text):
        raise UserError(f"--channels takes one or three numbers from 1 up, not {text!r}.")
    return tuple(map(int, text.split(",")))


def run_or_plan(settings: "Settings", dry_run: bool, as_json: bool) -> None:
    """Runs a sweep with these settings, or only prints its plan."""
    from i2i.workflows.sweep import plan_sweep, run_sweep

    result = plan_sweep(settings) if dry_run else run_sweep(settings)
    finish(result.model_dump(), as_json)


def finish(result: Mapping[str, Any], as_json: bool) -> None:
    """Prints a command's result if JSON was asked for, and then fails if it has `errors`."""
    if as_json:
        print(json.dumps(result), flush=True)
    if result.get("errors"):
        raise UserError("\n".join(result["errors"]))
