"""The parts that settings are made of. `i2i.settings` puts them together."""

from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, PositiveFloat, PositiveInt, model_validator

Value = bool | int | float | str | list[float]
Fraction = Annotated[float, Field(ge=0, le=1)]


class Section(BaseModel):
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
    device: Literal["auto", "cpu", "cuda"] = "auto"
    """`auto` takes a GPU if there is one."""
    precision: Literal["auto", "bfloat16", "float32", "float64"] = "auto"
    """Of the convolutions. `auto` is bfloat16 on a GPU or CPU that has it, else float32."""
    compile: bool | None = None
    """Compile the networks. By default on a GPU only. Without a compiler they run eagerly."""
    cuda_graph: bool = True
    """Replay the whole step as one CUDA graph. Applies to one worker on a GPU."""
    micro_batch: PositiveInt | None = None
    """The most samples that a worker takes at once. By default as many as fit in memory."""
    gpus_per_worker: Annotated[float, Field(gt=0, le=1)] = 1
    """A fraction packs several trials on one GPU."""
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
    gpu_hours: PositiveFloat | None = None
    """For the trials of all launches together. Without GPUs, each worker counts as one."""
    hours: PositiveFloat | None = None
    """Wall time, for this launch."""


class EvaluationSettings(Section):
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
