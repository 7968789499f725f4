"""What a running trial tells the driver."""

from typing import Annotated, Literal

from pydantic import BaseModel, Field, TypeAdapter

from i2i.metrics.health import Symptom


class TrialProgress(BaseModel):
    """Where a trial stands. Its workers send one every few seconds."""

    kind: Literal["progress"] = "progress"
    step: int
    stored_step: int
    """The step of the last checkpoint that is wholly stored."""
    notes: list[str] = Field(default_factory=list)
    """Sentences on how it trains. They are repeated, and the driver prints each once."""
    symptoms: list[Symptom] | None = None
    """What was going wrong at the last validation. None until these workers have validated."""
    metrics: dict[str, float] = Field(default_factory=dict, exclude=True)
    """The latest losses and scores. They are for trackers, and do not go to the driver."""


class TrialNote(BaseModel):
    """A sentence on a trial that is not training, such as why it is tried again."""

    kind: Literal["note"] = "note"
    text: str


Message = TrialProgress | TrialNote
MESSAGE_PARSER: TypeAdapter[Message] = TypeAdapter(Annotated[Message, Field(discriminator="kind")])
