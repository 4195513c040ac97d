"""One rank of the job in test_ddp_sees_every_row_once.py: FOLDER [STEPS]."""

import json
import sys
from itertools import islice
from pathlib import Path

import torch
import torch.distributed as dist
from isolation import leave

import rowmap
from rowmap import metrics


def training_rows(folder):
    ds = rowmap.ingest(folder / "data.npy", folder / "cache", labels=folder / "label.npy")
    return ds.split([0.8, 0.2], seed=1, stratify="label")


def scores(batches):
    """The rows' own numbers serve as logits, so the result depends on no model."""
    all_metrics = {
        "some": metrics.Collection([metrics.Accuracy(), metrics.CrossEntropy(logits=True)]),
        "others": [metrics.ConfusionMatrix(), metrics.Norm()],
    }
    for batch in batches:
        for metric in all_metrics["some"], *all_metrics["others"]:
            metric.update(batch["data"], batch["label"], pad=batch.pad)
    return all_metrics


def values(all_metrics):
    confusion, norm = all_metrics["others"]
    return [all_metrics["some"].compute(), confusion.compute().tolist(), norm.compute()]


def main(folder, steps):
    dist.init_process_group("gloo")
    rank, ranks = dist.get_rank(), dist.get_world_size()
    train, validation = training_rows(folder)
    report = {"rows": [], "steps": 0}

    model = torch.nn.Linear(4, 4)
    loader = rowmap.torch.Loader(train, 24 // ranks - 1, shuffle=True, seed=7)
    if (folder / "checkpoint.pt").exists():
        saved = torch.load(folder / "checkpoint.pt")
        model.load_state_dict(saved["model"])
        loader.load_state_dict(saved["loader"])
    parallel = torch.nn.parallel.DistributedDataParallel(model)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for batch in islice(loader, steps):
        optimizer.zero_grad()
        torch.nn.functional.cross_entropy(parallel(batch["data"]), batch["label"]).backward()
        optimizer.step()
        report["rows"] += batch.indices[: len(batch.indices) - batch.pad].tolist()
        report["steps"] += 1
    report.update(state=loader.state_dict(), weights=model.weight.tolist(), threads=loader.threads)
    if rank == 0:
        saved = {"model": model.state_dict(), "loader": loader.state_dict()}
        torch.save(saved, folder / "checkpoint.pt")

    own = scores(rowmap.torch.Loader(validation, 10))
    report["validation"] = [values(rowmap.torch.merge_metrics(own)) for _ in range(2)]
    report["alone"] = values(scores(rowmap.torch.Loader(validation, 10, world_size=1)))
    pair = dist.new_group([ranks - 2, ranks - 1])
    if rank >= ranks - 2:
        own = scores(rowmap.torch.Loader(validation, 10, group=pair, last="pad"))
        report["validation"].append(values(rowmap.torch.merge_metrics(own, pair)))

    (folder / f"{rank}-of-{ranks}.json").write_text(json.dumps(report))
    leave()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]) if sys.argv[2:] else None)
