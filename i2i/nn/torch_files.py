"""Reads the tensors of a torch checkpoint, and runs nothing that is in it.

Torch refuses to do that for files from before its version 1.6, and LPIPS's layers and many
published networks are such files. So their format is read here.
"""

import io
import pickle
from collections import OrderedDict
from typing import Any

import torch
from torch import Tensor

ZIP = b"PK\x03\x04"
OLD_FORMAT = 0x1950A86A20F9469CFC6C
COUNT_BYTES = 8


def _view(storage: Tensor, offset: int, shape: Any, strides: Any, *_: object) -> Tensor:
    return storage.as_strided(shape, strides, offset)  # It refuses to reach outside the storage.


ALLOWED: dict[str, object] = {
    "collections.OrderedDict": OrderedDict,
    "torch._utils._rebuild_tensor_v2": _view,
    "torch.FloatStorage": torch.float32,
    "torch.DoubleStorage": torch.float64,
    "torch.HalfStorage": torch.float16,
    "torch.LongStorage": torch.int64,
}


class _OldUnpickler(pickle.Unpickler):
    def __init__(self, file: io.BytesIO, storages: dict[str, Tensor], room: int) -> None:
        super().__init__(file, encoding="utf-8")
        self.storages, self.room = storages, room

    def find_class(self, module: str, name: str) -> object:
        if f"{module}.{name}" not in ALLOWED:
            raise pickle.UnpicklingError(f"{module}.{name} is not part of a plain tensor")
        return ALLOWED[f"{module}.{name}"]

    def persistent_load(self, saved: Any) -> Tensor:
        _, dtype, key, _, count, part_of_another = saved
        if key not in self.storages:
            self.room -= count * dtype.itemsize
            if self.room < 0 or part_of_another:
                raise pickle.UnpicklingError("its tensors are not all there")
            self.storages[key] = torch.zeros(count, dtype=dtype)
        return self.storages[key]


def read_checkpoint(data: bytes) -> Any:
    """Returns a checkpoint's content. A damaged or foreign file may raise any exception."""
    file = io.BytesIO(data)
    if data.startswith(ZIP):
        return torch.load(file, map_location="cpu", weights_only=True)
    storages: dict[str, Tensor] = {}
    # Five pickles, and then each storage's length and numbers.
    pickles = (_OldUnpickler(file, storages, len(data)).load() for _ in range(5))
    if next(pickles) != OLD_FORMAT:
        raise pickle.UnpicklingError("it is not a torch checkpoint")
    _, _, content, keys = pickles
    if sorted(keys) != sorted(storages):
        raise pickle.UnpicklingError("its tensors are not all there")
    for storage in map(storages.get, keys):
        assert storage is not None
        file.seek(COUNT_BYTES, io.SEEK_CUR)
        if file.readinto(storage.numpy().data) != storage.nbytes:
            raise EOFError("it ends early")
    return content
