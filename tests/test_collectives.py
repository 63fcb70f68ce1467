"""The collectives on several ranks, whose checks are in unit/comm, and the choice of device."""

import os

import pytest
from support import riata, run
from support.reference import has_gpu

TCP = {"OMPI_MCA_btl": "self,tcp", "OMPI_MCA_btl_tcp_if_include": "lo"}


def passes_on_every_rank(ranks, *flags, env=None):
    output = run("comm_tests", "--gtest_color=no", *flags, ranks=ranks, env=env).output
    return output.count("[  PASSED  ]") == ranks and "PASSED  ] 0 tests" not in output


@pytest.mark.parametrize("ranks", [2, 3])
def test_every_back_end(ranks):
    assert passes_on_every_rank(ranks)


@pytest.mark.parametrize("ranks", [4, 7])
def test_the_ring_on_more_ranks(ranks):
    assert passes_on_every_rank(ranks, "--gtest_filter=Backend.*/cpu_ring")


def test_the_ring_over_tcp():
    assert passes_on_every_rank(3, "--gtest_filter=*/cpu_ring:Ring.*", env=TCP)


def test_the_ring_with_segments_over_2_gib():
    assert passes_on_every_rank(2, "--gtest_also_run_disabled_tests", "--gtest_filter=*TwoGiB")


# What Riata asks of NVIDIA's driver before it trusts LibTorch with a GPU.
DRIVER = """
#include <stdlib.h>
int cuInit(unsigned flags) { return atoi(getenv("STATUS")); }
int cuDeviceGetCount(int* count) { *count = 4; return 0; }
"""


@pytest.fixture(scope="module")
def driver(tmp_path_factory):
    """Gives the environment of a node whose driver starts with some CUDA status."""
    if has_gpu():
        pytest.skip("this machine has a real driver")
    folder = tmp_path_factory.mktemp("driver")
    (folder / "driver.c").write_text(DRIVER)
    compiler = os.environ.get("CC", "cc")
    run(compiler, "-shared", "-fPIC", "-o", folder / "libcuda.so.1", folder / "driver.c")
    path = os.pathsep.join(filter(None, [str(folder), os.environ.get("LD_LIBRARY_PATH")]))
    return lambda status: {"LD_LIBRARY_PATH": path, "STATUS": status}


def test_a_gpu_that_cannot_be_used_stops_the_run(driver, tiny_gpt2, tmp_path):
    options = {"model": tiny_gpt2, "run_dir": tmp_path / "run", "ranks": 2}
    unusable = riata("train", env=driver(0), expect=2, **options).output
    # A build with CUDA takes the stand-in for a driver that is too old.
    assert unusable.count("built without CUDA") + unusable.count("too old for this build") == 1
    assert "--device cpu" in unusable
    broken = riata("train", env=driver(802), expect=1, **options).output
    assert broken.count("failed to start, with CUDA error 802") == 1
    assert not (tmp_path / "run").exists()


@pytest.mark.parametrize(("status", "device_flag"), [(0, "cpu"), (100, "auto")])
def test_the_cpu_trains_if_asked_or_if_gpus_are_hidden(
    driver, workload, tmp_path, status, device_flag
):
    result = workload.train(tmp_path, device=device_flag, env=driver(status), max_steps=1)
    assert "1 CPU rank" in result.output
