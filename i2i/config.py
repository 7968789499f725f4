"""The parts that settings are made of. `i2i.settings` puts them together."""

import re
from itertools import pairwise
from pathlib import PurePath
from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    ConfigDict,
    Field,
    PositiveFloat,
    PositiveInt,
    field_validator,
    model_validator,
)

Value = bool | int | float | str | list[float]
Fraction = Annotated[float, Field(ge=0, le=1)]
Name = Annotated[str, Field(pattern=r"^\w[\w .+-]{0,99}$")]
"""Safe as a folder, and as a cell of a spreadsheet."""
Colour = Annotated[str, Field(pattern="^[0-9a-fA-F]{6}$")]
ProtocolName = Literal["stargan", "fidelity", "dino"]
Fit = Literal["square", "short_side", "native"]
Role = Literal["train", "validation", "test"]
Carved = dict[str, dict[Role, list[str]]]
"""The start of the hash of each image that is carved from training, by domain and role."""
MOST_SEEDS = 100
# In Azure's URIs, what comes before the @ is a container's name.
CREDENTIALS = re.compile(r"(?<!abfs)(?<!abfss)://[^/]*@|://[^/]*:[^@]*@|://.*[?&#;][\w.-]+=")
HARMLESS_TRACKER_ARGUMENTS = {"experiment_name", "tracking_uri", "registry_uri", "save_artifact"}
HARMLESS_TRACKER_ARGUMENTS |= {"log_params_on_trial_end", "project", "group", "entity", "job_type"}
HARMLESS_TRACKER_ARGUMENTS |= {"mode", "excludes", "log_config", "api_key_file", "dir"}


class Section(BaseModel):
    """A group of settings. It cannot be changed, and refuses unknown names."""

    model_config = ConfigDict(
        extra="forbid",
        frozen=True,
        allow_inf_nan=False,
        coerce_numbers_to_str=True,
        use_attribute_docstrings=True,
    )


class Range(Section):
    """The values that a search may give to one setting: an interval, or a list of choices."""

    low: float | None = None
    high: float | None = None
    log: bool = False
    choices: list[Value] | None = None

    @model_validator(mode="after")
    def _is_interval_or_choices(self) -> Self:
        if self.choices is not None:
            if not self.choices or self.low is not None or self.high is not None:
                raise ValueError("give either `low` and `high`, or at least one of `choices`")
        elif self.low is None or self.high is None or self.low >= self.high:
            raise ValueError("give `low` and a greater `high`, or `choices`")
        elif self.log and self.low <= 0:
            raise ValueError("a logarithmic range must start above zero")
        return self


class ComputeSettings(Section):
    """The hardware that trials run on, and how they use it."""

    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    """The convolutions' type. `auto` is bfloat16 on a GPU or CPU that has it, else float32."""
    compile: bool | None = None
    """Compile the networks. By default only for long work on a GPU. Without a compiler they
    run eagerly."""
    cuda_graph: bool = True
    """On a GPU, capture the step as a CUDA graph and replay it."""
    micro_batch: PositiveInt | None = None
    """The most samples that a worker takes at once. By default as many as fit in memory."""
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] | None = None
    """A trial's share of a GPU and of its memory. By default a whole one, but compact trials share
    a large GPU where they outnumber the GPUs."""
    cpus_per_worker: PositiveInt | None = None
    """By default one beside a GPU; otherwise the trials share the cores evenly."""
    checkpoint_seconds: PositiveFloat = 300
    """Training state is stored this often, and at every evaluation."""
    hang_seconds: PositiveFloat = 600
    """A worker with no step for this long is replaced. Starting and scoring get 12 times it."""
    shared_folders: bool = False
    """Every node mounts the local paths that are given, as with NFS."""
    log_every: PositiveInt = 100
    """Steps for each row of `losses.parquet`."""


class BudgetSettings(Section):
    """The limits on what a sweep may spend."""

    gpu_hours: PositiveFloat | None = None
    """For the trials of all launches together. Without GPUs, each worker counts as one."""
    hours: PositiveFloat | None = None
    """Wall time, for this launch."""


class LayoutSettings(Section):
    """How images are sorted into domains, where their folders do not tell."""

    paired: bool = False
    """Files of one name in different domains' folders show the same scene."""
    side_by_side: tuple[Name, Name] | None = None
    """The domains of each file's left and right half."""
    table: str | None = None
    """A CSV or Parquet file with a label for each image. A path in the data, or a path or URI."""
    file_column: str = "file"
    """The column of that table that names the images."""
    label_column: str = "label"
    """Its column of labels. Each label is a domain, unless there are `ranges`."""
    split_column: str = "split"
    """Its column of splits, if it has one: train, val or test."""
    label_pattern: str | None = None
    """In place of a table: a regular expression whose group finds the label in a file's name."""
    ranges: dict[Name, tuple[float, float]] = Field(default_factory=dict)
    """For each domain, its least and greatest label. Images in no range are passed over."""
    channels: tuple[PositiveInt] | tuple[PositiveInt, PositiveInt, PositiveInt] | None = None
    """The one or three channels to use of TIFF files that have several, counted from 1."""

    @field_validator("label_pattern")
    @classmethod
    def _has_a_group(cls, pattern: str | None) -> str | None:
        try:
            if pattern is not None and re.compile(pattern).groups != 1:
                raise ValueError("put one pair of brackets around the label")
        except re.error as error:
            raise ValueError(str(error)) from None
        return pattern

    @model_validator(mode="after")
    def _is_one_layout(self) -> Self:
        given = [
            n for n in ("paired", "side_by_side", "table", "label_pattern") if getattr(self, n)
        ]
        if len(given) > 1:
            raise ValueError(f"give one of {' and '.join(given)}")
        if self.side_by_side and len(set(self.side_by_side)) == 1:
            raise ValueError("give the two halves different names")
        if self.ranges and not (self.table or self.label_pattern):
            raise ValueError("`ranges` needs labels, from `table` or `label_pattern`")
        spans = sorted(self.ranges.values())
        if any(low > high for low, high in spans) or any(a[1] >= b[0] for a, b in pairwise(spans)):
            raise ValueError("each range is [least, greatest], and no two may overlap")
        return self


class EvaluationSettings(Section):
    """How models are scored, and on how many images."""

    protocol: ProtocolName = "stargan"
    """The features behind FID and KID."""
    realism: Literal["protocol", "dino"] = "protocol"
    """The features whose KID picks winners and stops trials: the protocol's, or DINOv2's."""
    objective: str | None = None
    """A score that another package registers, to pick winners and stop trials in place of KID."""
    real_split: Literal["train", "test"] | None = None
    """What a test's outputs are compared with. By default `test` for `fidelity`, else `train`."""
    source_split: Literal["train", "test"] = "test"
    """What a test translates."""
    as_published: bool = False
    """Carve no validation split, watch the test split as it is, and keep the final weights."""
    refit: bool = False
    """Train on the validation images too, and keep the final weights. `i2i refit` sets it."""
    held_out_fraction: Annotated[float, Field(gt=0, le=0.3)] = 0.1
    """The share of a domain's training images carved off for a split that the data lacks."""
    validation_images: Annotated[int, Field(ge=2)] = 200
    """The most sources of each domain in a validation."""
    test_images: Annotated[int, Field(ge=2)] = 1000
    """The most sources of each domain in a test."""
    real_images: Annotated[int, Field(ge=2)] = 10_000
    """The most training images of each domain that outputs are compared with."""
    validation_outputs: Annotated[int, Field(ge=2)] = 2
    """Outputs for each source in a validation, where the method has styles."""
    test_outputs: Annotated[int, Field(ge=2)] = 10
    """Outputs for each source in a test, where the method has styles."""
    patch_grid: Annotated[int, Field(ge=2, le=37)] = 16
    """DINOv2 patches along a side, for structure and diversity. 16 is an input of 224 pixels."""
    lpips: Literal["alex", "vgg"] | None = None
    """Also test diversity by LPIPS, with this network. Papers usually have `alex`."""
    segmenter: str | None = None
    """Where sources are label maps: a model on huggingface.co, its folder, or a `.pt2` program."""
    segmenter_size: tuple[PositiveInt, PositiveInt] = (256, 128)
    """The width and height at which it is given the outputs."""
    palette: Annotated[tuple[Colour, ...], Field(min_length=2)] | None = None
    """The colour of each of its classes in the label maps, as `RRGGBB`. By default Cityscapes'."""
    middle_domain: str | None = None
    """Real images halfway along a method's path, for the interpolation FID."""
    figures: bool = False
    """Also test a method's path length or its critic, and draw the papers' figures."""
    weights: dict[Literal[ProtocolName, "alex", "vgg"], str] = Field(default_factory=dict)
    """Files or URIs in place of downloads, for `stargan`, `fidelity`, `dino`, `alex` and `vgg`."""

    def with_full_counts(self) -> Self:
        """Returns these settings with at least the papers' numbers of images."""
        names, fields = ("test_images", "test_outputs", "real_images"), type(self).model_fields
        return self.model_copy(update={n: max(getattr(self, n), fields[n].default) for n in names})

    def without_local_paths(self) -> Self:
        """Returns these settings for a model card, with each local path cut to its file's name."""

        def shortened(place: str) -> str:
            return PurePath(place).name if PurePath(place).is_absolute() else place

        weights = {name: shortened(file) for name, file in self.weights.items()}
        segmenter = self.segmenter and shortened(self.segmenter)
        return self.model_copy(update={"weights": weights, "segmenter": segmenter})

    @property
    def keeps_final_weights(self) -> bool:
        """Whether validations only watch a trial, since their images are not fit to choose by."""
        return self.as_published or self.refit

    @property
    def needs_dino_kid(self) -> bool:
        """Whether a second KID is measured, beside the protocol's."""
        return self.realism == "dino" and self.protocol != "dino"

    @property
    def real_role(self) -> Literal["train", "test"]:
        """The split that a test's outputs are compared with."""
        return self.real_split or ("test" if self.protocol == "fidelity" else "train")


class ExperimentSettings(Section):
    """The variants and seeds of an experiment, which take the place of a search."""

    variants: dict[Name, dict[str, Value | None]] = Field(default_factory=dict)
    """By name, the settings that each changes, or another `method`. Nothing is then searched."""
    seeds: Annotated[int, Field(gt=0, le=MOST_SEEDS)] = 1
    """Runs of each variant, from the method's `seed` up."""
    published: dict[Name, dict[str, float]] = Field(default_factory=dict)
    """By variant, the paper's figure for each score, such as `fid` or `latent.lpips`."""
    scores: tuple[str, ...] = ()
    """More columns for the table. With none here or in `published`, it has FID and KID."""
    note: str | None = None
    """Printed under the table."""

    def columns(self) -> list[str]:
        """Returns the scores in the experiment's table."""
        in_paper = [score for figures in self.published.values() for score in figures]
        return list(dict.fromkeys([*in_paper, *self.scores])) or ["fid", "kid"]


class TrackerSettings(Section):
    """The experiment trackers that losses and scores are sent to."""

    mlflow: dict[str, Any] | None = None
    """Switches on Ray's `MLflowLoggerCallback`, with these arguments. `{}` is enough."""
    wandb: dict[str, Any] | None = None
    """Switches on Ray's `WandbLoggerCallback`, with these arguments."""

    @model_validator(mode="after")
    def _holds_no_secret(self) -> Self:
        for key, value in [*(self.mlflow or {}).items(), *(self.wandb or {}).items()]:
            if key in ("api_key", "tracking_token") or holds_credentials(str(value)):
                raise ValueError(
                    f"{key} holds a secret, and settings are stored with the sweep. Use the "
                    "environment: WANDB_API_KEY, MLFLOW_TRACKING_TOKEN or MLFLOW_TRACKING_URI"
                )
        return self

    def harmless(self) -> dict[str, dict[str, Any] | None]:
        """Returns the arguments that are known to hold no secret.

        Others are used, but never stored.
        """
        return {
            name: own and {key: own[key] for key in own if key in HARMLESS_TRACKER_ARGUMENTS}
            for name, own in self.model_dump(mode="json").items()
        }


def holds_credentials(text: str) -> bool:
    """Returns whether the text has a URI with a user, a password or a query, any of which may be
    secret.
    """
    return bool(CREDENTIALS.search(text))
