"""The variables that Slurm or MPI leave in a process, and those that let JAX's processes meet."""

from collections.abc import Mapping

# The variable that shows a launcher, and the prefixes of all that it sets.
_LAUNCHERS = {
    "SLURM_JOB_ID": ("SLURM_", "SLURMD_", "SRUN_"),
    "OMPI_COMM_WORLD_RANK": ("OMPI_", "PRTE_"),
    "PMIX_RANK": ("PMIX_",),
    "PMI_RANK": ("PMI_",),
}
_OF_THE_CLUSTER = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_CLUSTERS")


def without_outer_job(environ: Mapping[str, str]) -> dict[str, None]:
    """Changes that remove what describes the job that jaxci itself runs in.

    srun and JAX would take it to describe the new job. Outside a job, the user has set these
    variables on purpose, and they stay.
    """
    names: list[str] = []
    for sign, prefixes in _LAUNCHERS.items():
        if sign in environ:
            names += [name for name in environ if name.startswith(prefixes)]
    return {name: None for name in names if name not in _OF_THE_CLUSTER}


def without_proxy(host: str, environ: Mapping[str, str | None]) -> dict[str, str]:
    """Changes with which JAX reaches its coordinator on `host` directly.

    Only gRPC reads this variable, and then ignores `no_proxy`.
    """
    exempt = environ.get("no_grpc_proxy") or environ.get("no_proxy")
    return {"no_grpc_proxy": f"{exempt},{host}" if exempt else host}
