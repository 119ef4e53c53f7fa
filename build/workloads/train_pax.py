"""Trains a language model with Pax, on its synthetic data: the 126M one, or a tiny one."""

import argparse
import math
import os
import runpy
import sys
from typing import Any

# Pax's GPU experiments refuse to be imported without it. Synthetic data never opens it.
_VOCABULARY = "gs://t5-data/vocabs/cc_all.32000.100extra/sentencepiece.model"
_GPUS_PER_NODE = 8


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Everything else goes to paxml.main.", allow_abbrev=False
    )
    parser.add_argument("--output", required=True)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=500)
    parser.add_argument("--period", type=int, default=100, help="steps between summaries")
    parser.add_argument("--mesh", default="1,1,1,1", metavar="DP,FSDP,TP,PP")
    parser.add_argument("--tiny", action="store_true")
    return parser.parse_known_args()


def tiny() -> tuple[tuple[type, ...], dict[str, Any]]:
    from paxml.tasks.lm.params import lm_cloud

    sizes = {"VOCAB_SIZE": 512, "MAX_SEQ_LEN": 128, "FPROP_DTYPE": "float32"}
    return (lm_cloud.LmCloudSpmdTest,), sizes


def full_size(mesh: str) -> tuple[tuple[type, ...], dict[str, Any]]:
    os.environ.setdefault("VOCAB_PATH", _VOCABULARY)
    from paxml.contrib.gpu.scripts_gpu import configs
    from paxml.tasks.lm.params import c4, lm_cloud

    data, sharded, tensor, stages = map(int, mesh.split(","))
    nodes = math.ceil(data * sharded * tensor * stages / _GPUS_PER_NODE)
    # Only data parallelism crosses nodes.
    within, across = [data // nodes, sharded, tensor], [nodes, 1, 1]
    if stages == 1:
        return (configs.Synthetic126M,), {"ICI_MESH_SHAPE": within, "DCN_MESH_SHAPE": across}

    class Pipelined(c4.TransformerLmSpmdPipelineAdam):  # type: ignore[misc]
        def task(self) -> Any:
            return configs.configure_gpt3_task(self, super().task())

    model = {name: value for name, value in vars(configs.GPT126MBase).items() if name.isupper()}
    return (Pipelined, lm_cloud.SyntheticDataset), model | {
        "TRAINABLE_PE_MAX_SEQ_LEN": model["MAX_SEQ_LEN"],
        "ICI_MESH_SHAPE": [stages, *within],
        "DCN_MESH_SHAPE": [1, *across],
        "NUM_STAGES": stages,
        "MICROBATCH_SIZE": 2,
    }


def register(options: argparse.Namespace) -> str:
    """Returns the experiment's name."""
    from paxml import experiment_registry

    bases, constants = tiny() if options.tiny else full_size(options.mesh)

    class Gated(type("Model", bases, constants)):  # type: ignore[misc]
        def task(self) -> Any:
            task = super().task()
            task.train.num_train_steps = options.steps
            task.train.summary_interval_steps = options.period
            task.train.compute_steps_per_sec_interval_steps = options.period
            task.train.always_use_train_for_model_init = False
            return task

    experiment_registry.register(Gated)
    return f"{Gated.__module__}.{Gated.__name__}"


def main() -> None:
    options, more = parse()
    flags = [f"--exp={register(options)}", f"--job_log_dir={options.output}"]
    flags += ["--enable_checkpoint_saving=false", "--alsologtostderr"]
    flags += ["--multiprocess_gpu"] * (options.processes > 1)
    sys.argv[1:] = [*flags, *more]
    runpy.run_module("paxml.main", run_name="__main__")


if __name__ == "__main__":
    main()
