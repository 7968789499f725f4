import re
import sys

from i2i.settings import load_settings
from tests.support import REPOSITORY, run

PAGES = [REPOSITORY / "README.md", *(REPOSITORY / "docs").glob("*.md")]


def test_the_settings_page_is_current():
    made = run(sys.executable, REPOSITORY / "docs/make_settings.py").stdout
    assert made == (REPOSITORY / "docs/settings.md").read_text()


def test_the_yaml_examples_load(tmp_path):
    examples = [
        text for page in PAGES for text in re.findall(r"```yaml\n(.*?)```", page.read_text(), re.S)
    ]
    assert examples
    for example in examples:
        (tmp_path / "example.yaml").write_text(example)
        assert load_settings(str(tmp_path / "example.yaml")) != load_settings()
