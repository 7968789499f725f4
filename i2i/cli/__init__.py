"""The `i2i` command. Each command imports what it needs as it runs, which keeps --help quick."""

import platform
import signal
import sys
from collections.abc import Sequence

from i2i.cli import models, pipeline, sweeps, translate  # noqa: F401 (they add commands)
from i2i.cli.app import app
from i2i.errors import Diverged, UserError

INTERRUPTED = 130


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and turns foreseen errors into a message and an exit status."""
    if platform.system() == "Windows":
        sys.exit("error: i2i does not run on Windows. Use it inside WSL: `wsl --install` adds it.")
    # So that `kill` lets a command remove its temporary files, as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    try:
        app(arguments, result_action="return_none")
    except (UserError, Diverged, FileNotFoundError) as error:
        sys.exit(f"error: {error}")
    except ModuleNotFoundError as error:
        sys.exit(f"error: This command needs {error.name}. Install i2i with its dependencies.")
    except KeyboardInterrupt:
        print("Interrupted. The same command continues from what was stored.", file=sys.stderr)
        sys.exit(INTERRUPTED)
    finally:
        signal.signal(signal.SIGTERM, handler)


def run(command: str) -> None:
    """Runs one command with this process's arguments, for the scripts in pipelines/."""
    main([command, *sys.argv[1:]])
