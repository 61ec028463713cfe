"""as_tensor and its cache."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest
import safetensors.torch
import torch
from hypothesis import given
from hypothesis import strategies as st

import ttnn_ccl as ttnn

SUFFIX = ".ttnn_ccl.safetensors"
WEIGHT = torch.linspace(-3, 3, 5 * 41).view(5, 41)
META = torch.empty(1, device="meta")
MAPPERS = {
    "none": lambda mesh: None,
    "replicate": ttnn.ReplicateTensorToMesh,
    "unequal": lambda mesh: ttnn.ShardTensorToMesh(mesh, -1),
    "empty": lambda mesh: ttnn.ShardTensorToMesh(mesh, 0),
    "rows": lambda mesh: ttnn.ShardTensor2dMesh(mesh, (2, 4), (0, None)),
    "columns": lambda mesh: ttnn.ShardTensor2dMesh(mesh, (2, 4), (None, 1)),
    "both": lambda mesh: ttnn.ShardTensor2dMesh(mesh, (2, 4), (1, 0)),
    "corner": lambda mesh: corner(mesh, (2, 1)),
}


def corner(mesh, shape):
    """Splits dim 1 over only some of the devices."""
    placements = [ttnn.PlacementShard(1) if n > 1 else ttnn.PlacementReplicate() for n in shape]
    return ttnn.create_mesh_mapper(mesh, ttnn.MeshMapperConfig(placements, shape))


@pytest.fixture
def name(tmp_path):
    return tmp_path / "new folder" / "layers.0.w"


@pytest.fixture
def file(name):
    return Path(f"{name}{SUFFIX}")


def contents(tensor):
    """All that a user can see of a tensor, with its values as bytes."""
    shards = [ttnn.to_torch(each) for each in ttnn.get_device_tensors(tensor)]
    values = [(each.shape, bytes(each.untyped_storage())) for each in shards]
    placements = tensor.tensor_topology().placements()
    return tensor.dtype, tensor.layout, tensor.device(), tensor.memory_config(), placements, values


def never(tensor):
    raise AssertionError("preprocess was called without a tensor")


def rewrite(file, **changes):
    with safetensors.safe_open(file, "pt") as opened:
        metadata = opened.metadata()
    entries = safetensors.torch.load(file.read_bytes())
    changes = {f"ttnn_ccl.{key}": change for key, change in changes.items()}
    metadata |= {key: change(metadata[key]) for key, change in changes.items()}
    safetensors.torch.save_file(entries, file, metadata)


@pytest.mark.parametrize("on_host", [False, True])
@pytest.mark.parametrize("dtype", [None, ttnn.bfloat16, ttnn.bfloat8_b, ttnn.bfloat4_b])
@pytest.mark.parametrize("mapper", MAPPERS)
def test_a_miss_and_a_hit_equal_from_torch(mesh, name, mapper, dtype, on_host):
    options = {"layout": ttnn.TILE_LAYOUT, "mesh_mapper": MAPPERS[mapper](mesh)}
    if not on_host:
        options |= {"device": mesh, "memory_config": ttnn.L1_MEMORY_CONFIG}
    expected = contents(ttnn.from_torch(WEIGHT, dtype, **options))
    assert contents(ttnn.as_tensor(WEIGHT.T, dtype, preprocess=torch.t, **options)) == expected
    for tensor, preprocess in [(WEIGHT.T, torch.t), (None, never), (META, never)]:
        got = ttnn.as_tensor(tensor, dtype, cache_file_name=name, preprocess=preprocess, **options)
        assert contents(got) == expected


@pytest.mark.parametrize("shape", [(), (0, 3), (3, 1)])
@pytest.mark.parametrize(
    "dtype", [torch.int64, torch.float16, torch.uint32, torch.float8_e4m3fn, torch.complex128]
)
def test_any_bits_of_any_dtype_come_back(mesh, name, dtype, shape):
    noise = torch.randint(256, (64,), dtype=torch.uint8).view(dtype)
    source = noise[: torch.Size(shape).numel()].view(shape)
    built = ttnn.as_tensor(source, device=mesh, cache_file_name=name)
    assert contents(ttnn.as_tensor(None, device=mesh, cache_file_name=name)) == contents(built)


@pytest.mark.parametrize(("mapper", "copies"), [("none", 1), ("rows", 2), ("columns", 4)])
def test_replicas_are_stored_once_and_loaded_apart(mesh, name, file, mapper, copies):
    options = {"device": mesh, "mesh_mapper": MAPPERS[mapper](mesh), "cache_file_name": name}
    ttnn.as_tensor(WEIGHT, **options)
    entries = safetensors.torch.load_file(file).values()
    assert (len(entries), sum(each.numel() for each in entries)) == (copies, WEIGHT.numel())
    shards = ttnn.as_tensor(None, **options)._shards("test")
    assert len({shard.data_ptr() for shard in shards}) == 8


def test_equivalent_requests_hit(mesh, name):
    ttnn.as_tensor(WEIGHT.numpy(), mesh_mapper=MAPPERS["unequal"](mesh), cache_file_name=str(name))
    options = {"device": mesh, "mesh_mapper": ttnn.ShardTensorToMesh(mesh, 1)}
    got = ttnn.as_tensor(
        None, torch.float32, layout=ttnn.ROW_MAJOR_LAYOUT, cache_file_name=name, **options
    )
    assert contents(got) == contents(ttnn.from_torch(WEIGHT, **options))


CHANGES = {
    "one bit": lambda x, at: (
        x.view(torch.int32)
        .put(torch.tensor(at), x.view(torch.int32).flatten()[at] ^ 1)
        .view(x.dtype)
    ),
    "two elements swapped": lambda x, at: x.flatten()[
        [at, *range(1, at), 0, *range(at + 1, 36)]
    ].view(6, 6),
    "the shape": lambda x, at: x.view(4, 9),
    "the strides": lambda x, at: x.T,
    "the dtype": lambda x, at: x.view(torch.int32),
    "a lazy negation": lambda x, at: torch.complex(x, x).conj().imag,
}


@given(
    st.sampled_from(list(CHANGES)),
    st.integers(1, 35),
    st.booleans(),
    st.sampled_from(list(MAPPERS)),
)
def test_the_result_is_what_the_tensor_and_preprocess_give(mesh, name, change, at, late, mapper):
    old = torch.arange(36.0).view(6, 6)
    new = CHANGES[change](old, at)
    options = {"dtype": ttnn.float32, "device": mesh, "mesh_mapper": MAPPERS[mapper](mesh)}
    ttnn.as_tensor(old, cache_file_name=name, **options)
    given = {"tensor": old, "preprocess": lambda _: new} if late else {"tensor": new}
    expected = contents(ttnn.from_torch(new, **options))
    assert contents(ttnn.as_tensor(cache_file_name=name, **given, **options)) == expected
    assert contents(ttnn.as_tensor(None, cache_file_name=name, **options)) == expected


def test_the_same_bytes_are_not_packed_or_written_again(mesh, name, monkeypatch):
    options = {"dtype": ttnn.bfloat8_b, "device": mesh, "cache_file_name": name}
    built = ttnn.as_tensor(WEIGHT, preprocess=torch.t, **options)
    monkeypatch.setattr("ttnn_ccl._mesh.storage.quantize_shard", None)
    monkeypatch.setattr(os, "fsync", None)
    assert contents(ttnn.as_tensor(WEIGHT.clone(), preprocess=torch.t, **options)) == contents(
        built
    )


def test_a_meta_tensor_builds_nothing(name):
    with pytest.raises(ttnn.ArgumentError, match="does not exist; give the tensor to build it"):
        ttnn.as_tensor(META, cache_file_name=name)


def check_refused_then_rebuilt(cause, name, **options):
    with pytest.raises(ttnn.ArgumentError, match=f"as_tensor: the cache at .*layers.0.w.* {cause}"):
        ttnn.as_tensor(None, cache_file_name=name, **options)
    expected = contents(ttnn.from_torch(-WEIGHT, **options))
    assert contents(ttnn.as_tensor(-WEIGHT, cache_file_name=name, **options)) == expected
    assert contents(ttnn.as_tensor(None, cache_file_name=name, **options)) == expected


@pytest.mark.parametrize(
    ("shape", "dim", "change", "cause"),
    [
        ((2, 4), 1, {}, "mesh 1x8, not 2x4"),
        ((1, 4), 1, {}, "mesh 1x8, not 1x4"),
        ((1, 8), 0, {}, "a mapper that splits dim 1 in 8, not one that splits dim 0 in 8"),
        ((1, 8), 1, {"mesh_mapper": None}, "a mapper .*, not one that replicates"),
        ((1, 8), 1, {"mesh_mapper": None, "device": None}, "mesh 1x8, not none"),
        ((1, 8), 1, {"dtype": ttnn.bfloat8_b}, "dtype bfloat16, not bfloat8_b"),
        ((1, 8), 1, {"dtype": None}, "dtype bfloat16, not float32"),
        ((1, 8), 1, {"layout": None}, "layout TILE, not ROW_MAJOR"),
    ],
)
def test_a_cache_made_for_something_else(name, shape, dim, change, cause):
    def options(mesh, dim):
        place = {"device": mesh, "mesh_mapper": ttnn.ShardTensorToMesh(mesh, dim)}
        return {"dtype": ttnn.bfloat16, "layout": ttnn.TILE_LAYOUT, **place}

    with ttnn.create_mesh_device((1, 8)) as first, ttnn.create_mesh_device(shape) as second:
        ttnn.as_tensor(WEIGHT, cache_file_name=name, **options(first, 1))
        check_refused_then_rebuilt(f"was made for {cause}", name, **options(second, dim) | change)


def test_the_axes_of_a_mapper_matter(mesh, name):
    ttnn.as_tensor(WEIGHT, mesh_mapper=MAPPERS["both"](mesh), cache_file_name=name)
    swapped = ttnn.ShardTensor2dMesh(mesh, (2, 4), (0, 1))
    check_refused_then_rebuilt("was made for a mapper", name, mesh_mapper=swapped)
    for shape in [(2, 1), (1, 2)]:
        check_refused_then_rebuilt("was made for a mapper", name, mesh_mapper=corner(mesh, shape))


def test_a_default_mapper_counts(mesh, name):
    mapper = MAPPERS["unequal"](mesh)
    with ttnn.distribute(mapper):
        built = ttnn.as_tensor(WEIGHT, device=mesh, cache_file_name=name)
    loaded = ttnn.as_tensor(None, device=mesh, mesh_mapper=mapper, cache_file_name=name)
    assert built.shape == loaded.shape == [5, 6]


@pytest.mark.parametrize(
    ("spoil", "cause"),
    [
        (Path.unlink, "does not exist"),
        (lambda file: os.truncate(file, 0), "is cut off"),
        (lambda file: os.truncate(file, 40), "is cut off"),
        (lambda file: os.truncate(file, file.stat().st_size - 1), "is cut off"),
        (lambda file: file.write_text("Not a tensor at all."), "not safetensors"),
        (lambda file: file.write_bytes(file.read_bytes()[:-4] + bytes(4)), "checksum"),
        (lambda file: rewrite(file, manifest=lambda m: m.replace("1, 2", "2, 1")), "checksum"),
        (lambda file: rewrite(file, format_version=lambda _: "3"), "has format version 3"),
        (lambda file: safetensors.torch.save_file({"w": WEIGHT}, file), "as_tensor did not write"),
    ],
)
def test_a_spoilt_file(mesh, name, file, spoil, cause):
    options = {"device": mesh, "mesh_mapper": MAPPERS["unequal"](mesh)}
    ttnn.as_tensor(WEIGHT, cache_file_name=name, **options)
    spoil(file)
    check_refused_then_rebuilt(f".*{cause}", name, **options)


def test_writers_and_readers_at_once_see_whole_files(name, file):
    dtypes = [torch.float32, torch.int32]  # Each turn of one rebuilds the other's file.

    def work(worker):
        for _ in range(15):
            source = torch.full((1 << 14,), worker)
            got = ttnn.to_torch(ttnn.as_tensor(source, dtypes[worker % 2], cache_file_name=name))
            assert got.unique().tolist() == [worker]
            assert len(safetensors.torch.load(file.read_bytes())["shard.0"]) == len(source)

    with ThreadPoolExecutor(4) as pool:
        list(pool.map(work, range(4)))
    assert list(file.parent.iterdir()) == [file]


def test_a_failed_write_keeps_the_old_file(name, file, monkeypatch):
    ttnn.as_tensor(WEIGHT, cache_file_name=name)
    before = file.read_bytes()

    def fail(_):
        raise OSError("No space left on device")

    monkeypatch.setattr(os, "fsync", fail)
    with pytest.raises(ttnn.Error, match=r"as_tensor: .* cannot be written \(No space"):
        ttnn.as_tensor(WEIGHT, ttnn.bfloat16, cache_file_name=name)
    assert (list(file.parent.iterdir()), file.read_bytes()) == ([file], before)


def test_the_file_follows_the_umask_and_spares_a_checkpoint(tmp_path):
    checkpoint = tmp_path / "model.safetensors"
    checkpoint.write_text("precious")
    ttnn.as_tensor(WEIGHT, cache_file_name=tmp_path / "model")
    cache = tmp_path / f"model{SUFFIX}"
    assert checkpoint.read_text() == "precious"
    assert stat.S_IMODE(cache.stat().st_mode) == stat.S_IMODE(checkpoint.stat().st_mode)


def test_bad_arguments_raise_on_a_hit_too(mesh, name):
    mapper = MAPPERS["unequal"](mesh)
    ttnn.as_tensor(WEIGHT, mesh_mapper=mapper, cache_file_name=name)
    with ttnn.create_mesh_device((1, 2)) as small:
        for change, message in [
            ({"cache_file_name": None}, "tensor is None"),
            ({"cache_file_name": 3}, "cache_file_name is 3"),
            ({"preprocess": 3}, "preprocess is 3"),
            ({"dtype": "float32"}, "dtype is 'float32'"),
            ({"layout": 1}, "layout is 1"),
            ({"mesh_mapper": 3}, "mesh_mapper is 3"),
            ({"device": small}, "the mapper is for a 2x4 mesh"),
        ]:
            with pytest.raises(ttnn.ArgumentError, match=f"as_tensor: {message}"):
                ttnn.as_tensor(None, **{"mesh_mapper": mapper, "cache_file_name": name} | change)


@pytest.mark.parametrize("version", [1, 2])
@pytest.mark.parametrize("dtype", [ttnn.bfloat8_b, ttnn.uint16])
def test_files_of_every_version_still_open(mesh, name, file, dtype, version):
    """Users have files like these. Never regenerate them: a new version gets new ones."""
    stored = Path(__file__).parents[1] / "cases" / f"v{version}_{dtype.value}"
    source = torch.arange(15).view(3, 5)
    options = {"layout": ttnn.TILE_LAYOUT, "device": mesh, "mesh_mapper": MAPPERS["columns"](mesh)}
    got = ttnn.as_tensor(None, dtype, cache_file_name=stored, **options)
    assert contents(got) == contents(ttnn.from_torch(source, dtype, **options))

    # And what is written today under the name of version 2 is still just that.
    ttnn.as_tensor(source, dtype, cache_file_name=name, **options)
    assert header(file) == header(stored.with_name(f"v2_{dtype.value}{SUFFIX}"))


def test_a_file_of_version_1_serves_a_tensor_only_with_the_same_values(
    mesh, name, file, monkeypatch
):
    def refuse(_):
        raise OSError("Read-only file system")

    file.parent.mkdir()
    shutil.copy(Path(__file__).parents[1] / "cases" / f"v1_uint16{SUFFIX}", file)
    source = torch.arange(15).view(3, 5)
    options = {"layout": ttnn.TILE_LAYOUT, "device": mesh, "mesh_mapper": MAPPERS["columns"](mesh)}

    def check(tensor):
        got = ttnn.as_tensor(tensor, ttnn.uint16, cache_file_name=name, **options)
        assert contents(got) == contents(ttnn.from_torch(tensor, ttnn.uint16, **options))

    with monkeypatch.context() as patch:
        patch.setattr(os, "fsync", refuse)
        check(source)
        with pytest.raises(ttnn.Error, match="cannot be written"):
            check(source + 1)
    check(source + 1)


def header(file):
    data = file.read_bytes()
    return json.loads(data[8 : 8 + int.from_bytes(data[:8], "little")])


def test_the_example_in_the_docs_runs():
    page = (Path(__file__).parents[3] / "docs/weight-cache.md").read_text()
    names = {}
    exec(page.split("```python")[1].split("```")[0], names)
    assert names["loaded"].dtype == ttnn.bfloat8_b
