"""The commands that take settings."""

from typing import Annotated, Literal, get_args

from cyclopts import Parameter, validators

from i2i.cli.app import (
    Config,
    DryRun,
    Flags,
    Json,
    Name,
    Overwrite,
    ProtocolName,
    Storage,
    app,
    finish,
    run_or_plan,
)

Data = Annotated[str, Parameter(help="Folder, archive or URI of the images, or public:NAME.")]
BothDirections = Annotated[bool, Parameter(help="Also train a one-way method the other way.")]
Work = Literal["step", "translation", "evaluation", "ingest"]
BENCH_UNITS = {"ms": 1, "plain_ms": 1, "peak_gpu_bytes": 2**30, "gradient_bytes": 10**6}


@app.command(sort_key=1)
def sweep(
    *,
    config: Config = None,
    data: str | None = None,
    storage: Storage = None,
    name: Name = None,
    method: str | None = None,
    both_directions: BothDirections = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Ingest, search, test and publish. Run it again to continue. With no data, the demo.

    Args:
        data: Folder, archive or URI of the images, or public:NAME.
        method: A method's name, from docs/methods.md. By default the two main ones.
    """
    from i2i.workflows.planning.launch_settings import launch_settings

    named = {"data": data, "storage": storage, "name": name, "method": method}
    given = flags | named | {"both_directions": both_directions or None}
    run_or_plan(launch_settings(config, given, searches=True), dry_run, as_json)


@app.command(sort_key=2)
def train(
    *,
    config: Config = None,
    data: str | None = None,
    storage: Storage = None,
    name: Name = None,
    method: str | None = None,
    both_directions: BothDirections = False,
    dry_run: DryRun = False,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Train, test and publish one model with the settings as given, on any number of workers.

    Args:
        data: Folder, archive or URI of the images, or public:NAME.
        method: A method's name, from docs/methods.md.
    """
    from i2i.workflows.planning.launch_settings import launch_settings

    named = {"data": data, "storage": storage, "name": name, "method": method}
    given = flags | named | {"both_directions": both_directions or None}
    run_or_plan(launch_settings(config, given, searches=False), dry_run, as_json)


@app.command(name="ingest", sort_key=3)
def ingest_command(
    source: Data,
    /,
    *,
    config: Config = None,
    storage: Storage = None,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Store images as Parquet shards. The `layout` settings apply."""
    from i2i.data.ingest.sources import survey
    from i2i.settings.loading import load_settings
    from i2i.terminal.output import say
    from i2i.workflows.ingest import ingest
    from i2i.workflows.planning.plan import storage_root
    from i2i.workflows.runner import open_runner

    settings = load_settings(config, flags | {"storage": storage})
    found = survey(source, settings.layout, storage_root(settings.storage))
    with open_runner() as runner:
        dataset = ingest(found, runner)
    say(f"Data set: {dataset.location}")
    summary = dataset.manifest.model_dump(
        include={"fingerprint", "counts", "rejected", "summaries"}
    )
    finish({"uri": str(dataset.location)} | summary, as_json)


@app.command(sort_key=6)
def evaluate(
    model: str,
    /,
    *,
    data: Data,
    protocol: ProtocolName | None = None,
    full: bool = False,
    out: str | None = None,
    overwrite: Overwrite = False,
    config: Config = None,
    storage: Storage = None,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Score a model on a data set's test images.

    Args:
        model: Folder or URI of the model, or of a sweep for its best.
        protocol: The features behind FID and KID. By default those that it was trained with.
        full: Score as many images as the papers do, where the model was tested on fewer.
        out: A folder for the pictures, and for each source's own scores.
    """
    from i2i.metrics.display import show_measurement
    from i2i.models.card import read_card
    from i2i.results.pull import find_model
    from i2i.settings.loading import load_settings
    from i2i.settings.recipes import recipe_of
    from i2i.storage.location import Location
    from i2i.storage.ownership import check_replaceable, write_files
    from i2i.workflows.evaluate import evaluate_model, usable_here

    card = read_card(folder := find_model(Location.of(model), flags.pop("method", None)))
    evaluation = usable_here(card.evaluation.with_full_counts() if full else card.evaluation)
    # As it was trained, so that the same images are held out.
    base = {
        "evaluation": evaluation.model_dump(),
        "method": card.method,
        "size": card.size,
    }
    base["recipe"] = recipe_of(card.settings.get("networks", "paper"))
    named = {"storage": storage, "evaluation.protocol": protocol}
    settings = load_settings(config, flags | named, inherit=lambda _: base)
    measurement, files = evaluate_model(folder, card, data, settings)
    show_measurement(measurement)
    if out:
        if not overwrite:
            check_replaceable(Location.of(out), files)
        write_files(Location.of(out), files)
    finish(measurement.main.model_dump() | measurement.model_dump(), as_json)


@app.command(sort_key=9)
def bench(
    *,
    method: str | None = None,
    work: Annotated[tuple[Work, ...], Parameter(consume_multiple=True)] = get_args(Work),
    seconds: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=3600))] = 5,
    config: Config = None,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Time each kind of work on this machine, beside its plainest form.

    Args:
        method: A method's name, from docs/methods.md. By default the two main ones.
        work: What to time.
        seconds: The least time for each measurement.
    """
    from i2i.settings.loading import load_settings
    from i2i.terminal.output import say, show_table

    settings = load_settings(config, flags | {"method": method})

    from i2i.runtime.device import Execution, use_share
    from i2i.workflows.bench import run_bench

    use_share(settings.compute)
    say(f"On {(execution := Execution.choose(settings.compute))}")
    rows = list(run_bench(settings, execution, work, seconds))
    show_table(
        ("work", "size", "images", "ms", "plain ms", "peak GPU GiB", "gradient MB"),
        [
            (
                *(row[key] for key in ("name", "size", "images")),
                *(
                    f"{row[key] / unit:,.1f}" if row.get(key) else "-"
                    for key, unit in BENCH_UNITS.items()
                ),
            )
            for row in rows
        ],
    )
    finish({"execution": str(execution), "rows": rows}, as_json)


@app.command(sort_key=10)
def check(
    *,
    method: str | None = None,
    config: Config = None,
    storage: Storage = None,
    as_json: Json = False,
    **flags: Flags,
) -> None:
    """Test this machine, or a cluster's worker: its driver, storage, weights and training step.

    Args:
        method: A method's name, from docs/methods.md. By default the two main ones.
    """
    from i2i.settings.loading import load_settings
    from i2i.terminal.output import show_table
    from i2i.workflows.check import run_checks

    rows = list(run_checks(load_settings(config, flags | {"storage": storage, "method": method})))
    shown = [row._replace(detail="See below.") if row.result == "failed" else row for row in rows]
    show_table(("check", "result", "detail"), [row[:3] for row in shown])
    errors = [
        f"{row.check}: {row.detail}\n{row.remedy}".strip() for row in rows if row.result == "failed"
    ]
    finish({"checks": [row._asdict() for row in rows], "errors": errors}, as_json)
