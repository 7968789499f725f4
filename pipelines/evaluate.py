"""`i2i evaluate` as a script, for `ray job submit -- python pipelines/evaluate.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("evaluate")
