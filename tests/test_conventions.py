"""The rules for the source that ruff and import-linter cannot check."""

import ast
import importlib
import re
from collections import Counter

from tests.support import REPOSITORY

PACKAGE = REPOSITORY / "i2i"
TREES = {file: ast.parse(file.read_text()) for file in PACKAGE.rglob("*.py")}


def public(nodes):
    kinds = ast.ClassDef | ast.FunctionDef
    return [node for node in nodes if isinstance(node, kinds) and not node.name.startswith("_")]


def overrides(file, owner, method):
    module = importlib.import_module(".".join(file.relative_to(REPOSITORY).with_suffix("").parts))
    return any(hasattr(base, method.name) for base in getattr(module, owner.name).__mro__[1:])


def test_everything_public_has_a_docstring_or_inherits_one():
    missing = []
    for file, tree in TREES.items():
        for node in public(tree.body):
            members = public(node.body) if isinstance(node, ast.ClassDef) else []
            for each in (each for each in (node, *members) if not ast.get_docstring(each)):
                if each is node or not overrides(file, node, each):
                    missing.append(f"{file.name}: {each.name}")
    assert not missing and all(map(ast.get_docstring, TREES.values()))


def test_no_two_classes_share_a_name():
    nodes = (node for tree in TREES.values() for node in ast.walk(tree))
    counts = Counter(node.name for node in nodes if isinstance(node, ast.ClassDef))
    assert [name for name, count in counts.items() if count > 1] == []


def test_only_the_methods_folder_names_a_method():
    files = [file for ending in ("py", "html", "yaml") for file in PACKAGE.rglob(f"*.{ending}")]
    outside = [file for file in files if PACKAGE / "methods" not in file.parents]
    names = re.compile(r"(?i:santa|srit)|\bCUT\b")
    assert [file.name for file in outside if names.search(file.read_text())] == []
