"""`i2i train` as a script, for `ray job submit -- python pipelines/train.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("train")
