"""The whole pipeline. Each part skips what storage already holds, so a rerun continues."""

import os
import shlex
import time
from typing import Any

from i2i.data.shards import Dataset
from i2i.inference.card import ModelCard
from i2i.metrics.weights import fetch_all
from i2i.report.model_card import target_flag
from i2i.report.text import (
    SCORE_HEADINGS,
    say,
    score_cells,
    searched_values,
    show_measurement,
    show_rejected,
    show_table,
)
from i2i.settings import Settings
from i2i.stages import demo, is_embedded
from i2i.stages.budget import Budget
from i2i.stages.cluster import Cluster
from i2i.stages.cost import show_cost
from i2i.stages.ingest import ingest, survey, training_counts
from i2i.stages.jobs import Task
from i2i.stages.lease import lease
from i2i.stages.plan import find_sweep, show_plan, storage_root, store_config
from i2i.stages.publish import RESULTS, publish, result_rows
from i2i.stages.records import SweepFolder, TrialRecord
from i2i.stages.search import Search
from i2i.stages.tables import write_rows
from i2i.storage import Location


def run_sweep(settings: Settings, *, dry_run: bool = False) -> dict[str, Any]:
    root, started = storage_root(settings.storage), time.time()
    if settings.data is None:
        say("No --data was given, so this is the demo: drawn landscapes in three domains.")
        counts = demo.TRAINING_COUNTS
    else:
        source = Location.of(settings.data)
        found = survey(source, root)
        counts = training_counts(found)
    plan = show_plan(planned := settings.for_data(counts))
    if dry_run:
        described = {"plan": plan, "domains": counts, "settings": planned.document()}
        return described | show_cost(planned, plan)

    root.check_writable()
    root = root.patiently()
    with Cluster() as cluster:
        if not is_embedded():  # Now, before any node is asked for.
            capacity = cluster.capacity()
            capacity.allocate(settings.compute, settings.workers, settings.trials)
            capacity.check_reaches(root, settings.compute)
            if settings.data and isinstance(found, Dataset):
                capacity.check_reaches(found.location, settings.compute)
        fetch_all()
        if settings.data is None:
            source = demo.draw_demo(root)
            found = survey(source, root)
        dataset = ingest(source, found, root, cluster)
        counts = dataset.manifest.counts["train"]
        settings = settings.for_data(counts)
        tasks = {
            name: Task.of(
                dataset, method.domains(list(counts)), settings.size, settings.evaluation, root
            )
            for name, method in settings.methods().items()
        }
        sweep = find_sweep(root, settings, dataset.manifest)
        say(f"Sweep: {sweep.location}")
        with lease(sweep.location):
            store_config(sweep, settings)
            search, winners = Search(settings, sweep, cluster, Budget(settings, started)), {}
            for name, task in tasks.items():
                search.run(name, task)
                if card := publish(sweep, name, settings, task, cluster):
                    winners[name] = card
                records = sweep.records()
                write_rows(sweep.location / RESULTS, result_rows(records, winners))

    show_rejected(dataset.manifest.rejected)  # Again, since the first time may be hours ago.
    if records:
        _summarise(sweep, records, winners, source / "test" if settings.data is None else None)
    if search.over_budget:
        say(
            "The budget ended the search. The same command continues it, as far as --budget allows."
        )
    tried = {record.method for record in records} if search.over_budget else tasks
    errors = [f"No {name.upper()} trial ended well." for name in tried if name not in winners]
    errors += [f"{trial} crashed. The same command tries it again." for trial in search.crashed]
    return {
        "uri": str(sweep.location),
        "data": str(dataset.location),
        "rejected": [file.model_dump() for file in dataset.manifest.rejected],
        "trials": result_rows(records, winners),
        "models": {name: str(sweep.best(name)) for name in winners},
        "over_budget": search.over_budget,
        "errors": errors,
    }


def _summarise(
    sweep: SweepFolder,
    records: list[TrialRecord],
    winners: dict[str, ModelCard],
    demo_inputs: Location | None,
) -> None:
    chosen = {card.trial for card in winners.values()}
    say("\nTrials, each at its best step on validation. A star marks a winner.")
    show_table(
        ("trial", "searched", "state", "step", *SCORE_HEADINGS),
        [
            (
                record.id + " *" * (record.id in chosen),
                searched_values(record.values) if record.values else "-",
                record.state,
                record.best_step or "-",
                *score_cells(record.best_scores),
            )
            for record in records
        ],
    )
    for record in records:
        if record.error:
            say(f"{record.id} {record.state}: {record.error}")
    for name, card in winners.items():
        say(f"{name.upper()} on test. The model and samples.png are in {sweep.best(name)}")
        if card.test:
            show_measurement(card.test)
    if winners:
        name, card = next(iter(winners.items()))
        inputs = shlex.quote(str(demo_inputs / card.domains[0])) if demo_inputs else "YOUR_IMAGES"
        # Under `uv run`, the shell that the user returns to has no `i2i` on its path.
        program = "uv run i2i" if "UV_RUN_RECURSION_DEPTH" in os.environ else "i2i"
        say("Next:")
        say(f"  {program} pull {shlex.quote(str(sweep.location))} --out models")
        say(f"  {program} translate models/{name} {inputs} --out translated {target_flag(card)}")
