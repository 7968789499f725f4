"""`i2i ingest` as a script, for `ray job submit -- python pipelines/ingest.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("ingest")
