"""Torch and the trainers get a mixture's own batches, also across new weights and a resume."""

import importlib.util
import itertools
import json
import pickle

import isolation
import pytest

import rowmap

torch = pytest.importorskip("torch")
import mixture_runs as runs  # noqa: E402
import trainer_runs  # noqa: E402
from mixture_runs import CHANGE, LATER, SAVE, STEPS  # noqa: E402


@pytest.fixture
def folder(tmp_path):
    trainer_runs.write_dataset(tmp_path)
    return tmp_path


def listed(batch):
    return (batch.indices + 20 * batch.source).tolist()


def run(loader, changes=True):
    steps = []
    for batch in itertools.islice(loader, STEPS):
        steps.append(listed(batch))
        if changes and len(steps) == CHANGE:
            loader.set_weights(LATER)
    return steps


@pytest.mark.parametrize("device", [None, "meta"])
def test_a_batch_that_is_on_its_way_to_a_device_does_not_show(folder, device):
    plain = runs.mixture(folder).loader(3)
    loader = rowmap.torch.Loader(runs.mixture(folder), 3, device=device)
    assert run(loader) == run(plain)
    assert loader.drawn == plain.drawn and loader.state_dict() == plain.state_dict()
    copied = pickle.loads(pickle.dumps(loader))
    assert run(copied) == run(plain)
    assert next(iter(copied))["x"].device.type == (device or "cpu")


def test_a_batch_keeps_its_source_through_torch(folder):
    batch = next(iter(rowmap.torch.Loader(runs.mixture(folder), 4)))
    for same in batch.to("meta"), torch.utils._pytree.tree_map(lambda it: it, batch):
        assert same.source.tolist() == batch.source.tolist()
    half = type(batch)({name: values[1:3] for name, values in batch.items()})
    assert half.source.tolist() == batch.source[1:3].tolist()


def test_workers_take_turns(folder):
    class Stream(torch.utils.data.IterableDataset):
        def __iter__(self):
            with pytest.warns(rowmap.RowmapWarning, match="set_weights do not reach"):
                first = next(batches := iter(loader))
            return map(listed, itertools.chain([first], batches))

    loader = rowmap.torch.Loader(runs.mixture(folder), 3, threads=1)
    outer = torch.utils.data.DataLoader(
        Stream(), None, num_workers=2, multiprocessing_context="fork"
    )
    assert list(itertools.islice(outer, STEPS)) == run(runs.mixture(folder).loader(3), False)


def test_what_needs_an_end_is_refused(folder):
    class Own(rowmap.torch.Loader):
        pass

    class OwnMixed(rowmap.torch.MixtureLoader):
        pass

    with pytest.raises(rowmap.UsageError, match="derive Own from rowmap.torch.MixtureLoader"):
        Own(runs.mixture(folder), 3)
    loader = OwnMixed(runs.mixture(folder), 3)
    for endless in loader, loader.sampler, loader.batch_sampler:
        with pytest.raises(TypeError, match="without end"):
            len(endless)
    assert run(loader) == run(runs.mixture(folder).loader(3))


@pytest.mark.slow
def test_two_ranks_get_their_own_batches_under_every_trainer(folder):
    for framework in "lightning", "accelerate", "transformers":
        if importlib.util.find_spec(framework) is None:
            pytest.skip(f"{framework} is not installed")
    isolation.torchrun(2, runs.__file__, folder)
    for rank in range(2):
        report = json.loads((folder / f"{rank}.json").read_text())
        for name, (_, options, changes) in runs.RUNS.items():
            expected = run(runs.mixture(folder).loader(3, rank=rank, world_size=2), changes)
            skipped = SAVE if options.get("resume") or name == "skipping" else 0
            assert report[name]["result"] == expected[skipped:], name
            warned = ["save loader.state_dict()" in it for it in report[name]["warnings"]]
            assert warned == [True] * (name == "trainer changes"), name
