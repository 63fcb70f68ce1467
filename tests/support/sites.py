"""Stand-ins for what a site adds to Slurm: its modules, and TACC's sbatch and ibrun."""

import os
import shutil
from pathlib import Path

import tomllib

from .launch import ROOT, program

SITES = ROOT / "jobs/sites"
LMOD = Path("/usr/share/lmod/lmod/init/bash")

# Like TACC's, it splits the executable's path at spaces, passes no signal on, and may bind a rank
# to one core.
IBRUN = """
[[ $1 == -np ]] || exit 1
ranks=$2 command=$3
shift 3
echo "ibrun: $ranks tasks, $IBRUN_TASKS_PER_NODE a node, $OMP_NUM_THREADS threads, $LOADEDMODULES"
places="--map-by ppr:$IBRUN_TASKS_PER_NODE:node --oversubscribe --bind-to none"
[[ $(mpirun --version) == *HYDRA* ]] && places="-ppn $IBRUN_TASKS_PER_NODE"
OMP_NUM_THREADS=1 mpirun -n "$ranks" $places taskset -c 0 $command "$@"
exit $?
"""

SBATCH = """
[[ $HOSTNAME == head ]] || {{ echo "sbatch is not available on compute nodes" >&2; exit 1; }}
echo "--> Checking available allocation...OK"
[[ $REFUSED && $* == *"$REFUSED"* ]] && {{ echo "--> Verifying job limits...FAILED"; exit 1; }}
exec {} "$@"
"""


def read_site(name):
    return tomllib.loads((SITES / f"{name}.toml").read_text())


def module_system(folder, modules):
    """Writes Lua modulefiles, and returns the variables of a job that can load them."""
    for name, text in modules.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / f"{name}.lua").write_text(text)
    return {"MODULEPATH": folder, "MODULESHOME": LMOD.parents[1], "LMOD_IGNORE_CACHE": 1}


def site_environment(folder):
    """The variables of a user at any of the sites, whose Riata was built with the site's MPI."""
    names = {name for file in SITES.glob("*.toml") for name in modules_of(file.stem)}
    program(folder / "bin", "ibrun", IBRUN)
    program(folder / "bin", "sbatch", SBATCH.format(shutil.which("sbatch")))
    modules = {name if "/" in name else f"{name}/1": "" for name in names}
    return module_system(folder / "modules", modules) | {
        "PATH": f"{folder}/bin:{os.environ['PATH']}",
        "RIATA_MPIRUN": program(folder / "mpi/bin", "mpirun", 'exec mpirun "$@"'),
        "SCRATCH": folder / "scratch",
        "WORK": folder / "work",
        "RIATA_CACHE": None,
    }


def modules_of(name):
    site = read_site(name)
    return f"{site.get('modules', '')} {site.get('runtime_modules', '')}".split()
