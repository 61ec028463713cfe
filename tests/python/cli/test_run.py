"""`ttnn-ccl run`, and the pytest plugin."""

import importlib.metadata
import json
import os
import subprocess
import sys
import textwrap

import pytest

from ttnn_ccl import _cli as cli

RUN = [sys.executable, "-m", "ttnn_ccl", "run"]


def write(path, source):
    path.parent.mkdir(exist_ok=True)
    path.write_text(textwrap.dedent(source))


def call(command, folder, **variables):
    environment = os.environ | {"TTNN_CCL_BACKEND": "cpu"} | variables
    return subprocess.run(
        command, cwd=folder, env=environment, capture_output=True, text=True, timeout=300
    )


@pytest.mark.parametrize("program", [["app/tool.py"], ["-m", "app.tool"]], ids=["script", "module"])
def test_a_program_sees_what_python_would_give_it(tmp_path, program):
    write(tmp_path / "site/sitecustomize.py", "OWNER = 'theirs'")
    write(
        tmp_path / "app/tool.py",
        """
        import sitecustomize, sys
        print(sitecustomize.OWNER, __name__, __file__, sys.argv, sys.path, "torch" in sys.modules)
        if __spec__:
            sys.exit(7)
        raise KeyError("lost")
        """,
    )
    arguments = [*program, "--help", "-m", "--version", "--", "two words", ""]
    ours, plain = (
        call([*command, *arguments], tmp_path, PYTHONPATH=str(tmp_path / "site"))
        for command in (RUN, [sys.executable])
    )
    assert (ours.stdout, ours.stderr) == (plain.stdout, plain.stderr)
    assert ours.returncode == plain.returncode == (7 if "-m" in program else 1)
    assert ours.stdout.startswith("theirs __main__")


def test_ttnn_is_this_library_in_the_program_and_its_children(tmp_path):
    write(tmp_path / "ttnn/__init__.py", "raise SystemExit('the other ttnn was imported')")
    write(
        tmp_path / "program.py",
        """
        import json, multiprocessing, sys

        def names():
            import ttnn.experimental
            import ttnn_ccl.experimental
            from ttnn import all_gather
            from ttnn._cli import info
            from ttnn.transformer import scaled_dot_product_attention

            assert ttnn is ttnn_ccl and all_gather is ttnn_ccl.all_gather
            assert sys.modules["ttnn.experimental"] is sys.modules["ttnn_ccl.experimental"]
            try:
                import ttnn.absent
            except ModuleNotFoundError as error:
                return [ttnn.__spec__.name, info.__name__, error.name]

        if __name__ == "__main__":
            with multiprocessing.get_context("spawn").Pool(1) as pool:
                child = pool.apply_async(names)
                print(json.dumps([names(), child.get(200)]))
        """,
    )
    result = call([*RUN, "program.py"], tmp_path)
    assert result.returncode == 0, result.stderr
    assert json.loads(result.stdout) == [["ttnn_ccl", "ttnn_ccl._cli.info", "ttnn.absent"]] * 2


def test_installing_shadows_nothing_and_turns_no_plugin_on(tmp_path):
    write(tmp_path / "ttnn.py", "print('the other ttnn')")
    assert call([sys.executable, "-c", "import ttnn"], tmp_path).stdout == "the other ttnn\n"
    assert "ttnn" not in sys.modules
    points = importlib.metadata.distribution("ttnn_ccl").entry_points
    assert {point.group for point in points} == {"console_scripts", "torch.backends"}


@pytest.mark.parametrize("arguments", [[], ["-m"]])
def test_a_program_is_required(arguments, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(["run", *arguments])
    assert "required: PROGRAM" in capsys.readouterr().err


FIXTURE_TESTS = """
    import random
    import numpy, pytest, torch, ttnn

    meshes, draws = [], set()

    @pytest.mark.parametrize(
        "mesh_device, shape",
        [((2, 4), (2, 4)), (ttnn.MeshShape(8, 4), (8, 4)), (2, (1, 2))],
        indirect=["mesh_device"],
    )
    def test_shape(mesh_device, shape):
        assert mesh_device.shape == shape
        meshes.append(mesh_device)

    def test_closed_afterwards():
        assert ["closed" in repr(mesh) for mesh in meshes] == [True] * 3

    @pytest.mark.parametrize(
        "device_params",
        [{"trace_region_size": 1, "fabric_config": 1, "execution": "concurrent"}],
        indirect=True,
    )
    def test_device_params(mesh_device):
        assert (mesh_device.shape, mesh_device.execution) == ((1, 8), "concurrent")

    def test_t3k(t3k_mesh_device, t3k_device_mesh, use_program_cache):
        assert t3k_device_mesh is t3k_mesh_device and t3k_mesh_device.shape == (1, 8)
        ttnn.all_reduce(ttnn.from_torch(torch.ones(8), device=t3k_mesh_device))
        assert t3k_mesh_device.num_program_cache_entries() == 1

    def test_all_devices(all_devices):
        parts = [ttnn.from_torch(torch.tensor([i]), device=d) for i, d in enumerate(all_devices)]
        gathered = ttnn.all_gather(ttnn.aggregate_as_tensor(parts), 0)
        assert ttnn.to_torch(ttnn.get_device_tensors(gathered)[5]).tolist() == list(range(8))

    @pytest.mark.parametrize("again", range(2))
    def test_seeds(function_level_defaults, again):
        draws.add((torch.rand(1).item(), numpy.random.rand(), random.random()))
        assert len(draws) == 1
"""


def test_pytest_gets_the_fixtures_and_a_conftest_wins(tmp_path):
    write(tmp_path / "test_fixtures.py", FIXTURE_TESTS)
    write(
        tmp_path / "own/conftest.py",
        "import pytest\nmesh_device = pytest.fixture(lambda: 'own', name='mesh_device')",
    )
    write(tmp_path / "own/test_own.py", "def test_own(mesh_device): assert mesh_device == 'own'")
    result = call([*RUN, "-m", "pytest", "-q", "-W", "error"], tmp_path)
    assert result.returncode == 0, result.stdout + result.stderr
    assert "10 passed" in result.stdout
