"""What the commands share."""

import json
from collections.abc import Mapping
from typing import Annotated, Any, Literal

from cyclopts import App, Parameter

from i2i.errors import UserError

app = App(
    name="i2i",
    help="Turns folders of unpaired images into tuned image-to-image models.",
    help_format="markdown",
    suppress_keyboard_interrupt=False,
    default_parameter=Parameter(negative=()),
)

Json = Annotated[bool, Parameter(name="--json", help="Print one JSON object on standard output.")]
Config = Annotated[str | None, Parameter(help="A YAML file of settings.")]
Storage = Annotated[
    str | None, Parameter(help="Folder or URI for results. By default $I2I_STORAGE, then ./runs.")
]
Flags = Annotated[
    Any,  # Text, or for dotted names a mapping.
    Parameter(
        allow_leading_hyphen=True,
        help="Any setting, such as `--size 128` or `--santa.steps 5000`. See docs/settings.md.",
    ),
]
ProtocolName = Literal["stargan", "fidelity", "dino"]
Device = Annotated[Literal["auto", "cpu", "cuda"], Parameter(help="`auto` takes a GPU if it can.")]


def finish(result: Mapping[str, Any], as_json: bool) -> None:
    """A result with `errors` is partial: it is printed, and then the command fails."""
    if as_json:
        print(json.dumps(result), flush=True)
    if result.get("errors"):
        raise UserError("\n".join(result["errors"]))
