"""Gives a model's weights for each domain to another set of domains, for fine-tuning."""

import re
from collections.abc import Mapping, Sequence

from i2i.methods.base import Tensors


def with_domains(weights: Tensors, domains: Sequence[int], rows: Mapping[str, int]) -> Tensors:
    """Returns the weights of a model whose domains take over those with the given numbers.

    The mapping network has a head for each domain. `rows` names the start of every other layer
    that has outputs for each domain, with how many a domain has.
    """
    adapted: Tensors = {}
    for name, each in weights.items():
        if match := re.fullmatch(r"mapping\.heads\.(\d+)(\..*)", name):
            heirs = (new for new, old in enumerate(domains) if old == int(match[1]))
            adapted |= {f"mapping.heads.{new}{match[2]}": each for new in heirs}
        elif counts := [count for layer, count in rows.items() if name.startswith(layer)]:
            adapted[name] = each.unflatten(0, (-1, counts[0]))[list(domains)].flatten(0, 1)
        else:
            adapted[name] = each
    return adapted
