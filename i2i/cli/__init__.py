"""The `i2i` command. Each command imports what it needs as it runs, which keeps --help quick."""

import platform
import signal
import sys
from collections.abc import Sequence
from contextlib import nullcontext

from i2i.cli import going_on, models, pipeline, sweeps, translate  # noqa: F401 (they add commands)
from i2i.cli.app import app
from i2i.errors import Diverged, UserError
from i2i.terminal.log import logging_to, verbose_handler

INTERRUPTED = 130
VERBOSE = "--verbose"


def main(arguments: Sequence[str] | None = None) -> None:
    """Runs the command line, and turns foreseen errors into a message and an exit status."""
    if platform.system() == "Windows":
        sys.exit("error: i2i does not run on Windows. Use it inside WSL: `wsl --install` adds it.")
    # So that `kill` lets a command remove its temporary files, as Ctrl-C does.
    handler = signal.signal(signal.SIGTERM, signal.default_int_handler)
    words = list(sys.argv[1:] if arguments is None else arguments)
    try:
        with logging_to(verbose_handler()) if VERBOSE in words else nullcontext():
            app([word for word in words if word != VERBOSE], result_action="return_none")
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
