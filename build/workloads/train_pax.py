"""Trains a language model with Pax, on its synthetic data: the 126M one, or a tiny one."""

import argparse
import math
import runpy
import sys
from typing import Any

_GPUS_PER_NODE = 8
# The figures of Pax's own GPU experiment, whose module cannot be imported from the release.
_GPT_126M = {
    "NUM_LAYERS": 12,
    "NUM_HEADS": 12,
    "DIMS_PER_HEAD": 64,
    "MODEL_DIMS": 768,
    "HIDDEN_DIMS": 3072,
    "VOCAB_SIZE": 50304,
    "MAX_SEQ_LEN": 2048,
    "TRAINABLE_PE_MAX_SEQ_LEN": 2048,
    "TRAINABLE_POSITION_EMB": True,
    "USE_REPEATED_LAYER": False,
    "USE_BIAS": True,
    "LAYERNORM_EPSILON": 1e-5,
    "ATTEN_LOGIT_CAP": -1.0,
    "PERCORE_BATCH_SIZE": 4,
    "LEARNING_RATE": 6e-4,
    "WEIGHT_DECAY": 0.1,
    "ADAM_BETA2": 0.95,
    "ADAM_EPSILON": 1e-8,
    "ADAM_CLIP_THRESHOLD": -1.0,
    "CLIP_GRADIENT_NORM_TO_VALUE": 1.0,
    "LR_SCHEDULE": "linear_rampup_cosine_decay",
    "LR_COS_WARMUP": 636,
    "LR_COS_DECAY_START": 637,
    "LR_COS_DECAY_END": 500_000,
    # Out of reach, so that it never stops early.
    "TARGET_LOG_PPLX": -1.0,
}
_FIRST_WEIGHTS_DEVIATION = 0.023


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
    import jax.numpy as jnp
    from paxml.tasks.lm.params import c4, lm_cloud
    from praxis import base_layer, layers

    data, sharded, tensor, stages = map(int, mesh.split(","))
    nodes = math.ceil(data * sharded * tensor * stages / _GPUS_PER_NODE)
    # Only data parallelism crosses nodes.
    within, across = [data // nodes, sharded, tensor], [nodes, 1, 1]
    base: Any = c4.TransformerLmSpmdAdam
    constants = _GPT_126M | {"ACTIVATION_CLS": layers.GELU, "FPROP_DTYPE": jnp.bfloat16}
    if stages > 1:
        base, within, across = c4.TransformerLmSpmdPipelineAdam, [stages, *within], [1, *across]
        constants |= {"NUM_STAGES": stages, "MICROBATCH_SIZE": 2}

    class Gpt(base):  # type: ignore[misc]
        def task(self) -> Any:
            task = c4.configure_gpt3_task(self, super().task())
            model, first = task.model, base_layer.WeightInit.Gaussian(_FIRST_WEIGHTS_DEVIATION)
            model.params_init = model.lm_tpl.softmax_tpl.params_init = first
            stack = model.lm_tpl.stacked_transformer_tpl
            layer = (stack.pipeline_stage if stages > 1 else stack).transformer_layer_params_tpl
            # In bfloat16, these sums make training unstable.
            for norm in (layer.ln_tpl, layer.tr_fflayer_tpl.ln_tpl, model.lm_tpl.final_ln_tpl):
                norm.reductions_in_fp32 = True
            return task

    meshes = {"ICI_MESH_SHAPE": within, "DCN_MESH_SHAPE": across}
    return (Gpt, lm_cloud.SyntheticDataset), constants | meshes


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
    flags += ["--multiprocess_gpu"] if options.processes > 1 else []
    sys.argv[1:] = [*flags, *more]
    runpy.run_module("paxml.main", run_name="__main__")


if __name__ == "__main__":
    main()
