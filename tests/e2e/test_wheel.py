import json
import sys
import sysconfig

import pytest

from tests.support import FEW_SAMPLES, REPOSITORY, as_flags, run


@pytest.mark.e2e
def test_the_wheel_runs_a_sweep_from_an_empty_folder(pretrained, tmp_path):
    run(sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", tmp_path, cwd=REPOSITORY)
    run(sys.executable, "-m", "venv", home := tmp_path / "environment")
    run(home / "bin/pip", "install", "--no-deps", "--no-index", *tmp_path.glob("*.whl"))
    # The dependencies are borrowed. That does not bring the clone, which has a .pth of its own.
    (packages,) = home.glob("lib/*/site-packages")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    (empty := tmp_path / "empty").mkdir()
    where = run(home / "bin/python", "-c", "import i2i; print(i2i.__file__)", cwd=empty).stdout
    assert where.startswith(str(packages))

    short = {"santa": {"steps": 4, "evaluations": 1}, "evaluation": FEW_SAMPLES, "trials": 1}
    flags = ["--method=santa", *as_flags(short), "--json"]
    assert json.loads(run(home / "bin/i2i", "sweep", *flags, cwd=empty).stdout)["models"]
    assert len(list(empty.glob("runs/sweeps/*/report.html"))) == 1
    assert list(packages.glob("i2i-*.dist-info/licenses/LICENSE"))
