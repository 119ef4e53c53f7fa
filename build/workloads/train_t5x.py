"""Trains T5 1.1 with T5X: the small model on Wikipedia text, or a tiny one on made-up tokens."""

import argparse
import functools
import runpy
import sys
from pathlib import Path
from typing import Any

import jax

TASK = "gated"
_SEED = 42
_BATCH_PER_DEVICE = 32
_TINY_VOCABULARY = 256
_COMMON = """
from __gin__ import dynamic_registration
import __main__ as train_script
import seqio
from t5x import utils
from t5x.examples.t5 import network

include "t5x/examples/t5/t5_1_1/small.gin"
include "t5x/configs/runs/pretrain.gin"

MIXTURE_OR_TASK_NAME = {task!r}
MODEL_DIR = {output!r}
TRAIN_STEPS = {steps}
BATCH_SIZE = {batch}
RANDOM_SEED = {seed}
DROPOUT_RATE = 0.0
USE_CACHED_TASKS = False
TASK_FEATURE_LENGTHS = {{"inputs": 512, "targets": 114}}
train/utils.DatasetConfig.seed = {seed}
train_script.train.stats_period = {period}
train_script.train.train_eval_dataset_cfg = None
utils.CheckpointConfig.save = None
"""
_TINY = f"""
TASK_FEATURE_LENGTHS = {{"inputs": 32, "targets": 32}}
VOCABULARY = @seqio.PassThroughVocabulary()
seqio.PassThroughVocabulary.size = {_TINY_VOCABULARY}
seqio.PassThroughVocabulary.eos_id = 1
network.T5Config:
  vocab_size = {_TINY_VOCABULARY}
  dtype = "float32"
  emb_dim = 64
  num_heads = 2
  head_dim = 32
  mlp_dim = 128
  num_encoder_layers = 1
  num_decoder_layers = 1
"""


def parse() -> tuple[argparse.Namespace, list[str]]:
    parser = argparse.ArgumentParser(
        description=__doc__, epilog="Everything else goes to t5x.train.", allow_abbrev=False
    )
    parser.add_argument("--output", required=True)
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--steps", type=int, default=700)
    parser.add_argument("--period", type=int, default=100, help="steps between summaries")
    parser.add_argument("--tiny", action="store_true")
    return parser.parse_known_args()


def add_counting_task() -> None:
    """The target goes on counting from where the input stops."""
    import numpy as np
    import seqio
    import tensorflow as tf

    def examples(split: str, shuffle_files: bool, seed: int | None = None) -> Any:
        tokens = (np.arange(1024)[:, None] + np.arange(64)) % (_TINY_VOCABULARY - 2) + 2
        inputs, targets = np.split(tokens.astype("int32"), 2, axis=1)
        return tf.data.Dataset.from_tensor_slices({"inputs": inputs, "targets": targets})

    feature = seqio.Feature(seqio.PassThroughVocabulary(_TINY_VOCABULARY, eos_id=1), add_eos=False)
    seqio.TaskRegistry.add(
        TASK,
        seqio.FunctionDataSource(examples, ["train"]),
        output_features={"inputs": feature, "targets": feature},
    )


def add_wikipedia_task() -> None:
    """The data that JAX-Toolbox's baselines were made on. TFDS downloads it, into TFDS_DATA_DIR."""
    import seqio

    vocabulary = seqio.SentencePieceVocabulary(
        "gs://t5-data/vocabs/cc_all.32000.100extra/sentencepiece.model"
    )
    seqio.TaskRegistry.add(
        TASK,
        seqio.TfdsDataSource("wikipedia/20190301.als:1.0.0"),
        output_features=dict.fromkeys(("inputs", "targets"), seqio.Feature(vocabulary)),
        preprocessors=[
            functools.partial(seqio.preprocessors.rekey, key_map={"inputs": "", "targets": "text"}),
            seqio.preprocessors.tokenize,
            seqio.preprocessors.append_eos_after_trim,
        ],
    )


def main() -> None:
    options, more = parse()
    if options.processes > 1:
        jax.distributed.initialize()
    add_counting_task() if options.tiny else add_wikipedia_task()
    batch = _BATCH_PER_DEVICE * jax.device_count()
    config = _COMMON.format(**vars(options), task=TASK, batch=batch, seed=_SEED)
    path = Path(options.output, f"gated-{jax.process_index()}.gin")
    path.write_text(config + _TINY * options.tiny, encoding="utf-8")
    sys.argv[1:] = [f"--gin_file={path}", *more]
    runpy.run_module("t5x.train", run_name="__main__", alter_sys=True)


if __name__ == "__main__":
    main()
