"""Fixtures for all tests. What lasts a session is shared, so copy it before changing it."""

import functools
import os
import shutil
from pathlib import Path

import pytest
from support import make_tiny_gpt2, run, sample_lines, slurm
from support.families import FAMILIES, make_family
from support.generating import Quiz
from support.reference import require_device
from support.runs import Workload, uneven_lines
from support.sites import LMOD

# The references share the cores with the ranks under test, and the tests fork.
os.environ.setdefault("OMP_NUM_THREADS", "1")
os.environ.setdefault("TOKENIZERS_PARALLELISM", "false")


@pytest.fixture(scope="session")
def tiny_gpt2(tmp_path_factory):
    """The folder of a random GPT-2: two layers, 32 wide, 320 positions, with a tokenizer."""
    return make_tiny_gpt2(tmp_path_factory.mktemp("tiny-gpt2"))


@pytest.fixture(scope="session")
def text_file(tmp_path_factory):
    """A text file with a prime number of lines, of uneven length."""
    path = tmp_path_factory.mktemp("text") / "lines.txt"
    path.write_text("\n".join(sample_lines(53, seed=1)) + "\n", encoding="utf-8")
    return path


@pytest.fixture(scope="session")
def cluster():
    """A running Slurm cluster of seven nodes with four CPUs each."""
    slurm.require_cluster()
    with slurm.Cluster(nodes=7) as running:
        yield running


@pytest.fixture(scope="session")
def installation(tmp_path_factory):
    """CPack's tarball, unpacked under a name with a space."""
    build = Path(shutil.which("riata-options")).parents[1]
    if not LMOD.exists() or not (build / "CPackConfig.cmake").exists():
        required = os.environ.get("RIATA_REQUIRE_SLURM") == "1"
        (pytest.fail if required else pytest.skip)("needs Lmod and a build folder")
    folder = tmp_path_factory.mktemp("installation")
    # Under Ninja, CPack installs what is there and builds nothing.
    run("cpack", "--config", build / "CPackConfig.cmake", "-B", folder)
    (tarball,) = folder.glob("riata-*.tar.gz")
    run("tar", "-xf", tarball, "-C", folder)
    return (folder / tarball.name.removesuffix(".tar.gz")).rename(folder / "my apps")


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    require_device(request.param)
    return request.param


@pytest.fixture(scope="session")
def workload(tiny_gpt2, tmp_path_factory):
    """The tiny GPT-2 with 53 uneven examples, two of them over 256 tokens, and 11 held out."""
    folder = tmp_path_factory.mktemp("workload")
    return Workload.make(tiny_gpt2, folder, uneven_lines(), sample_lines(11, seed=2))


@pytest.fixture(scope="session")
def family(tmp_path_factory):
    """Gives the workload of a tiny model, by its name in FAMILIES."""

    @functools.cache
    def workload_of(name):
        folder = tmp_path_factory.mktemp(name)
        model = make_family(folder / "source", name)
        held_out = sample_lines(11, seed=2)
        return Workload.make(model, folder, uneven_lines(), held_out, FAMILIES[name][0])

    return workload_of


@pytest.fixture(scope="session")
def quiz_of(tmp_path_factory):
    """Gives the Quiz of "gpt2" or of one of the families."""
    return functools.cache(lambda family: Quiz.make(tmp_path_factory.mktemp(family), family))
