"""Stand-ins that behave as the sites and their MPIs are documented to."""

import os
import re
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import ROOT, environment, read_metrics, riata, run
from support.faults import saved_steps
from support.launch import flags_of, program
from support.preprocessing import read_split, write
from support.sites import SITES

# From TACC's guides. An option on the command line beats the script's.
TACC_SBATCH = """
import argparse, pathlib, sys, tomllib
parser = argparse.ArgumentParser(allow_abbrev=False)
for names in ("-N --nodes", "-n --ntasks", "--ntasks-per-node", "-t --time", "-p --partition",
              "-A --account", "-J --job-name", "-d --dependency", "-o --output", "--open-mode",
              "--kill-on-invalid-dep", "--signal", "--wrap"):
    parser.add_argument(*names.split())
for name in ("--parsable", "--test-only", "--no-kill"):
    parser.add_argument(name, action="store_true")
parser.add_argument("script", nargs=argparse.REMAINDER)
job = parser.parse_args()
if not job.wrap:
    lines = pathlib.Path(job.script[0]).read_text().splitlines()
    assert lines[0] == "#!/bin/bash"
    job = parser.parse_args([x.split()[1] for x in lines if x.startswith("#SBATCH")] + sys.argv[1:])
assert job.nodes and job.time and (job.ntasks or job.ntasks_per_node), "give -N, -n and -t"
limits = tomllib.loads(pathlib.Path(SITE).read_text())["partitions"][job.partition]
assert int(job.nodes) <= limits.get("max_nodes", 64)
hours, minutes, _ = map(int, job.time.split(":"))
assert hours + minutes / 60 <= limits["max_hours"]
print("--> Verifying valid submit host...OK")
print(7 if job.parsable else "Submitted batch job 7")
"""


def commands_in(page):
    text = (ROOT / page).read_text().replace("\\\n", " ")
    blocks = "".join(re.findall(r"```sh\n(.*?)```", text, re.S)).splitlines()
    inline = re.findall(r"`((?:sbatch|riata-submit) -[^`]* [^`]*(?:\.sh|\.toml)[^`]*)`", text)
    return [line for line in blocks + inline if re.search(r"(^|\()(sbatch|riata-submit) ", line)]


def test_the_manuals_commands_keep_taccs_rules(tiny_gpt2, text_file, tmp_path):
    rules = f"SITE = {str(SITES / 'lonestar6.toml')!r}{TACC_SBATCH}"
    program(tmp_path / "bin", "sbatch", rules, shell=f"{sys.executable} -IS")
    program(tmp_path / "bin", "squeue", "")
    shutil.copy(text_file, tmp_path / "my.txt")
    shutil.copytree(tiny_gpt2, tmp_path / "openai-community/gpt2")
    write(tmp_path / "my-recipe.toml", 'model = "openai-community/gpt2"\ntrain_file = "my.txt"\n')
    (tmp_path / "jobs").symlink_to(ROOT / "jobs")
    env = {"PATH": f"{tmp_path}/bin:{os.environ['PATH']}", "RIATA_SITE": "lonestar6"}
    commands = [line for page in ("README.md", "docs/clusters.md") for line in commands_in(page)]
    shutil.copy(tmp_path / "my-recipe.toml", tmp_path / "chat.toml")
    commands += commands_in("docs/tutorial.md")
    commands += [line for line in commands_in("docs/jobs.md") if "first" in line]
    assert len(commands) >= 10
    for i, line in enumerate(commands):
        places = {"SCRATCH": tmp_path / str(i), "RIATA_CACHE": None}
        run("bash", "-eo", "pipefail", "-c", line, env=env | places, cwd=tmp_path)
    for broken in ("-w c1", "--mem 9G", "--gres gpu:1", "-N 9", "-t 49:00:00"):
        words = ("sbatch", *broken.split(), SITES / "lonestar6.sh")
        assert run(*words, env=env, expect=None).code != 0


def test_crays_mpi_starts_without_its_gpu_library(tiny_gpt2, text_file, tmp_path):
    source = """
        #include <stdlib.h>
        int PMPI_Init_thread(int*, char***, int, int*);
        int MPI_Init_thread(int* count, char*** words, int wanted, int* given) {
          if (*getenv("MPICH_GPU_SUPPORT_ENABLED") == '1') abort();
          system("touch started");
          return PMPI_Init_thread(count, words, wanted, given);
        }"""
    library = tmp_path / "cray.so"
    run(
        os.environ.get("CC", "cc"),
        "-shared",
        "-fPIC",
        write(tmp_path / "a.c", source),
        "-o",
        library,
    )
    env = {"LD_PRELOAD": library, "MPICH_GPU_SUPPORT_ENABLED": 1}
    riata("preprocess", model=tiny_gpt2, train_file=text_file, env=env, cwd=tmp_path)
    assert (tmp_path / "started").exists()


def test_a_signal_gets_past_intels_mpirun(workload, tmp_path):
    script = """
        [[ $1 == --version ]] && echo "Intel(R) MPI Library" && exit
        mpirun -n "$2" "${@:5}"
        exit"""
    env = environment({"RIATA_MPIRUN": program(tmp_path, "mpirun", script)})
    options = {"model": workload.model, "dataset": workload.dataset, "max_steps": 10**6}
    words = [ROOT / "jobs/finetune.sh", *flags_of(options), "--run-dir", tmp_path]
    with subprocess.Popen(map(str, words), env=env, stdout=subprocess.PIPE, text=True) as job:
        next(line for line in job.stdout if line.startswith("step 1/"))
        job.send_signal(signal.SIGUSR1)
        assert job.wait(timeout=60) == 75
    assert saved_steps(tmp_path) == [read_metrics(tmp_path)[-1]["step"]]


def test_romio_writes_to_a_path_with_colons(workload, text_file, tmp_path):
    romio = re.search(r"romio\d+", run("sh", "-c", "ompi_info || true").stdout)
    options = {"model": workload.model, "train_file": text_file, "run_dir": tmp_path, "ranks": 2}
    for name in ("plain.h5", "12:30/a:b.h5"):
        riata(
            "preprocess",
            dataset=tmp_path / name,
            env={"OMPI_MCA_io": romio and romio[0]},
            **options,
        )
    assert read_split(tmp_path / "12:30/a:b.h5") == read_split(tmp_path / "plain.h5")


def test_the_check_names_nccls_network_and_refuses_sockets(cluster, tmp_path):
    emulated = Path(shutil.which("riata-check")).parent / "emulated/riata-check"
    if not emulated.exists():
        pytest.skip("needs the emulation")
    words = (
        "srun",
        "--mpi=pmix",
        "-N2",
        "-n4",
        emulated,
        "--require-fabric",
        "--run-dir",
        tmp_path,
    )
    output = cluster.run(*words, expect=None).output
    assert re.search(
        r"between nodes alone.*\n.*GB/s a link\nNCCL's network:\n  n\d: Socket", output
    )
    assert "NCCL uses TCP sockets" in output
    # A disk that can't be written ends it before the long part.
    fabric = {"NCCL_NET": "AWS Libfabric"}
    output = cluster.run(*words, "--local-dir", "/proc", env=fabric, expect=None).output
    assert re.search(r"n\d: AWS Libfabric\nthe run folder", output)
