"""What Slurm is asked for to run a cell: a job array, with one task for each shard."""

import os
import platform
from dataclasses import dataclass, replace
from pathlib import Path

from jaxci.cell.cell import Cell
from jaxci.cell.spec import CellSpec
from jaxci.config import Settings, declared
from jaxci.config.settings.envfile import Assignment
from jaxci.system import SettingsError
from . import jobs

# Slurm's default MaxArraySize allows no more.
_MAX_SHARDS = 1000


@dataclass(frozen=True)
class JobArray:
    artifacts: Path
    shards: int

    @property
    def indices(self) -> range:
        return range(1, self.shards + 1)

    def folder(self, index: int) -> Path:
        name = f"shard-{index}-of-{self.shards}"
        return self.artifacts / name if self.shards > 1 else self.artifacts

    def settings(self) -> dict[str, Assignment]:
        """What tells a node of the array, whatever its env files say there."""
        return {
            declared.ARTIFACTS_DIR.name: Assignment(str(self.artifacts), "--slurm"),
            declared.SLURM_SHARDS.name: Assignment(str(self.shards), "--slurm"),
        }

    def task_settings(self, index: int) -> dict[str, Assignment]:
        """What differs in a task from what was asked for."""
        changed = JobArray(self.folder(index), 1).settings()
        changed[declared.SLURM.name] = Assignment("0", "--slurm")
        if self.shards > 1:
            changed[declared.SHARD.name] = Assignment(f"{index}/{self.shards}", "--slurm")
        return changed

    def options(self, cell: Cell, logs: Path) -> list[str]:
        """For sbatch. Each task's output goes to the file in `logs` that its index names."""
        settings = cell.settings
        # Slurm reads a % in a file's name as a pattern.
        options = [f"--array=1-{self.shards}", f"--output={str(logs).replace('%', '%%')}/%a"]
        nodes = settings[declared.PROCESSES]
        if nodes > 1 and cell.name.job in ("test", "run"):
            options += [f"--nodes={nodes}", "--ntasks-per-node=1"]
        else:
            options += ["--nodes=1", "--ntasks=1"]
        if workers := settings[declared.WORKERS]:
            # Slurm's default is one core, which every worker would have to share.
            options.append(f"--cpus-per-task={workers}")
        if cell.uses_device:
            count = settings[declared.ACCELERATOR_COUNT] or 1
            options += jobs.gpus_of_job(jobs.gpus_of_step(cell.backend, count, settings), settings)
        return options


def on_this_node(spec: CellSpec) -> CellSpec:
    """The spec of the task that this process is, from that of the whole array."""
    artifacts = Path(spec.settings[declared.ARTIFACTS_DIR.name])
    array = JobArray(artifacts, int(spec.settings[declared.SLURM_SHARDS.name]))
    changes = array.task_settings(int(os.environ["SLURM_ARRAY_TASK_ID"]))
    host = {"node": platform.node(), "slurm_job": os.environ["SLURM_JOB_ID"]}
    if (nodes := os.environ.get("SLURM_JOB_NUM_NODES", "1")) != "1":
        host["nodes"] = nodes
    return replace(spec.with_settings(changes), host=host)


def check_shards(job: str, settings: Settings) -> None:
    if job != "test" or not settings[declared.SLURM]:
        if settings.values[declared.SLURM_SHARDS.name].origin == "--shards":
            raise SettingsError(
                "--shards makes a job array of a `test` cell, and needs --slurm",
                hint="`--shard I/N` runs one part of the tests here.",
            )
        return
    count, said = settings[declared.SLURM_SHARDS], settings.describe(declared.SLURM_SHARDS)
    if not 1 <= count <= _MAX_SHARDS:
        raise SettingsError(f"{said} is not from 1 to {_MAX_SHARDS:,}")
    if count > 1 and settings[declared.SHARD]:
        raise SettingsError(
            f"{said} runs every shard, and {settings.describe(declared.SHARD)} only one",
            hint="Leave one of the two out.",
        )
    if count > 1 and settings[declared.SAVE_DURATIONS]:
        raise SettingsError(
            "a shard that saved its durations would change how the later ones are cut",
            hint="Save them from a run with one shard.",
        )
