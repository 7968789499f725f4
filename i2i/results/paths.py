"""Where a sweep keeps each of its files."""

from dataclasses import dataclass

from i2i.errors import Damaged
from i2i.models.card import WEIGHTS, read_card
from i2i.results.records import Heartbeat, Launch, Pointer, TrialRecord
from i2i.storage.location import Location
from i2i.storage.prefetch import REMOTE_THREADS, prefetch

SAMPLES = "samples.png"
COMPARISON = "comparison.png"
README = "README.md"
SOURCES = "sources.parquet"
CHANGED_MOST = "changed-most.png"
RESULTS = "results.parquet"
CONFIG = "config.yaml"


@dataclass(frozen=True)
class TrialFolder:
    """The files of one trial."""

    location: Location

    @property
    def record_file(self) -> Location:
        """The file of its record."""
        return self.location / "trial.json"

    @property
    def losses(self) -> Location:
        """The file of its losses."""
        return self.location / "losses.parquet"

    @property
    def logs(self) -> Location:
        """The folder of its workers' logs."""
        return self.location / "logs"

    @property
    def spare_file(self) -> Location:
        """The spare copy of its record."""
        return self.location / "trial.spare.json"

    def record(self) -> TrialRecord | None:
        """Reads the trial's record, from its spare copy if need be.

        It is None before the first checkpoint.
        """
        damage = None
        for file in (self.record_file, self.spare_file):
            try:
                return TrialRecord.read(file)
            except FileNotFoundError:
                continue
            except Damaged as error:
                damage = damage or error
        if damage:
            raise Damaged(f"{damage}. {self.remedy}")
        return None

    @property
    def remedy(self) -> str:
        """What to do if the record is lost."""
        return (
            f"Restore it from a backup. Or move {self.location} and the sweep's journal folder "
            "elsewhere, and the sweep's command trains that trial again."
        )

    def write_record(self, record: TrialRecord) -> None:
        """Stores the record and its spare copy."""
        for file in (self.record_file, self.spare_file):
            record.write(file)

    @property
    def heartbeat_file(self) -> Location:
        """The file of its last sign of life."""
        return self.location / "pulse.json"

    def heartbeat(self) -> Heartbeat | None:
        """Reads its last sign of life, if there is one."""
        try:
            return Heartbeat.read(self.heartbeat_file)
        except (FileNotFoundError, Damaged):
            return None

    def samples(self, step: int) -> Location:
        """Returns the file of its sample grid at a step."""
        return self.location / "samples" / f"{step}.png"

    def comparison(self, step: int) -> Location:
        """Returns the file of its inputs and outputs at a step, which the report stacks."""
        return self.location / "samples" / f"{step}-{COMPARISON}"

    @property
    def states(self) -> Location:
        """The folder of the training states."""
        return self.location / "state"

    def state(self, step: int) -> Location:
        """Returns the file of its training state at a step."""
        return self.states / f"{step}.safetensors"

    def model(self, step: int) -> Location:
        """Returns the folder of its model at a step."""
        return self.location / "models" / str(step)

    def tidy(self, record: TrialRecord) -> None:
        """Removes older states and, once the trial has ended, all models but its best."""
        for name in self.states.children():
            if name not in [self.state(step).name for step in record.states]:
                (self.states / name).delete()
        if record.ended:
            for name in (self.location / "models").children():
                if name != str(record.best_step):
                    (self.location / "models" / name).delete()


@dataclass(frozen=True)
class SweepFolder:
    """The files of one sweep."""

    location: Location

    @classmethod
    def of_trial_model(cls, model: Location) -> "SweepFolder":
        """Returns the sweep of a model at SWEEP/trials/ID/models/STEP."""
        return cls(model.parent.parent.parent.parent)

    @property
    def identity(self) -> Location:
        """The file that says which data and settings it has."""
        return self.location / "identity.json"

    @property
    def config(self) -> Location:
        """The file with every setting of its last launch."""
        return self.location / CONFIG

    @property
    def launch(self) -> Location:
        """The file with the plan of its last launch."""
        return self.location / "launch.json"

    @property
    def held_out(self) -> Location:
        """The file with the images that it holds out because an earlier sweep did."""
        return self.location / "held-out.json"

    @property
    def logs(self) -> Location:
        """The folder of the driver's logs."""
        return self.location / "logs"

    def reverse(self) -> "SweepFolder | None":
        """Returns the sweep that trains the other direction, if it has been launched."""
        name = self.launch.exists() and Launch.read(self.launch).reverse
        other = SweepFolder(self.location.parent / (name or ""))
        return other if name and other.launch.exists() else None

    @property
    def report(self) -> Location:
        """The HTML report."""
        return self.location / "report.html"

    @property
    def compiled(self) -> Location:
        """The folder of the compiled code that its trials share."""
        return self.location / "compiled"

    @property
    def journal(self) -> Location:
        """The folder of Optuna's journal."""
        return self.location / "journal"

    def trial(self, trial_id: str) -> TrialFolder:
        """Returns a trial's folder."""
        return TrialFolder(self.location / "trials" / trial_id)

    def trial_ids(self) -> list[str]:
        """Returns the ids of the trials that have a folder."""
        names = (self.location / "trials").children()
        return [name for name in names if not name.startswith(".")]

    def records(self) -> list[TrialRecord]:
        """Reads the record of each trial that has one."""
        folders = map(self.trial, self.trial_ids())
        records = prefetch(TrialFolder.record, folders, REMOTE_THREADS)
        return sorted(filter(None, records), key=TrialRecord.order)

    def pointer(self, method: str) -> Location:
        """Returns the file that names a method's published model."""
        return self.location / "models" / f"{method}.json"

    def published_models(self) -> dict[str, Location]:
        """Returns the folder of each method's published model."""
        files = [name for name in (self.location / "models").children() if name.endswith(".json")]
        methods = [name.removesuffix(".json") for name in files if not name.startswith(".")]
        return {name: self.published(Pointer.read(self.pointer(name)).model) for name in methods}

    def published(self, name: str) -> Location:
        """Returns the folder of a tested model."""
        return self.location / "models" / name

    def best_model(self, record: TrialRecord) -> Location:
        """Returns the trial's own copy of the model at its best step."""
        return self.trial(record.id).model(record.best_step or 0)

    def tested_model(self, record: TrialRecord) -> Location:
        """Returns where that model is kept with its test scores, if it is tested."""
        checksum = read_card(self.best_model(record)).checksums[WEIGHTS]
        return self.published(f"{record.id}-{checksum[:12]}")

    def best(self, method: str) -> Location:
        """Returns the folder with a copy of a method's published model."""
        return self.location / "best" / method
