"""`i2i sweep` as a script, for `ray job submit -- python pipelines/sweep.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("sweep")
