"""What may stand in the place of a memory config. Tensors carry one, and nothing reads it."""

from ttnn_ccl._base.errors import ArgumentTypeError


class BaseMemoryConfig:
    """Marks `MemoryConfig`, which the core does not know."""


def check_memory_config(op: str, memory_config: object) -> None:
    """Else a dtype, a layout or a mapper in the wrong position would be carried and ignored."""
    if memory_config is not None and not isinstance(memory_config, BaseMemoryConfig):
        raise ArgumentTypeError(
            f"{op}: memory_config is {memory_config!r}; "
            "use a MemoryConfig, and pass any other argument by keyword"
        )
