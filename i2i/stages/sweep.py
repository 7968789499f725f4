"""The whole pipeline. Each part skips what storage already holds, so a rerun continues."""

import os
import shlex
import time
from dataclasses import dataclass, field
from typing import Any

from i2i.config import LayoutSettings
from i2i.data.shards import Dataset
from i2i.data.sources import survey, training_counts
from i2i.data.summaries import check_enough, with_windows
from i2i.inference.card import WEIGHTS, ModelCard
from i2i.metrics.networks import fetch_weights
from i2i.report.data import show_splits
from i2i.report.experiment_table import ExperimentTable
from i2i.report.model_card import target_flag
from i2i.report.spreadsheet import as_csv
from i2i.report.text import say, show_measurement, show_rejected
from i2i.results.best import best_so_far
from i2i.results.lease import lease
from i2i.results.overview import Overview
from i2i.results.records import SweepFolder, TrialRecord
from i2i.settings import Settings
from i2i.stages import demo, is_embedded
from i2i.stages.budget import Budget
from i2i.stages.cluster import Cluster
from i2i.stages.cost import show_cost
from i2i.stages.experiment import conclude, main_trial, show_experiment
from i2i.stages.identity import find_sweep
from i2i.stages.ingest import ingest
from i2i.stages.jobs import Task
from i2i.stages.journal import discard_if_damaged
from i2i.stages.plan import check_plan, show_plan, storage_root, store_launch
from i2i.stages.publish import RESULTS, Publisher, result_rows
from i2i.stages.reporting import fresh_report, last_report, write_report
from i2i.stages.search import Search
from i2i.stages.start import Start, fitted, starting
from i2i.stages.status import show_trials
from i2i.stages.tables import write_rows
from i2i.stages.trackers import check_trackers
from i2i.storage import File, Location, remove_partial_files


@dataclass
class Outcome:
    records: list[TrialRecord] = field(default_factory=list)
    tested: dict[str, ModelCard] = field(default_factory=dict)
    """By trial."""
    winners: dict[str, ModelCard] = field(default_factory=dict)
    """By method."""
    table: ExperimentTable | None = None

    def rows(self) -> list[dict[str, Any]]:
        return result_rows(self.records, self.tested, [c.trial for c in self.winners.values()])


def run_sweep(settings: Settings, *, dry_run: bool = False) -> dict[str, Any]:
    root, started = storage_root(settings.storage), time.time()
    settings, start = starting(settings)
    check_plan(settings)
    check_trackers(settings.trackers)
    if settings.data is None:
        say("No --data was given, so this is the demo: drawn landscapes in three domains.")
        found, counts = None, demo.TRAINING_COUNTS
    else:
        found = survey(settings.data, settings.layout, root)
        counts = training_counts(found, unpack=dry_run)
    plan = show_plan(fitted(settings, start, counts)) if counts else []
    if dry_run:
        planned = fitted(settings, start, counts)
        described = {"plan": plan, "domains": counts, "settings": planned.document()}
        return described | show_cost(planned, plan)

    root.check_writable()
    root = root.patiently()
    with Cluster() as cluster:
        if not is_embedded():  # Now, before any node is asked for.
            capacity = cluster.capacity()
            capacity.allocate(settings.compute, settings.workers, settings.trials)
            capacity.check_reaches(root, settings.compute)
            if isinstance(found, Dataset):
                capacity.check_reaches(found.location, settings.compute)
            if start:
                capacity.check_reaches(start.model, settings.compute)
        weights = fetch_weights(settings.evaluation)
        weights |= {"start_from": start.card.checksums[WEIGHTS]} if start else {}
        for each in settings.pretrained():
            each.fetch()
        found = found or survey(str(demo.draw_demo(root, settings)), LayoutSettings(), root)
        dataset = ingest(found, cluster)
        counts = dataset.manifest.counts["train"]
        settings = fitted(settings, start, counts)
        if not plan:
            show_plan(settings)
        tasks = {name: _task(settings, name, dataset, root, start) for name in settings.methods()}
        for name, task in tasks.items():
            show_splits(name, task.splits)
        sweep = find_sweep(root, settings, dataset, weights)
        say(f"Sweep: {sweep.location}")
        with (
            last_report(sweep, dataset.manifest),
            lease(sweep.location),
            fresh_report(sweep, dataset.manifest) as refresh,
        ):
            discard_if_damaged(sweep.journal)
            remove_partial_files({(sweep.location / f.path).parent for f in _local_files(sweep)})
            store_launch(sweep, settings, dataset.location)
            say(f"Watch it with: {_program()} dashboard {shlex.quote(str(sweep.location))}")
            search = Search(settings, sweep, cluster, Budget(settings, started), refresh)
            outcome = _search_and_publish(search, tasks)
    write_report(sweep, dataset.manifest, outcome.table)

    show_rejected(dataset.manifest.rejected)  # Again, since the first time may be hours ago.
    if outcome.records:
        demo_inputs = demo.demo_folder(root, settings) / "test" if settings.data is None else None
        _summarise(sweep, outcome, demo_inputs)
    if search.over_budget:
        say(
            "The budget ended the search. The same command continues it, as far as --budget allows."
        )
    return {
        "uri": str(sweep.location),
        "data": str(dataset.location),
        "rejected": [file.model_dump() for file in dataset.manifest.rejected],
        "trials": outcome.rows(),
        "report": str(sweep.report),
        "models": {name: str(sweep.best(name)) for name in outcome.winners},
        "table": outcome.table and [cell._asdict() for cell in outcome.table.cells()],
        "over_budget": search.over_budget,
        "errors": _errors(search, outcome),
    }


def _local_files(sweep: SweepFolder) -> list[File]:
    return sweep.location.files() if sweep.location.is_local else []


def _task(
    settings: Settings, method: str, dataset: Dataset, root: Location, start: Start | None
) -> Task:
    manifest = dataset.manifest
    domains = settings.methods()[method].domains(list(manifest.counts["train"]))
    check_enough(manifest, domains, settings.most_rejected)
    tones = with_windows(manifest, settings.windows)
    return Task.of(
        dataset, domains, settings.size, settings.evaluation, root, settings.fit, tones, start
    )


def _search_and_publish(search: Search, tasks: dict[str, Task]) -> Outcome:
    settings, sweep, outcome = search.settings, search.sweep, Outcome()
    for name, task in tasks.items():
        search.run(name, task)
        publisher = Publisher(sweep, settings.compute, task, search.cluster)
        outcome.records = sweep.records()
        own = [record for record in outcome.records if record.method == name]
        if settings.experiment.variants:
            outcome.tested, outcome.table = conclude(publisher, settings, own)
            winner = main_trial(settings, own)
        else:
            winner = best_so_far(own).get(name)
        if winner:
            outcome.winners[name] = outcome.tested[winner.id] = publisher.publish(winner, own)
        write_rows(sweep.location / RESULTS, outcome.rows())
        data = {"data": task.splits.dataset.manifest.name}
        rows = [
            row | data | {"domains": ", ".join(tasks[row["method"]].splits.domains)}
            for row in outcome.rows()
        ]
        (sweep.location / "results.csv").write(as_csv(rows))
        search.changed()
    return outcome


def _errors(search: Search, outcome: Outcome) -> list[str]:
    errors = [f"{trial} crashed. The same command tries it again." for trial in search.crashed]
    if outcome.table:
        failed = [record.id for record in outcome.records if record.state == "failed"]
        return errors + [f"{trial} failed, and is not in the table." for trial in failed]
    tried = {r.method for r in outcome.records} if search.over_budget else search.settings.methods()
    return [f"No {m.upper()} trial ended well." for m in tried if m not in outcome.winners] + errors


def _summarise(sweep: SweepFolder, outcome: Outcome, demo_inputs: Location | None) -> None:
    winners = outcome.winners
    say()
    show_trials(Overview.read(sweep))
    for name, card in winners.items():
        say(f"{name.upper()} on test. The model and samples.png are in {sweep.best(name)}")
        if card.test:
            show_measurement(card.test)
    if outcome.table:
        show_experiment(outcome.table, sweep.location)
    say(f"Report: {sweep.report}")
    if winners:
        name, card = next(iter(winners.items()))
        inputs = shlex.quote(str(demo_inputs / card.domains[0])) if demo_inputs else "YOUR_IMAGES"
        program = _program()
        say("Next:")
        # Folders named after the sweep, so that a second sweep's files do not meet the first's.
        models, out = (f"{kind}/{sweep.location.name}" for kind in ("models", "translated"))
        say(f"  {program} pull {shlex.quote(str(sweep.location))} --out {models}")
        say(f"  {program} translate {models}/{name} {inputs} --out {out} {target_flag(card)}")


def _program() -> str:
    """Under `uv run`, the shell that the user returns to has no `i2i` on its path."""
    return "uv run i2i" if "UV_RUN_RECURSION_DEPTH" in os.environ else "i2i"
