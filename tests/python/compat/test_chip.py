"""Descriptions of the chip are values that are carried and change nothing."""

import pytest
import torch
from shards import assert_holds, place, random_shards

import ttnn_ccl as ttnn

LAYOUTS = ttnn.TensorMemoryLayout
ROW_MAJOR, COL_MAJOR = ttnn.ShardOrientation.ROW_MAJOR, ttnn.ShardOrientation.COL_MAJOR
SHARDS = random_shards(4, 4)


def cores(x, y):
    return ttnn.CoreRange(ttnn.CoreCoord(0, 0), ttnn.CoreCoord(x - 1, y - 1))


def width_sharded(width=32):
    spec = ttnn.ShardSpec(ttnn.CoreRangeSet({cores(8, 4)}), [32, width], ROW_MAJOR, False)
    return ttnn.MemoryConfig(LAYOUTS.WIDTH_SHARDED, ttnn.BufferType.L1, spec)


def test_cores():
    row = ttnn.CoreRange(ttnn.CoreCoord(1, 5), ttnn.CoreCoord(3, 5))
    both = ttnn.CoreRangeSet([row, cores(2, 2)])
    assert both == ttnn.CoreRangeSet({cores(2, 2), row})
    assert both.num_cores() == 7
    assert both.bounding_box() == cores(4, 6)
    assert ttnn.CoreGrid(y=4, x=8).num_cores == 32
    with pytest.raises(ttnn.ArgumentError, match="must not be before start"):
        ttnn.CoreRange(row.end, row.start)


def test_memory_configs_are_values():
    assert len({width_sharded(), width_sharded(), width_sharded(64)}) == 2
    assert width_sharded().shard_spec.shape == [32, 32]
    assert ttnn.MemoryConfig(LAYOUTS.INTERLEAVED, ttnn.BufferType.DRAM) == ttnn.DRAM_MEMORY_CONFIG
    assert ttnn.MemoryConfig(LAYOUTS.INTERLEAVED, ttnn.BufferType.L1) == ttnn.L1_MEMORY_CONFIG


@pytest.mark.parametrize(
    ("strategy", "options", "shard_shape"),
    [
        ("HEIGHT", {}, [16, 256]),
        ("WIDTH", {}, [128, 32]),
        ("BLOCK", {}, [64, 64]),
        ("BLOCK", {"orientation": COL_MAJOR}, [32, 128]),
        ("WIDTH", {"use_height_and_width_as_shard_shape": True}, [64, 256]),
    ],
)
def test_create_sharded_memory_config(strategy, options, shard_shape):
    config = ttnn.create_sharded_memory_config(
        (2, 64, 256), ttnn.CoreGrid(y=2, x=4), ttnn.ShardStrategy[strategy], **options
    )
    grid = ttnn.CoreRangeSet([cores(4, 2)])
    spec = ttnn.ShardSpec(grid, shard_shape, options.get("orientation", ROW_MAJOR))
    assert config == ttnn.MemoryConfig(LAYOUTS[f"{strategy}_SHARDED"], ttnn.BufferType.L1, spec)


def test_tensors_carry_their_memory_config(mesh):
    x = place(mesh, SHARDS)
    assert x.memory_config() == ttnn.DRAM_MEMORY_CONFIG
    assert not x.is_sharded()

    parts = (8, 4), [32, 32], LAYOUTS.WIDTH_SHARDED, ROW_MAJOR
    for sharded in (
        ttnn.to_memory_config(x, width_sharded()),
        ttnn.interleaved_to_sharded(x, width_sharded()),
        ttnn.interleaved_to_sharded(x, *parts),
    ):
        assert_holds(sharded, SHARDS)
        assert sharded.is_sharded()
        assert ttnn.all_reduce(ttnn.silu(sharded)).memory_config() == width_sharded()

    assert ttnn.sharded_to_interleaved(sharded).memory_config() == ttnn.DRAM_MEMORY_CONFIG
    interleaved = ttnn.sharded_to_interleaved(sharded, ttnn.L1_MEMORY_CONFIG, ttnn.bfloat16)
    sharded.deallocate()
    assert interleaved.memory_config() == ttnn.L1_MEMORY_CONFIG
    assert_holds(interleaved, [shard.bfloat16() for shard in SHARDS])


@pytest.mark.parametrize(
    ("kind", "field"),
    [
        (ttnn.GrayskullComputeKernelConfig, "math_approx_mode"),
        (ttnn.WormholeComputeKernelConfig, "fp32_dest_acc_en"),
        (ttnn.MatmulMultiCoreReuseProgramConfig, "out_subblock_h"),
        (ttnn.MatmulMultiCoreReuseMultiCastProgramConfig, "transpose_mcast"),
        (ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig, "mcast_in0"),
        (ttnn.MatmulMultiCoreReuseMultiCastDRAMShardedProgramConfig, "per_core_M"),
        (ttnn.LayerNormDefaultProgramConfig, "legacy_rsqrt"),
        (ttnn.LayerNormShardedMultiCoreProgramConfig, "block_w"),
        (ttnn.SDPAProgramConfig, "q_chunk_size"),
    ],
)
def test_kernel_configs_are_values(kind, field):
    assert getattr(kind(**{field: 1}), field) == 1
    assert kind(**{field: 1}) == kind(**{field: 1}) != kind(**{field: 0})
    with pytest.raises(TypeError, match="unexpected keyword argument 'fused_activations'"):
        kind(fused_activations=None)


@pytest.mark.parametrize("activation", [None, ttnn.UnaryOpType.RELU])
def test_only_the_fused_activation_of_a_matmul_config_counts(mesh, activation):
    x = place(mesh, SHARDS)
    config = ttnn.MatmulMultiCoreReuseMultiCast1DProgramConfig(
        compute_with_storage_grid_size=(8, 4), per_core_M=1, fused_activation=activation
    )
    assert config.compute_with_storage_grid_size.y == 4
    precision = ttnn.WormholeComputeKernelConfig(math_fidelity=ttnn.MathFidelity.LoFi)
    result = ttnn.matmul(x, x, program_config=config, compute_kernel_config=precision)
    assert_holds(result, [(s @ s).relu() if activation else s @ s for s in SHARDS])


def test_a_norm_config_may_ask_for_in_place(mesh):
    x = place(mesh, SHARDS)
    config = ttnn.LayerNormShardedMultiCoreProgramConfig(block_h=1, inplace=True)
    assert ttnn.rms_norm(x, program_config=config) is x
    assert_holds(x, [torch.rms_norm(shard, [4], eps=1e-12) for shard in SHARDS], 1e-5)


@pytest.mark.parametrize("norm", [ttnn.rms_norm, ttnn.layer_norm])
def test_a_norm_in_place_takes_a_memory_config_but_no_other_dtype(mesh, norm):
    x = place(mesh, SHARDS)
    config = ttnn.LayerNormShardedMultiCoreProgramConfig(block_h=1, inplace=True)
    with pytest.raises(ttnn.ArgumentError, match="BFLOAT16, but the result is written into"):
        norm(x, program_config=config, dtype=ttnn.bfloat16)
    assert_holds(x, SHARDS)
    norm(x, program_config=config, dtype=torch.float32, memory_config=ttnn.L1_MEMORY_CONFIG)
    assert x.memory_config() == ttnn.L1_MEMORY_CONFIG


def test_fast_reduce_nc_sums_in_the_dtype_of_its_output(mesh):
    x, output = (
        ttnn.full([2], 200, ttnn.uint8, device=mesh),
        ttnn.zeros([1], ttnn.int32, device=mesh),
    )
    with pytest.raises(ttnn.ArgumentError, match="written into"):
        ttnn.experimental.fast_reduce_nc(x, [0], output=output, dtype=ttnn.uint8)
    ttnn.experimental.fast_reduce_nc(x, [0], output=output)
    assert_holds(output, [torch.tensor([400], dtype=torch.int32)] * 8)


def test_fabric_and_sub_devices_change_nothing(backend):
    ttnn.set_fabric_config(ttnn.FabricConfig.FABRIC_1D_RING)
    chip = {"l1_small_size": 1024, "trace_region_size": 0, "num_command_queues": 2}
    dispatch = ttnn.DispatchCoreConfig(ttnn.DispatchCoreType.ETH, ttnn.DispatchCoreAxis.ROW)
    with ttnn.create_mesh_device(backend=backend, dispatch_core_config=dispatch, **chip) as mesh:
        size = mesh.compute_with_storage_grid_size()
        assert size == ttnn.CoreCoord(8, 8)
        workers = ttnn.SubDevice([ttnn.CoreRangeSet({cores(size.x, size.y)})])
        manager = mesh.create_sub_device_manager([workers], 0)
        mesh.load_sub_device_manager(manager)
        mesh.set_sub_device_stall_group([ttnn.SubDeviceId(0)])

        total = ttnn.all_reduce(place(mesh, SHARDS), subdevice_id=ttnn.SubDeviceId(0))
        ttnn.synchronize_device(mesh, sub_device_ids=[ttnn.SubDeviceId(0)])

        mesh.reset_sub_device_stall_group()
        mesh.clear_loaded_sub_device_manager()
        mesh.remove_sub_device_manager(manager)
        assert_holds(total, [sum(SHARDS)] * 8)
    with pytest.raises(ttnn.ArgumentError, match="mesh is closed"):
        ttnn.create_global_semaphore(mesh, workers.cores[0], 0)
    with pytest.raises(TypeError, match=r"use one of FabricConfig\.DISABLED"):
        ttnn.set_fabric_config("ring")
