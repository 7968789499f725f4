"""`i2i check` as a script, for `ray job submit -- python pipelines/check.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("check")
