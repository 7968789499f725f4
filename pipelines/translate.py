"""`i2i translate` as a script, for `ray job submit -- python pipelines/translate.py`."""

from i2i.cli import run

if __name__ == "__main__":
    run("translate")
