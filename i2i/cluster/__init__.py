"""Runs work on Ray. Only this package imports it."""

import os


def is_embedded() -> bool:
    """Returns whether `RAY_ADDRESS` names no cluster, so that this command starts Ray itself."""
    return os.environ.get("RAY_ADDRESS", "") in ("", "local")


# Ray reads these as it is imported. The first stops it from building a second environment under
# `uv run`. The second keeps every listener of an embedded Ray on loopback.
os.environ.setdefault("RAY_ENABLE_UV_RUN_RUNTIME_ENV", "0")
if is_embedded():
    os.environ["RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER"] = "0"
