"""The commands that go on with a sweep's winner. Each makes a new sweep beside that one."""

from typing import Annotated

from cyclopts import Parameter, validators

from i2i.cli.app import DryRun, Flags, Json, app, run_or_plan


@app.command(sort_key=2.1)
def extend(
    sweep: str,
    /,
    *,
    method: str | None = None,
    steps: Annotated[int | None, Parameter(validator=validators.Number(gte=1))] = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Train a sweep's winner for longer, from its last state and with its tuned settings.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        method: Which of the sweep's winners, if it has two.
        steps: How many more steps. By default as many again.
    """
    from i2i.storage.location import Location
    from i2i.workflows.planning.launch_settings import launch_settings
    from i2i.workflows.planning.winner import longer

    values = longer(Location.of(sweep), method, steps)
    run_or_plan(launch_settings(None, flags, values, searches=False), dry_run, as_json)


@app.command(sort_key=2.2)
def refit(
    sweep: str,
    /,
    *,
    method: str | None = None,
    dry_run: DryRun = False,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Train a winner's settings anew, on the validation images too. The test images stay out.

    Args:
        sweep: Folder or URI of the sweep: ROOT/sweeps/NAME.
        method: Which of the sweep's winners, if it has two.
    """
    from i2i.storage.location import Location
    from i2i.workflows.planning.launch_settings import launch_settings
    from i2i.workflows.planning.winner import on_all_data

    values = on_all_data(Location.of(sweep), method)
    run_or_plan(launch_settings(None, flags, values, searches=False), dry_run, as_json)
