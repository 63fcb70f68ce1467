"""The collectives on several ranks. The checks themselves are in unit/comm."""

import pytest
from support import run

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
