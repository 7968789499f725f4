"""The commands that read a sweep from its storage. They start no Ray."""

from contextlib import suppress
from typing import Annotated

from cyclopts import Parameter, validators

from i2i.cli.app import Json, Overwrite, app, finish

Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=2**16))]


@app.command(sort_key=4)
def status(sweep: str, /, *, as_json: Json = False) -> None:
    """Show a sweep's stage, trials, warnings, best so far, cost and time left.

    Args:
        sweep: Folder or URI of the sweep, or of a storage root for all of its sweeps.
    """
    from i2i.report.status import show_status
    from i2i.storage.location import Location

    finish(show_status(Location.of(sweep)), as_json)


@app.command(sort_key=4)
def dashboard(
    sweep: str,
    /,
    *,
    optuna_port: Port = None,
    tensorboard_port: Port = None,
    no_browser: bool = False,
    as_json: Json = False,
) -> None:
    """Open optuna-dashboard and TensorBoard on localhost, and follow a sweep until Ctrl-C.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        optuna_port: By default 8080, or if that is taken any.
        tensorboard_port: By default 6006, or if that is taken any.
        no_browser: Only print the addresses.
    """
    import webbrowser

    from i2i.results.overview import open_sweep
    from i2i.storage.location import Location
    from i2i.terminal.output import console, say

    folder = open_sweep(Location.of(sweep))

    from i2i.report.dashboard import dashboards, follow

    ports = {"optuna": optuna_port, "tensorboard": tensorboard_port}
    with suppress(KeyboardInterrupt), dashboards(folder, ports) as (addresses, events):
        say(f"Optuna: {addresses['optuna']}\nTensorBoard: {addresses['tensorboard']}")
        say("They follow the sweep until Ctrl-C.")
        finish(addresses, as_json)
        for address in addresses.values() if console.is_terminal and not no_browser else ():
            webbrowser.open(address)
        follow(events)


@app.command(name="pull", sort_key=4)
def pull_command(
    sweep: str,
    /,
    *,
    out: str,
    method: str | None = None,
    trial: str | None = None,
    overwrite: Overwrite = False,
    as_json: Json = False,
) -> None:
    """Copy a sweep's best models, and verify their checksums.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        out: Each model goes to OUT/METHOD.
        method: Only this method's model.
        trial: This trial's best model, in place of the winners.
    """
    from i2i.metrics.display import NOT_BETTER
    from i2i.results.pull import pull
    from i2i.storage.location import Location
    from i2i.terminal.output import say

    folder = Location.of(out)
    cards = pull(Location.of(sweep), folder, method, trial, overwrite)
    for name, card in cards.items():
        say(f"{folder / name}: trial {card.trial} at step {card.step:,}")
        if not card.test:
            standing = "This is that trial's best step" if trial else "It is the best so far"
            say(f"  {standing} on validation. Only a sweep's winners are tested.")
        elif not card.test.beats_untranslated:
            say(f"  {NOT_BETTER}")
    finish({"models": {name: str(folder / name) for name in cards}}, as_json)
