"""Fine-tunes a language model on the answers in packed chats. Stop it at any time, and it resumes.

torchrun --nproc-per-node=2 examples/chat_ddp.py chat-tokens.rowmap --tag v1

chat_tokens.py makes that cache and its tag, with the tokenizer of the same model.
"""

import argparse
import os
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from transformers import AutoModelForCausalLM

import rowmap
from rowmap.torch import Loader, causal_lm_inputs

parser = argparse.ArgumentParser()
parser.add_argument("tokens")
parser.add_argument("--tag", default="v1")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--checkpoint", type=Path, default="chat.pt")
parser.add_argument("--save-every", type=int, default=100)
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--length", type=int, default=1024)
parser.add_argument("--batch-size", type=int, default=2)
parser.add_argument("--lr", type=float, default=2e-5)
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

documents = rowmap.open(args.tokens, tag=args.tag)
packed = documents.packed(args.length, fill={"input_ids": 0, "labels": -100}, too_long="truncate")
loader = Loader(packed, args.batch_size, shuffle=True, last="drop", epochs=None, device=device)

model = AutoModelForCausalLM.from_pretrained(args.model, dtype=torch.float32).to(device).train()
optimizer = torch.optim.AdamW(model.parameters(), lr=args.lr)

step, parts = 0, {"model": model, "optimizer": optimizer, "loader": loader}
if args.checkpoint.exists():
    step, saved = torch.load(args.checkpoint, map_location=device)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
parallel = torch.nn.parallel.DistributedDataParallel(model)

for batch in islice(loader, max(args.steps - step, 0)):
    step += 1
    inputs = causal_lm_inputs(batch)
    # Ranks have different numbers of labels, and each label should weigh the same.
    labelled = (inputs["labels"] != -100).sum()
    dist.all_reduce(labelled)
    loss = parallel(**inputs, num_items_in_batch=labelled.clamp(min=1) / loader.world_size).loss
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    # The loader's state is the same on every rank, so one saves for all.
    if (step % args.save_every == 0 or step == args.steps) and loader.rank == 0:
        partial = args.checkpoint.with_suffix(".partial")
        torch.save((step, {name: part.state_dict() for name, part in parts.items()}), partial)
        partial.replace(args.checkpoint)
        print(f"step {step}, epoch {loader.epoch}: loss={loss.item():.4f}", flush=True)
dist.destroy_process_group()
# Gloo's threads abort the process if they free a tensor while Python is shutting down.
os._exit(0)
