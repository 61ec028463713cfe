"""Registers the torch.distributed backend "ttnn_ccl". Every `import torch` runs this entry point.

So it stands outside the package, and imports nothing of it until a group is made.
"""

import functools
import os
import sys
from typing import Any

_NAME = "ttnn_ccl"


def _create(store: Any, rank: int, size: int, timeout: Any) -> Any:
    """The backend, or a whole group if there is no other and torch will not wrap it in checks.

    Only a group of our making can bear our name. torch does not tell a plugin what else was asked
    for, so that is read from the caller.
    """
    import torch
    import torch.distributed as dist
    from torch._C._distributed_c10d import DebugLevel, get_debug_level

    from ttnn_ccl.distributed._backend import create

    backend, caller = create(store, rank, size, timeout), sys._getframe(1).f_locals
    names = caller["backend_config"].get_device_backend_map()
    if set(names.values()) != {_NAME}:
        return backend
    if get_debug_level() != DebugLevel.DETAIL:
        return backend.as_group(caller["pg"], [torch.device(device) for device in names])
    caller["pg"]._set_default_backend(dist.ProcessGroup.BackendType.CUSTOM)
    return backend


class _Plugins(dict[str, Any]):
    """Before 2.14, a group such as "cpu:gloo" gets no default backend once `keys` has a plugin."""

    def keys(self) -> Any:
        return super().keys() - {_NAME.upper()}


@functools.cache
def _announce_once(rank: int) -> None:
    if rank == 0:
        print("ttnn_ccl: running in place of gloo", file=sys.stderr)


def _replace_gloo(c10d: Any) -> None:
    """Python still calls such a group gloo. C++ must not, as it would cast it to gloo's class."""
    make_group = c10d._new_process_group_helper

    @functools.wraps(make_group)
    def make_ours(size: int, rank: int, ranks: Any, name: str, *rest: Any, **options: Any) -> Any:
        asked = str(c10d.BackendConfig(name))
        if ":gloo" not in asked:
            return make_group(size, rank, ranks, name, *rest, **options)
        ours = asked.replace(":gloo", f":{_NAME}")
        group, store = make_group(size, rank, ranks, ours, *rest, **options)
        if group in c10d._world.pg_map:  # This rank is a member.
            _announce_once(c10d.get_rank() if ranks else rank)
            c10d._world.pg_map[group] = name, store
            c10d._world.pg_backend_config[group] = asked
        return group, store

    c10d._new_process_group_helper = make_ours


def register() -> None:
    import torch.distributed as dist

    if not dist.is_available() or _NAME in dist.Backend.backend_list:
        return
    dist.Backend._plugins = _Plugins(dist.Backend._plugins)
    dist.Backend.register_backend(_NAME, _create, devices=["cpu", "cuda"])
    if os.environ.get("TTNN_CCL_REPLACE") == "gloo":
        _replace_gloo(dist.distributed_c10d)
