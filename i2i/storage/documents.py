"""JSON documents that say which version of their format they have."""

from typing import ClassVar, Self

from pydantic import BaseModel, ValidationError

from i2i.errors import Damaged, UserError
from i2i.storage.location import Location


class Stored(BaseModel):
    """A JSON document with the version of its format."""

    newest_format: ClassVar[int] = 1
    format: int = 1

    @classmethod
    def read(cls, location: Location) -> Self:
        """Reads the document, and explains one that is damaged or from a newer release."""
        data = location.read()
        try:
            if Stored.model_validate_json(data).format > cls.newest_format:
                raise UserError(f"{location} was written by a newer i2i. Upgrade to open it.")
            return cls.model_validate_json(data)
        except ValidationError as error:
            first = error.errors()[0]
            if first["type"] != "json_invalid":
                cause = " ".join([*map(str, first["loc"]), first["msg"]])
                raise Damaged(f"{location} was not written by i2i: {cause}") from error
            fault = "cut short" if "EOF" in first["msg"] else "damaged"
            raise Damaged(f"{location} is {fault}: {first['msg']}") from error

    def write(self, location: Location) -> None:
        """Stores the document."""
        location.write(self.model_dump_json(indent=2).encode() + b"\n")
