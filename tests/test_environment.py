"""What env/run and env/install set up, and how the bundle treats a host that doesn't suit it."""

import os
import shutil

import pytest
from support import ROOT, run
from support.launch import program
from support.sites import LMOD, module_system


def flavour_command(tmp_path, command, driver=None, wanted=None, installed=(), expect=0):
    smi = f"echo {driver}.54.03; echo {driver}.54.03" if driver else "echo No devices; exit 6"
    for name in installed:
        (tmp_path / "envs" / name).mkdir(parents=True)
        (tmp_path / "envs" / name / ".riata-specs").touch()
    env = {
        "PATH": f"{program(tmp_path / 'bin', 'nvidia-smi', smi).parent}:{os.environ['PATH']}",
        "RIATA_CACHE": tmp_path,
        "RIATA_CUDA": wanted,
    }
    script = f"set -euo pipefail; . env/conda.sh; . env/flavour.sh; {command}"
    return run("bash", "-c", script, env=env, cwd=ROOT, expect=expect)


@pytest.mark.parametrize(
    ("driver", "wanted", "installed", "flavour"),
    [
        (None, None, [], "cpu"),
        (None, None, ["cuda12"], "cpu"),
        (535, None, ["cuda13"], "cuda12"),
        (580, None, [], "cuda13"),
        (580, "0", [], "cpu"),
        (580, "12", [], "cuda12"),
        (None, "13", [], "cuda13"),
        (None, "1", [], "cuda12"),
        (None, "1", ["cuda13"], "cuda13"),
        # Built on a login node, and then run on a GPU node with a newer driver.
        (580, "1", ["cuda12"], "cuda12"),
        (580, None, ["cuda12", "cuda13"], "cuda13"),
    ],
)
def test_the_flavour_suits_the_driver(tmp_path, driver, wanted, installed, flavour):
    result = flavour_command(tmp_path, "choose_flavour", driver, wanted, installed)
    assert result.stdout == flavour + "\n"


@pytest.mark.parametrize(
    ("driver", "wanted", "message"),
    [(470, None, "CUDA 12 needs 525"), (None, "11", "RIATA_CUDA is '11'")],
)
def test_env_run_refuses_what_it_cannot_build(tmp_path, driver, wanted, message):
    result = flavour_command(tmp_path, "env/run true", driver, wanted, expect=2)
    assert message in result.stderr


@pytest.mark.parametrize("flavour", ["cpu", "cuda12", "cuda13"])
def test_a_flavour_names_each_package_once(tmp_path, flavour):
    result = flavour_command(tmp_path, f"conda_specs {flavour}; pypi_specs {flavour}")
    names = [spec.split("=")[0] for spec in result.stdout.split()]
    assert len(names) == len(set(names))
    assert {"openmpi", "peft"} <= set(names)
    assert ("torch" in names) != ("pytorch" in names)


@pytest.mark.parametrize("version", ["2.12.0+cu130", "2.11.0+cu128", "2.11.0+cpu"])
def test_the_bundle_refuses_another_pytorch(tmp_path, version):
    (tmp_path / "torch").mkdir()
    (tmp_path / "torch/__init__.py").touch()
    (tmp_path / "torch/version.py").write_text(f"__version__ = '{version}'\n")
    (tmp_path / "torch-version").write_text("2.11.0\n")
    shutil.copy(ROOT / "env/bundle/run", tmp_path)
    result = run(tmp_path / "run", "true", env={"PYTHONPATH": tmp_path}, expect=2)
    assert f"python3 has PyTorch {version}: this bundle needs PyTorch 2.11.0" in result.stderr


# Notes its arguments, and makes an environment of 1,000 files whose CMake and Python do too.
MICROMAMBA = """
echo "$*" >>"$CALLS/micromamba"
echo "$MAMBA_DOWNLOAD_THREADS $MAMBA_EXTRACT_THREADS" >"$CALLS/threads"
mkdir -p "$4/bin" && cd "$4" && touch {1..1000}
printf '#!/bin/sh\\necho "$*" >>"$CALLS/cmake"\\n' >bin/cmake && chmod +x bin/cmake
printf '#!/bin/sh\\necho "$*" >>"$CALLS/python"\\n' >bin/python && chmod +x bin/python
"""


@pytest.fixture
def login_node(tmp_path):
    """The variables of a login node with TACC's modules, on which nothing is really installed."""
    if not LMOD.exists():
        pytest.skip("needs Lmod")
    program(tmp_path / "bin", "micromamba", MICROMAMBA)
    program(tmp_path / "impi", "mpicxx", "")
    program(tmp_path / "phdf5/bin", "h5pcc", "")
    modules = {
        "gcc/13.2.0": "",
        "impi/21.11": f'prepend_path("PATH", "{tmp_path}/impi")',
        "phdf5/1.14.6": f'setenv("TACC_HDF5_DIR", "{tmp_path}/phdf5")',
    }
    return module_system(tmp_path / "modules", modules) | {
        "PATH": f"{tmp_path}/bin:/usr/bin:/bin",
        "SCRATCH": tmp_path / "scratch",
        "WORK": tmp_path / "work",
        "CALLS": tmp_path,
        **dict.fromkeys(("RIATA_CACHE", "RIATA_BUILD_JOBS", "CUDAARCHS")),
    }


def packages_asked_for(tmp_path):
    calls = (tmp_path / "micromamba").read_text().splitlines()
    return [{word.split("=")[0] for word in call.split()} for call in calls]


def test_installing_uses_the_sites_mpi_and_gpus(login_node, tmp_path):
    output = run(ROOT / "env/install", "--site", "Lonestar6", env=login_node).stdout
    assert f"module use {tmp_path}/work/riata/install/share/modulefiles" in output
    assert (tmp_path / "scratch/riata/install").readlink() == tmp_path / "work/riata/install"
    (packages,) = packages_asked_for(tmp_path)
    assert {"cuda-nvcc", "libtorch", "nccl", "libparquet"} <= packages
    assert not packages & {"openmpi", "hdf5", "pytorch", "gtest", "transformers", "pytest"}
    assert "nvidia-cudnn-frontend==" in (tmp_path / "python").read_text()
    configure, build, _ = (tmp_path / "cmake").read_text().splitlines()
    assert f"-DMPI_CXX_COMPILER={tmp_path}/impi/mpicxx " in configure
    assert f"-DHDF5_C_COMPILER_EXECUTABLE={tmp_path}/phdf5/bin/h5pcc " in configure
    assert "-DRIATA_MODULES=gcc/13.2.0 impi/21.11 phdf5/1.14.6 " in configure
    assert "-DCMAKE_CUDA_ARCHITECTURES=80-real;90 " in configure
    assert build.endswith("--parallel 2")


def test_a_large_login_node_is_spared_and_an_old_one_refused(login_node, tmp_path):
    command = (ROOT / "env/install", "--site=slurm", "--cpu", "--download-only")
    program(tmp_path / "bin", "nproc", "echo 128")
    assert "on scratch" in run(*command, "--prefix", tmp_path / "scratch/a", env=login_node).stderr
    assert (tmp_path / "threads").read_text() == "2 2\n"
    program(tmp_path / "bin", "getconf", "echo glibc 2.17")
    assert "use the container" in run(*command, env=login_node, expect=2).stderr


def test_an_environment_is_made_again_only_after_a_purge(login_node, tmp_path):
    command = (ROOT / "env/install", "--site=slurm", "--cpu", "--download-only")
    run(*command, env=login_node)
    run(*command, env=login_node)
    (packages,) = packages_asked_for(tmp_path)
    assert {"openmpi", "hdf5"} <= packages
    assert not (tmp_path / "cmake").exists()

    libraries = tmp_path / "scratch/riata/install/libraries"
    lost = libraries / (libraries / ".riata-sample").read_text().split()[0]
    lost.unlink()
    assert "scratch purge" in run(*command, env=login_node).stderr
    assert lost.exists()


@pytest.mark.parametrize(
    ("flags", "message"),
    [
        ([], "as in --site lonestar6"),
        (["--site", "vista"], "could not load the modules gcc/14.2.0 openmpi phdf5"),
        (["--site", "slurm", "--prefix", "my apps"], "move it later"),
        (["--site", "slurm", "--mpi", "intel"], "give site or conda"),
        (["--site", "slurm", "--gpu"], "no option --gpu"),
    ],
)
def test_installing_refuses_before_any_download(login_node, tmp_path, flags, message):
    result = run(ROOT / "env/install", *flags, env=login_node, cwd=tmp_path, expect=2)
    assert message in result.stderr
    assert not (tmp_path / "micromamba").exists()
