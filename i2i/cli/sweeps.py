"""The commands that work on a sweep's storage alone. They start no Ray."""

from contextlib import suppress
from typing import Annotated, Literal

from cyclopts import Parameter, validators

from i2i.cli.app import Json, Overwrite, Storage, app, finish

Port = Annotated[int | None, Parameter(validator=validators.Number(gte=0, lt=2**16))]


@app.command(sort_key=4)
def status(sweep: str, /, *others: str, as_json: Json = False) -> None:
    """Show a sweep's stage, trials, warnings, best so far, cost and time left, or compare sweeps.

    Args:
        sweep: Folder or URI of the sweep, or of a storage root for all of its sweeps.
        others: More sweeps or roots, to compare with it.
    """
    from i2i.report.status import show_status
    from i2i.storage.location import Location

    finish(show_status([Location.of(place) for place in (sweep, *others)]), as_json)


@app.command(sort_key=4)
def logs(sweep: str, /, *, trial: str | None = None, as_json: Json = False) -> None:
    """Print the log of each of a sweep's launches, with tracebacks and Ray's own output.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        trial: Print the logs of this trial's workers, in place of the driver's.
    """
    from i2i.results.logs import read_logs
    from i2i.results.overview import sweep_at
    from i2i.storage.location import Location

    texts = read_logs(sweep_at(Location.of(sweep)), trial)
    with suppress(BrokenPipeError):  # As under `head`.
        for name, text in () if as_json else texts.items():
            print(f"==> {name} <==\n{text}", flush=True)
    finish({"logs": texts}, as_json)


@app.command(sort_key=11)
def clean(
    storage: Storage = None,
    /,
    *,
    delete: Annotated[
        tuple[Literal["caches", "states", "data"], ...], Parameter(consume_multiple=True)
    ] = (),
    as_json: Json = False,
) -> None:
    """List what caches, finished sweeps' training states and unused data sets take.

    It never deletes a model, a score, or data that a sweep uses.

    Args:
        delete: The kinds to delete. Without this, nothing is deleted.
    """
    from i2i.settings.model import Settings
    from i2i.storage.location import Location
    from i2i.terminal.output import say, show_table
    from i2i.terminal.text import file_size
    from i2i.workflows.clean import CONSEQUENCES, delete_leftovers, find_leftovers

    found = find_leftovers(Location.of(storage or Settings().storage))
    rows = [{"kind": each.kind, "bytes": each.size, "what": each.description} for each in found]
    if found:
        show_table(
            ("kind", "size", "what"), [(f.kind, file_size(f.size), f.description) for f in found]
        )
    else:
        say("There is nothing to delete.")
    deleted = delete_leftovers(found, delete)
    for kind, consequence in CONSEQUENCES.items():
        if size := sum(each.size for each in found if each.kind == kind):
            done = "Deleted" if kind in delete else f"`--delete {kind}` frees"
            say(f"{done} {file_size(size)}. {consequence}")
    finish({"found": rows, "deleted_bytes": deleted}, as_json)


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

    from i2i.results.overview import sweep_at
    from i2i.storage.location import Location
    from i2i.terminal.output import console, say

    folder = sweep_at(Location.of(sweep))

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
