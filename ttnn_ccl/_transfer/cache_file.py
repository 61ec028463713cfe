"""The file of the weight cache, which docs/weight-cache.md specifies.

Users keep these files, so every later release must read every version. A change to what is written
takes a new VERSION, and the reader of the old one stays.
"""

import json
import os
import uuid
import zlib
from collections.abc import Sequence
from dataclasses import asdict, dataclass
from pathlib import Path

import torch
import xxhash

VERSION = 2
# Not plain .safetensors: a rebuild must never land on a checkpoint of the same name.
SUFFIX = ".ttnn_ccl.safetensors"

_VERSION_KEY = "ttnn_ccl.format_version"
_MANIFEST_KEY = "ttnn_ccl.manifest"
_CHECKSUM_KEY = "ttnn_ccl.crc32"
# What safetensors 0.4 can hold, block floats as bfloat16. Any other dtype is stored as its bytes.
_INTEGERS = ("bool", "uint8", "int8", "int16", "int32", "int64")
_FLOATS = ("bfloat16", "float16", "float32", "float64", "bfloat8_b", "bfloat4_b")


class UnusableCacheError(Exception):
    """A file cannot serve. The message completes "the cache at PATH ..."."""


@dataclass(frozen=True)
class Manifest:
    """What a file holds and what it was made for. Its fields are those of the stored JSON."""

    mesh_shape: list[int] | None  # None for a host tensor made without a mapper.
    grid: list[int]  # The devices, row-major, as the mapper saw them.
    dims: list[int | None]  # The dim that each axis of the grid splits; None replicates.
    dtype: str
    source_dtype: str  # Before the conversion to `dtype`.
    layout: str
    entries: list[int]  # Device i holds the entry "shard.{entries[i]}".
    source_hash: str | None = None  # Version 1 has none.


def _bytes_of(shard: torch.Tensor) -> torch.Tensor:
    """A view of a dense shard with one more dim, over the bytes of each element."""
    flat = shard.as_strided([shard.numel()], [1])
    return flat.view(torch.uint8).view(*shard.shape, shard.element_size())


def _from_bytes(entry: torch.Tensor, dtype: torch.dtype) -> torch.Tensor:
    """A copy, as bytes in the file need not be aligned for `dtype`."""
    shard = torch.empty(entry.shape[:-1], dtype=dtype, device="cpu")
    _bytes_of(shard).copy_(entry)
    return shard


def hash_of(source: torch.Tensor) -> str:
    """Hashes a tensor's dtype, shape and bytes. A transposed one is read in memory order."""
    order = sorted(range(source.ndim), key=lambda dim: -source.stride()[dim])
    digest = xxhash.xxh3_128(f"{source.dtype} {list(source.shape)} {order}".encode())
    dense = source.detach().permute(order).cpu().resolve_conj().resolve_neg().contiguous()
    digest.update(_bytes_of(dense).flatten().numpy().data)
    return digest.hexdigest()


def _checksum(manifest: str, entries: Sequence[torch.Tensor]) -> str:
    crc = zlib.crc32(manifest.encode())
    for entry in entries:
        crc = zlib.crc32(_bytes_of(entry).flatten().numpy().data, crc)
    return f"{crc:08x}"


def _holds_bytes(manifest: Manifest) -> bool:
    return manifest.dtype not in _INTEGERS + _FLOATS


def write(path: Path, manifest: Manifest, shards: Sequence[torch.Tensor]) -> None:
    """Stores a shard for each device. Readers see the old file or all of the new one."""
    from safetensors import SafetensorError
    from safetensors.torch import save_file

    distinct = dict(zip(manifest.entries, shards, strict=True))
    entries = [distinct[index].cpu().contiguous() for index in range(len(distinct))]
    if _holds_bytes(manifest):
        entries = [_bytes_of(entry) for entry in entries]
    text = json.dumps(asdict(manifest))
    metadata = {
        _VERSION_KEY: str(VERSION),
        _MANIFEST_KEY: text,
        _CHECKSUM_KEY: _checksum(text, entries),
    }

    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".ttnn_ccl-{uuid.uuid4().hex}.tmp")  # One for each writer.
    temporary.touch(exist_ok=False)
    try:
        mode = temporary.stat().st_mode  # From the umask; safetensors would make it private.
        save_file({f"shard.{i}": entry for i, entry in enumerate(entries)}, temporary, metadata)
        with temporary.open("rb") as written:
            os.fsync(written.fileno())
        temporary.chmod(mode)
        temporary.replace(path)
    except SafetensorError as error:
        raise OSError(str(error)) from error
    finally:
        temporary.unlink(missing_ok=True)


def _check_version(metadata: dict[str, str]) -> None:
    version = metadata.get(_VERSION_KEY)
    if version is None:
        raise UnusableCacheError("is a safetensors file that as_tensor did not write")
    if version not in map(str, range(1, VERSION + 1)):
        raise UnusableCacheError(
            f"has format version {version}, and this release reads only up to {VERSION}"
        )


def read(path: Path) -> tuple[Manifest, list[torch.Tensor]]:
    """The manifest, and a shard for each device. The shards may be views of the mapped file."""
    from safetensors import SafetensorError, safe_open

    try:
        path.open("rb").close()  # safetensors calls every file that it cannot open missing.
        with safe_open(path, framework="pt") as file:
            metadata = file.metadata() or {}
            _check_version(metadata)
            entries = [file.get_tensor(f"shard.{index}") for index in range(len(file.keys()))]
    except FileNotFoundError:
        raise UnusableCacheError("does not exist") from None
    except OSError as error:
        raise UnusableCacheError(f"cannot be read ({error.strerror or error})") from None
    except (SafetensorError, RuntimeError) as error:
        raise UnusableCacheError(f"is cut off, damaged or not safetensors ({error})") from None

    text = metadata.get(_MANIFEST_KEY, "")
    if metadata.get(_CHECKSUM_KEY) != _checksum(text, entries):
        raise UnusableCacheError("is damaged (its checksum does not match)")
    try:
        manifest = Manifest(**json.loads(text))
        if _holds_bytes(manifest):
            dtype = getattr(torch, manifest.dtype)
            entries = [_from_bytes(entry, dtype) for entry in entries]
        return manifest, [entries[index] for index in manifest.entries]
    except (AttributeError, IndexError, RuntimeError, TypeError, ValueError) as error:
        raise UnusableCacheError(f"has a manifest that cannot be used ({error})") from None
