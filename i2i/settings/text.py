"""Turns a YAML file and command-line flags into a nested document of settings."""

from collections.abc import Mapping
from types import NoneType
from typing import Annotated, Any, get_args, get_origin

import yaml
from pydantic import BaseModel

from i2i.errors import UserError

MOST_VALUES = 100_000
TEXT_TAG = "tag:yaml.org,2002:str"
KEPT_TAGS = ("tag:yaml.org,2002:null", "tag:yaml.org,2002:merge")
NAMED_BY_USER = ("windows", "ranges", "variants", "published")
"""The settings whose keys are the user's own names, in which a hyphen stays a hyphen."""
PATHS = ("data", "storage", "start_from")


def parse_yaml(text: bytes | str, source: str, expected: Any) -> Any:
    """Parses YAML whose values have the type `expected`.

    Keys, and the values of settings that are text, stay as they were written. Plain YAML would
    turn the name 1.10 into 1.1, and the domain `no` into False.
    """
    try:
        loader = yaml.SafeLoader(text)
        node = loader.get_single_node()
        if node is None:
            return None
        return loader.construct_document(_Retagger().retagged(node, expected))
    except (yaml.YAMLError, ValueError) as error:
        raise UserError(f"{source} is not valid YAML: {error}") from error
    except RecursionError:
        raise UserError(f"{source} is nested too deeply, or holds itself.") from None


def nested_flag(name: str, value: Any, model: type[BaseModel]) -> dict[str, Any]:
    """Turns a flag such as `--compute.micro-batch 4` into a document.

    Lists, mappings and null are YAML. All else stays text, for the setting's type to parse.
    """
    keys: list[str] = []
    expected: Any = model
    for key in name.split("."):
        keys.append(key if keys and keys[-1] in NAMED_BY_USER else key.replace("-", "_"))
        expected = _type_at(expected, keys[-1])
    is_yaml = isinstance(value, str) and (value == "null" or value.startswith(("[", "{")))
    if is_yaml and keys[0] not in PATHS:
        value = parse_yaml(value, f"--{name}", expected)
    for key in reversed(keys):
        value = {key: value}
    return value


class _Retagger:
    """Copies a YAML tree with its text marked as text. It counts an alias at each use."""

    def __init__(self) -> None:
        self.count = 0

    def retagged(self, node: yaml.Node, expected: Any) -> yaml.Node:
        self.count += 1
        if self.count > MOST_VALUES:
            raise yaml.YAMLError(f"with its aliases it has more than {MOST_VALUES:,} values")
        if isinstance(node, yaml.SequenceNode):
            return yaml.SequenceNode(node.tag, [self.retagged(n, expected) for n in node.value])
        if isinstance(node, yaml.MappingNode):
            return yaml.MappingNode(node.tag, self._entries(node, expected))
        is_text = _is_text(expected) and node.tag not in KEPT_TAGS
        return yaml.ScalarNode(TEXT_TAG if is_text else node.tag, node.value, node.start_mark)

    def _entries(self, node: yaml.MappingNode, expected: Any) -> list[tuple[yaml.Node, yaml.Node]]:
        entries = {}
        for key, value in node.value:
            name = str(key.value)
            if name in entries:  # PyYAML would let a second `compute:` silently replace the first.
                raise yaml.YAMLError(f"{name} is given again on line {key.start_mark.line + 1}")
            own = expected if name == "<<" else _type_at(expected, name)
            entries[name] = self.retagged(key, str), self.retagged(value, own)
        return list(entries.values())


def _type_at(expected: Any, key: str) -> Any:
    """The type of the value under this key, or `Any` if it is not known."""
    if isinstance(expected, type) and issubclass(expected, BaseModel):
        return field.annotation if (field := expected.model_fields.get(key)) else Any
    return get_args(expected)[1] if get_origin(expected) in (dict, Mapping) else Any


def _is_text(expected: Any) -> bool:
    """Whether every scalar of this type is a string, as in `str | None` or `tuple[str, ...]`."""
    parts = get_args(expected)[: 1 if get_origin(expected) is Annotated else None]
    return all(map(_is_text, parts)) if parts else expected in (str, NoneType, Ellipsis)
