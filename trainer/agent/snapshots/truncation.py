"""Formats whose own bytes can show that a file was cut short. They never show that it is whole."""

import json
import os
import zipfile
from pathlib import Path
from typing import BinaryIO

_PICKLES = (b"\x80\x04", b"\x80\x05")  # torch's legacy format has raw bytes after an older one
_MAX_JSON_BYTES = 2**22  # parsing takes many times as much memory


def is_truncated(path: Path, size: int) -> bool:
    try:
        with path.open("rb") as file:
            start = file.read(9)
            if start.startswith(b"PK\x03\x04"):  # torch.save, npz, Keras
                return not zipfile.is_zipfile(file)
            if start[:2] in _PICKLES:
                return os.pread(file.fileno(), 1, size - 1) != b"."
            if start[5:] == b"\0\0\0{":  # safetensors
                return size < _safetensors_size(file, int.from_bytes(start[:8], "little"))
            if path.suffix == ".json" and start[:1] in (b"{", b"[") and size < _MAX_JSON_BYTES:
                return _is_open_ended(start + file.read(_MAX_JSON_BYTES))
    except (OSError, zipfile.BadZipFile, ValueError, LookupError, TypeError, AttributeError, RecursionError):
        pass
    return False


def _safetensors_size(file: BinaryIO, header_bytes: int) -> int:
    if header_bytes > _MAX_JSON_BYTES:
        return 0
    file.seek(8)
    if len(header := file.read(header_bytes)) < header_bytes:
        return 8 + header_bytes
    tensors = json.loads(header).items()
    ends = (tensor["data_offsets"][1] for name, tensor in tensors if name != "__metadata__")
    return 8 + header_bytes + int(max(ends, default=0))


def _is_open_ended(text: bytes) -> bool:
    """Not merely invalid: a script may give any text that name."""
    if text.count(b"{") + text.count(b"[") <= text.count(b"}") + text.count(b"]"):
        return False
    try:
        json.loads(text)
    except ValueError:
        return True
    return False
