"""Where the program is, and the words that start it."""

import os
import re
import shutil
import subprocess
from pathlib import Path

from t5mpi.errors import Error

PACKAGE = Path(__file__).resolve().parent
BUNDLED = PACKAGE / "prefix" / "bin" / "t5mpi"
JOB_LOGIC = BUNDLED.with_name("t5mpi-job.sh")
EMPTY_INPUT = PACKAGE / "empty.toml"

# What Open MPI 4 and 5 need to start the ranks that were asked for. Hosted notebooks run as root.
MPI_DEFAULTS = {
    "OMPI_ALLOW_RUN_AS_ROOT": "1",
    "OMPI_ALLOW_RUN_AS_ROOT_CONFIRM": "1",
    "OMPI_MCA_rmaps_base_oversubscribe": "1",
    "PRTE_MCA_rmaps_default_mapping_policy": ":oversubscribe",
}
# A notebook that srun has started has these. MPI would take the program for a task of that step.
OF_A_STEP = re.compile(r"SLURM_STEP|PMI_|PMIX_(?!MCA_|INSTALL_)")


def environment() -> dict[str, str]:
    own = {name: value for name, value in os.environ.items() if not OF_A_STEP.match(name)}
    return MPI_DEFAULTS | own


def path() -> str:
    """The program that the variable T5MPI names, as for the job scripts, or the package's own."""
    name = os.environ.get("T5MPI") or str(BUNDLED)
    if found := shutil.which(name):
        return os.path.abspath(found)
    raise Error(f"cannot find {name}. Install t5mpi with pip, or set T5MPI to the program.")


def check(program: str | Path) -> None:
    """Names all the libraries that are missing, where the loader would name the first."""
    if not os.access(program, os.X_OK):
        raise Error(f"cannot run {program}. Install t5mpi with pip again.")
    listing = subprocess.run(["ldd", program], capture_output=True, text=True).stdout
    if missing := sorted(set(re.findall(r"(\S+) => not found", listing))):
        raise Error(
            f"this machine lacks libraries that t5mpi was built with: {', '.join(missing)}.\n"
            "Install their packages or load their modules. Or build t5mpi for this machine, by "
            "installing it from its source and not from a wheel."
        )


def command(words: list[str], ranks: int) -> list[str]:
    program = path()
    check(program)
    if ranks == 1:
        return [program, *words]
    name = os.environ.get("T5MPI_MPIRUN") or "mpirun"
    if not (mpirun := shutil.which(name)):
        raise Error(
            f"{ranks} ranks need MPI's {name}, which is not on PATH. Install it (openmpi-bin in "
            "Debian), load its module before Python starts, or use ranks=1."
        )
    return [mpirun, "--bind-to", "none", "-np", str(ranks), program, *words]
