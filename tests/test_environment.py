"""Which environment env/run picks, and how the bundle treats a host that doesn't suit it."""

import os
import shutil

import pytest
from support import ROOT, run


def program(folder, name, script):
    folder.mkdir(exist_ok=True)
    (folder / name).write_text(f"#!/bin/sh\n{script}\n")
    (folder / name).chmod(0o755)
    return f"{folder}:{os.environ['PATH']}"


def flavour_command(tmp_path, command, driver=None, wanted=None, installed=(), expect=0):
    smi = f"echo {driver}.54.03; echo {driver}.54.03" if driver else "echo No devices; exit 6"
    for name in installed:
        (tmp_path / "envs" / name).mkdir(parents=True)
        (tmp_path / "envs" / name / ".riata-specs").touch()
    env = {
        "PATH": program(tmp_path / "bin", "nvidia-smi", smi),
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
