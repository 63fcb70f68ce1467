"""Fixtures for all tests. What lasts a session is shared, so copy it before changing it."""

import os

import pytest
from support import make_tiny_gpt2, sample_lines, slurm
from support.reference import require_device
from support.runs import Workload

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
    if reason := slurm.unavailable_reason():
        (pytest.fail if os.environ.get("RIATA_REQUIRE_SLURM") == "1" else pytest.skip)(reason)
    with slurm.Cluster(nodes=7) as running:
        yield running


@pytest.fixture(params=["cpu", "cuda"])
def device(request):
    require_device(request.param)
    return request.param


@pytest.fixture(scope="session")
def workload(tiny_gpt2, tmp_path_factory):
    """The tiny GPT-2 with 53 uneven examples, two of them over 256 tokens, and 11 held out."""
    long_lines = [" ".join(sample_lines(16, seed))[:850] for seed in (5, 6)]
    lines = sample_lines(51, seed=1) + long_lines
    folder = tmp_path_factory.mktemp("workload")
    return Workload.causal(tiny_gpt2, folder, lines, sample_lines(11, seed=2))
