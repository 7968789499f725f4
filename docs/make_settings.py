"""Prints docs/settings.md from the settings' types. A test checks that the page is current."""

import json
from collections.abc import Iterator
from typing import Literal, get_args, get_origin

from i2i.config import Section
from i2i.settings.model import Settings

INTRODUCTION = """\
# Settings

<!-- Written by: uv run python docs/make_settings.py > docs/settings.md -->

Later sources win: defaults, the recipe, the preset, the YAML file of `--config`, flags. Any
setting is a dotted flag, with `-` or `_`. Lists, mappings and `null` are written as in YAML. An
unknown setting is an error that names the nearest.

The tables show each setting's own default, which is the `paper` recipe's. The default recipe,
`fast`, replaces some of the [general ones](../i2i/settings/presets.yaml), of
[SANTA's](../i2i/methods/santa/presets.yaml) and of [SRIT's](../i2i/methods/srit/presets.yaml).

```yaml
data: s3://bucket/horse2zebra
size: 128
santa:
  steps: 20000
```

```sh
i2i sweep --config sweep.yaml --srit.batch-size 4 --srit.betas '[0, 0.99]'
```
"""


def table(title: str, section: type[Section]) -> Iterator[str]:
    yield from (f"## {title}", "", "| Setting | Default | Meaning |", "| --- | --- | --- |")
    inner = {}
    for name, field in section.model_fields.items():
        if isinstance(field.default, Section):
            inner[name] = type(field.default)
            continue
        meaning = " ".join((field.description or "").split())
        if get_origin(field.annotation) is Literal:
            meaning += f" One of {', '.join(f'`{c}`' for c in get_args(field.annotation))}."
        unset = field.default_factory or field.default is None
        default = "" if unset else f"`{json.dumps(field.default).strip(chr(34))}`"
        yield f"| `{name}` | {default} | {meaning} |"
    for name, kind in inner.items():
        yield ""
        yield from table(f"`{name}`", kind)


if __name__ == "__main__":
    print(INTRODUCTION, *table("General", Settings), sep="\n")
