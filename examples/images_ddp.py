"""Classifies images under DDP. Stop it at any time, and it resumes on any number of ranks.

torchrun --nproc-per-node=2 examples/images_ddp.py FOLDER_OF_CLASS_FOLDERS
"""

import argparse
import os
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn

import rowmap
from rowmap import transforms as T

parser = argparse.ArgumentParser()
parser.add_argument("folder")
parser.add_argument("--cache", default="images.rowmap")
parser.add_argument("--checkpoint", type=Path, default="images.pt")
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--size", type=int, default=64)
args = parser.parse_args()

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("nccl" if device.type == "cuda" else "gloo")

# Every rank asks for the cache. One builds it while the others wait.
ds = rowmap.ingest(args.folder, args.cache).select("data", "label")
train, val = ds.split([0.9, 0.1], seed=0, stratify="label")
to_input = [T.NegOneToOne(), T.ChannelsFirst()]
augment = [T.Decode(), T.RandomResizedCrop(args.size), T.RandomHorizontalFlip(), *to_input]
center = [T.Decode(), T.Resize(args.size), T.CenterCrop(args.size), *to_input]
loader = rowmap.torch.Loader(
    train, 16, shuffle=True, last="drop", epochs=None, transforms={"data": augment}, device=device
)

torch.manual_seed(0)
model = nn.Sequential(
    *[nn.Conv2d(3, 16, 3, stride=2), nn.ReLU(), nn.Conv2d(16, 32, 3, stride=2), nn.ReLU()],
    *[nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(32, len(ds.classes))],
).to(device)
optimizer = torch.optim.Adam(model.parameters(), lr=0.003)

step, parts = 0, {"model": model, "optimizer": optimizer, "loader": loader}
if args.checkpoint.exists():
    step, saved = torch.load(args.checkpoint, map_location=device)
    for name, part in parts.items():
        part.load_state_dict(saved[name])
parallel = nn.parallel.DistributedDataParallel(model)

for batch in islice(loader, max(args.steps - step, 0)):
    step += 1
    optimizer.zero_grad()
    nn.functional.cross_entropy(parallel(batch["data"]), batch["label"]).backward()
    optimizer.step()
    # The loader's state is the same on every rank, so one saves for all.
    if (step % 100 == 0 or step == args.steps) and loader.rank == 0:
        partial = args.checkpoint.with_suffix(".partial")
        torch.save((step, {name: part.state_dict() for name, part in parts.items()}), partial)
        partial.replace(args.checkpoint)

accuracy = rowmap.metrics.Accuracy()
with torch.no_grad():
    for batch in rowmap.torch.Loader(val, 64, transforms={"data": center}, device=device):
        accuracy.update(model(batch["data"]), batch["label"], pad=batch.pad)
accuracy = rowmap.torch.merge_metrics(accuracy)
if loader.rank == 0:
    print(f"step {step}, epoch {loader.epoch}: {accuracy} on {accuracy.count} images", flush=True)
dist.destroy_process_group()
# Gloo's threads abort the process if they free a tensor while Python is shutting down.
os._exit(0)
