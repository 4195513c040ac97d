"""Runs examples/chat_ddp.py on two ranks: unbroken, and then killed and resumed.

    python chat_runs.py ARGUMENTS

Each rank of a run logs what its model is given to RUN-RANK.jsonl. The ranks are forked, since
under torchrun each would spend longer importing than training.
"""

import itertools
import json
import multiprocessing
import os
import runpy
import signal
import sys
from pathlib import Path

from transformers import LlamaForCausalLM  # noqa: F401 (for the ranks)

import rowmap.torch

EXAMPLE = str(Path(__file__).parents[2] / "examples/chat_ddp.py")


def rank_main(run, rank, port, checkpoint, most_steps):
    def logged(batch):
        if next(steps) == most_steps:
            os.kill(os.getpid(), signal.SIGKILL)
        inputs = causal_lm_inputs(batch)
        seen = {name: inputs[name].tolist() for name in ("input_ids", "labels", "position_ids")}
        with open(f"{run}-{rank}.jsonl", "a") as log:
            print(json.dumps(seen), file=log)
        return inputs

    steps, causal_lm_inputs = itertools.count(), rowmap.torch.causal_lm_inputs
    rowmap.torch.causal_lm_inputs = logged
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), MASTER_PORT=str(port))
    sys.argv.append(f"--checkpoint={checkpoint}")
    runpy.run_path(EXAMPLE)


os.environ.update(WORLD_SIZE="2", MASTER_ADDR="127.0.0.1", GLOO_SOCKET_IFNAME="lo")
runs = [
    ("unbroken", "unbroken.pt", None),
    ("killed", "broken.pt", 7),
    ("resumed", "broken.pt", None),
]
for port, (run, checkpoint, most_steps) in enumerate(runs, 29500):
    fork = multiprocessing.get_context("fork").Process
    ranks = [fork(target=rank_main, args=(run, it, port, checkpoint, most_steps)) for it in (0, 1)]
    for rank in ranks:
        rank.start()
    for rank in ranks:
        rank.join()
        assert (rank.exitcode == 0) == (most_steps is None), run
