"""A whole sweep: ingest, search, test and publish.

Each part skips what storage already holds, so running it again continues it.
"""

import shlex
import time
from dataclasses import dataclass, field
from typing import Any

from pydantic import BaseModel

from i2i.config import Carved, LayoutSettings
from i2i.data.dataset.domains import check_enough, with_windows
from i2i.data.dataset.shards import Dataset, Rejected
from i2i.data.ingest.sources import Source, survey, training_counts
from i2i.errors import UserError
from i2i.metrics.networks.weights import fetch_weights
from i2i.models.card import WEIGHTS, ModelCard
from i2i.report.data import show_splits
from i2i.report.experiment_table import ExperimentTable
from i2i.report.html import fresh_report, last_report, write_report
from i2i.report.spreadsheet import as_csv
from i2i.results.best import best_so_far
from i2i.results.lease import lease
from i2i.results.logs import StoredLog, stored_log
from i2i.results.paths import RESULTS, SweepFolder
from i2i.results.records import TrialRecord
from i2i.results.table import result_rows
from i2i.settings.model import Settings
from i2i.storage.location import Location, remove_partial_files
from i2i.storage.parquet import write_rows
from i2i.terminal.output import say, show_rejected
from i2i.trial.job import StartingModel, Task
from i2i.tuning.budget import Budget
from i2i.tuning.journal import discard_if_damaged
from i2i.tuning.search import Search
from i2i.workflows import demo
from i2i.workflows.experiment import main_trial, store_table
from i2i.workflows.ingest import ingest
from i2i.workflows.launch_notes import note_stop, noting_stop, store_launch
from i2i.workflows.planning.cost import Cost, show_cost
from i2i.workflows.planning.directions import one_way_method, reversed_settings
from i2i.workflows.planning.fine_tuning import fitted, starting
from i2i.workflows.planning.held_out import carved_for
from i2i.workflows.planning.identity import find_sweep
from i2i.workflows.planning.plan import PlanRow, check_plan, show_plan, storage_root
from i2i.workflows.publish import Publisher
from i2i.workflows.runner import for_one_task, open_runner
from i2i.workflows.summary import program, show_next_steps, show_summary

BUDGET_SPENT = "Its budget was spent."
RETRY_ADVICE = " The same command tries it again."


class SweepPlan(Cost):
    """The result of a dry run."""

    plan: list[PlanRow]
    domains: dict[str, int]
    """The number of training images of each domain."""
    settings: dict[str, Any]


class SweepResult(BaseModel):
    """The result of a sweep, as `--json` prints it."""

    uri: str
    data: str
    rejected: list[Rejected]
    trials: list[dict[str, Any]]
    """The rows of results.parquet."""
    report: str
    models: dict[str, str]
    """The folder of each method's winner."""
    table: list[dict[str, Any]] | None
    """The cells of an experiment's table."""
    over_budget: bool
    errors: list[str]
    reverse: "SweepResult | None" = None
    """With `both_directions`, the result for the other direction."""


@dataclass
class Outcome:
    """What the search and the tests have given so far."""

    records: list[TrialRecord] = field(default_factory=list)
    tested: dict[str, ModelCard] = field(default_factory=dict)
    """The card of each tested trial."""
    winners: dict[str, ModelCard] = field(default_factory=dict)
    """The card of each method's winner."""
    table: ExperimentTable | None = None

    def rows(self) -> list[dict[str, Any]]:
        """Returns the rows of results.parquet."""
        return result_rows(self.records, self.tested, [c.trial for c in self.winners.values()])


def plan_sweep(settings: Settings) -> SweepPlan:
    """Prints what a sweep would do and cost, and stores nothing."""
    settings, start = starting(settings)
    check_plan(settings)
    _, counts = _survey(settings, storage_root(settings.storage), unpack=True)
    settings = fitted(settings, start, counts)
    plan = show_plan(settings)
    if settings.both_directions:
        say(f"The other direction then takes as much again as {one_way_method(settings)[0]} does.")
    with open_runner() as runner:
        cost = show_cost(settings, plan, for_one_task(runner))
    return SweepPlan(plan=plan, domains=counts, settings=settings.document(), **cost.model_dump())


def run_sweep(settings: Settings) -> SweepResult:
    """Runs a sweep, or what is left of it. With `both_directions` it then runs its reverse."""
    budget_part = 0.5 if settings.both_directions else 1
    with stored_log("driver") as log:
        result, settings = _run_one(settings, budget_part, log)
    if settings.both_directions:
        say("\nNow the other direction.")
        reverse = reversed_settings(settings, Location.of(result.uri).name)
        with stored_log("driver") as log:
            result.reverse, _ = _run_one(reverse, budget_part, log)
        result.errors += result.reverse.errors
    if result.models:
        root = Location.of(result.uri).parent.parent
        demo_inputs = demo.demo_folder(root, settings) / "test" if settings.data is None else None
        show_next_steps(SweepFolder(Location.of(result.uri)), settings, demo_inputs)
    return result


def _run_one(
    settings: Settings, budget_part: float, log: StoredLog
) -> tuple[SweepResult, Settings]:
    """Runs one sweep. It also returns the settings, with what depends on the data filled in."""
    root, started = storage_root(settings.storage), time.time()
    settings, start = starting(settings)
    check_plan(settings)
    found, expected_counts = _survey(settings, root, unpack=False)
    if expected_counts:
        show_plan(fitted(settings, start, expected_counts))
    root.check_writable()
    root = root.patiently()

    with open_runner() as runner:
        # Refuse what cannot work, before any node is asked for.
        if runner.is_cluster:
            runner.allocate(settings.compute, settings.workers, settings.trials)
        ingested = [found.location] if isinstance(found, Dataset) else []
        runner.check_reaches([root, *ingested, *([start.model] if start else [])], settings.compute)
        weights = _fetch_weights(settings, start)

        # Ingest the images, and find the stored sweep that this launch continues.
        found = found or survey(str(demo.draw_demo(root, settings)), LayoutSettings(), root)
        dataset = ingest(found, runner)
        settings = fitted(settings, start, dataset.manifest.counts["train"])
        if not expected_counts:
            show_plan(settings)
        _tasks(settings, dataset, root, start)  # Unfit data is refused before a sweep is made.
        sweep = find_sweep(root, settings, dataset, weights)
        carved = carved_for(sweep, root, dataset, settings.evaluation, start)
        for name, task in (tasks := _tasks(settings, dataset, root, start, carved)).items():
            show_splits(name, task.splits)
        say(f"Sweep: {sweep.location}")

        # Search, test and publish.
        with (
            last_report(sweep, dataset.manifest),
            lease(sweep.location),
            noting_stop(sweep),
            fresh_report(sweep, dataset.manifest) as refresh,
        ):
            log.keep_in(sweep.logs)
            _clear_damage(sweep)
            store_launch(sweep, settings, dataset)
            say(f"Watch it with: {program()} dashboard {shlex.quote(str(sweep.location))}")
            budget = Budget(settings, started, budget_part)
            search = Search(settings, sweep, runner, budget, refresh, start)
            errors = _errors(search, outcome := _search_and_publish(search, tasks))
            if errors:
                note_stop(sweep, errors[0].removesuffix(RETRY_ADVICE))
            elif search.over_budget:
                note_stop(sweep, BUDGET_SPENT)
    write_report(sweep, dataset.manifest, outcome.table)

    show_rejected(dataset.manifest.rejected)  # Again, since the first time may be hours ago.
    if outcome.records:
        show_summary(sweep, outcome.winners, outcome.table, start.card if start else None)
    if search.over_budget:
        say(
            "The budget ended the search. The same command continues it, as far as --budget allows."
        )
    result = SweepResult(
        uri=str(sweep.location),
        data=str(dataset.location),
        rejected=dataset.manifest.rejected,
        trials=outcome.rows(),
        report=str(sweep.report),
        models={name: str(sweep.best(name)) for name in outcome.winners},
        table=[cell._asdict() for cell in outcome.table.cells()] if outcome.table else None,
        over_budget=search.over_budget,
        errors=errors,
    )
    return result, settings


def _survey(
    settings: Settings, root: Location, *, unpack: bool
) -> tuple[Dataset | Source | None, dict[str, int]]:
    """Returns the data, or None for the demo's, and its training counts if they are known."""
    if settings.data is None:
        say("No --data was given, so this is the demo: drawn landscapes in three domains.")
        return None, demo.TRAINING_COUNTS
    found = survey(settings.data, settings.layout, root)
    return found, training_counts(found, unpack)


def _fetch_weights(settings: Settings, start: StartingModel | None) -> dict[str, str]:
    """Fetches all pretrained weights, and returns the hashes that the sweep's identity holds."""
    weights = fetch_weights(settings.evaluation)
    for each in settings.pretrained():
        each.fetch()
    return weights | ({"start_from": start.card.checksums[WEIGHTS]} if start else {})


def _clear_damage(sweep: SweepFolder) -> None:
    discard_if_damaged(sweep.journal)
    if sweep.location.is_local:
        remove_partial_files({(sweep.location / f.path).parent for f in sweep.location.files()})


def _tasks(
    settings: Settings,
    dataset: Dataset,
    root: Location,
    start: StartingModel | None,
    carved: Carved | None = None,
) -> dict[str, Task]:
    manifest, tasks = dataset.manifest, {}
    for name, method in settings.methods().items():
        domains = method.domains(list(manifest.counts["train"]))
        check_enough(manifest, domains, settings.most_rejected)
        formats = with_windows(manifest, settings.windows)
        tasks[name] = task = Task.of(
            dataset,
            domains,
            settings.size,
            settings.evaluation,
            root,
            settings.fit,
            formats,
            carved,
        )
        card = start.card if start and method.steps_done else None
        if card and (card.domains, card.image_format) != (domains, task.image_format):
            raise UserError(
                "A longer run needs the same domains and kind of images. For other data, use "
                "`i2i train --start-from`."
            )
    return tasks


def _search_and_publish(search: Search, tasks: dict[str, Task]) -> Outcome:
    settings, sweep, outcome = search.settings, search.sweep, Outcome()
    for name, task in tasks.items():
        search.run(name, task)
        publisher = Publisher(sweep, settings, task, search.runner)
        outcome.records = sweep.records()
        own = [record for record in outcome.records if record.method == name]
        if variants := settings.variants(name):
            outcome.tested |= publisher.tested([r for r in own if r.state == "complete"])
            outcome.table = store_table(settings, sweep, outcome.tested.values())
            winner = main_trial(variants, own)
        else:
            winner = best_so_far(own).get(name)
        if winner:
            outcome.winners[name] = outcome.tested[winner.id] = publisher.publish(winner, own)
        write_rows(sweep.location / RESULTS, outcome.rows())
        rows = [
            row | {"data": task.manifest.name, "domains": ", ".join(tasks[row["method"]].domains)}
            for row in outcome.rows()
        ]
        (sweep.location / "results.csv").write(as_csv(rows))
        search.on_change()
    return outcome


def _errors(search: Search, outcome: Outcome) -> list[str]:
    errors = [f"{trial} crashed.{RETRY_ADVICE}" for trial in search.crashed]
    if outcome.table:
        failed = [record.id for record in outcome.records if record.state == "failed"]
        return errors + [f"{trial} failed, and is not in the table." for trial in failed]
    tried = {r.method for r in outcome.records} if search.over_budget else search.settings.methods()
    return [f"No {m.upper()} trial ended well." for m in tried if m not in outcome.winners] + errors
