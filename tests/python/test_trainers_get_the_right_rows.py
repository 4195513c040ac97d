"""Under each trainer, every row reaches the model once an epoch, also across a resume."""

import json
import pickle
import warnings
from pathlib import Path

import isolation
import pytest

import rowmap

torch = pytest.importorskip("torch")
for framework in "lightning", "accelerate", "transformers":
    pytest.importorskip(framework)
import trainer_runs as runs  # noqa: E402
from trainer_runs import ROWS  # noqa: E402

# The ranks are run once, and so in one worker.
pytestmark = [pytest.mark.slow, pytest.mark.xdist_group("trainers")]


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("trainers")
    runs.write_dataset(folder)
    return folder


@pytest.fixture(autouse=True)
def no_warning_of_ours():
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        warnings.simplefilter("error", rowmap.RowmapWarning)
        yield


def order(folder, epoch):
    """The epoch's order, from a plain loader."""
    loader = runs.dataset(folder).loader(ROWS, shuffle=True, seed=3)
    loader.set_epoch(epoch)
    return next(iter(loader)).indices.tolist()


def rows_of(epoch, *ranks):
    return [row for steps in ranks for at, rows in steps if at == epoch for row in rows]


def assert_epochs(folder, *ranks, first=0, start=0):
    """The ranks' steps hold three epochs, from position `start` of the epoch `first` on."""
    assert {epoch for steps in ranks for epoch, _ in steps} == set(range(first, 3))
    for epoch in range(first, 3):
        expected = order(folder, epoch)[start if epoch == first else 0 :]
        assert sorted(rows_of(epoch, *ranks)) == sorted(expected)
        # Each step takes the next rows of the epoch's order.
        for step in zip(*([rows for at, rows in it if at == epoch] for it in ranks), strict=True):
            rows = [row for rows in step for row in rows]
            assert sorted(rows) == sorted(expected[: len(rows)])
            del expected[: len(rows)]


@pytest.fixture(scope="module")
def unbroken(folder):
    """One rank's run under Lightning, with a checkpoint after each of its 48 steps."""
    save = dict(dirpath=folder / "one", filename="{step}", every_n_train_steps=1)
    return runs.fit(folder, save=save)


@pytest.fixture(scope="module")
def grouped(folder):
    """The same under `max_tokens`, with a checkpoint after every third step."""
    save = dict(dirpath=folder / "grouped", filename="{step}", every_n_train_steps=3)
    return runs.fit(folder / "grouped", save=save)


def run_ranks(folder, count):
    isolation.torchrun(count, runs.__file__, folder)
    reports = [json.loads((folder / f"{it}-of-{count}.json").read_text()) for it in range(count)]

    def results(name, warning=None):
        for report in reports:
            said = report[name]["warnings"]
            assert (said and all(warning in it for it in said)) if warning else not said, said
        return [report[name]["result"] for report in reports]

    return results


@pytest.fixture(scope="module")
def two(folder, unbroken, grouped):
    """Gives each rank's result of a run, after checking that all gave this warning, or none."""
    return run_ranks(folder, 2)


#: The first run peeks at its loader before Lightning has made the process group.
PEEK = "WORLD_SIZE is set"


def test_each_epoch_has_its_own_order(folder):
    assert len({tuple(order(folder, epoch)) for epoch in range(3)}) == 3


def test_lightning_on_one_rank(folder, unbroken):
    assert_epochs(folder, unbroken)
    assert runs.fit(folder, hook=True, reload_dataloaders_every_n_epochs=1) == unbroken
    assert runs.fit(folder, precision="bf16-true") == unbroken


@pytest.mark.parametrize("hook", [False, True])
def test_lightning_moves_on_after_a_limited_epoch(folder, hook):
    steps = runs.fit(folder, hook=hook, limit_train_batches=2)
    assert [rows_of(it, steps) for it in range(3)] == [order(folder, it)[:8] for it in range(3)]


def test_lightning_overfits_the_same_rows(folder):
    steps = runs.fit(folder, overfit_batches=2)
    assert [rows_of(epoch, steps) for epoch in range(3)] == [list(range(8))] * 3


@pytest.mark.parametrize("step", [5, 16, 21, 32])
@pytest.mark.parametrize(
    "options", [{}, {"estimates": True}, {"hook": True, "reload_dataloaders_every_n_epochs": 1}]
)
def test_lightning_resumes_after_any_step(folder, unbroken, step, options):
    assert runs.fit(folder, resume=folder / f"one/step={step}.ckpt", **options) == unbroken[step:]


@pytest.mark.parametrize("estimates", [False, True])
@pytest.mark.parametrize(
    "options",
    [
        {},
        {"validates": True},
        {"validates": True, "val_check_interval": 0.5},
        {"limit_train_batches": 5},
    ],
)
def test_lightning_resumes_from_its_usual_checkpoints(folder, tmp_path, options, estimates):
    steps = runs.fit(folder, save=dict(dirpath=tmp_path, filename="{step}"), **options)
    saved = sorted(int(path.stem.removeprefix("step=")) for path in tmp_path.iterdir())
    assert len(saved) >= 3
    for step in saved[:-1]:
        resume = tmp_path / f"step={step}.ckpt"
        assert runs.fit(folder, resume=resume, estimates=estimates, **options) == steps[step:]


@pytest.mark.parametrize("size", [3, 7, 30])
@pytest.mark.parametrize("step", [16, 21, 31, 32])
def test_lightning_resumes_with_another_batch_size(folder, unbroken, size, step):
    steps = runs.fit(folder, size, resume=folder / f"one/step={step}.ckpt")
    assert_epochs(folder, steps, first=step // 16, start=step % 16 * 4)


@pytest.mark.parametrize("size", [3, 7])
@pytest.mark.parametrize("options", [{}, {"val_check_interval": 0.5}])
def test_lightning_resumes_an_epochs_end_with_another_batch_size(folder, tmp_path, size, options):
    runs.fit(folder, validates=True, save=dict(dirpath=tmp_path, filename="{step}"), **options)
    steps = runs.fit(folder, size, validates=True, resume=tmp_path / "step=16.ckpt", **options)
    assert_epochs(folder, steps, first=1)


@pytest.mark.parametrize("validates", [False, True])
@pytest.mark.parametrize("stop", [16, 21])
def test_lightning_extends_a_run_of_so_many_steps(folder, unbroken, tmp_path, stop, validates):
    options = dict(max_epochs=-1, validates=validates)
    runs.fit(folder, max_steps=stop, save=dict(dirpath=tmp_path, filename="{step}"), **options)
    resume = tmp_path / f"step={stop}.ckpt"
    assert runs.fit(folder, max_steps=48, resume=resume, **options) == unbroken[stop:]


def test_lightning_resumes_several_loaders_of_unequal_length(folder, tmp_path):
    from lightning.pytorch.callbacks import ModelCheckpoint

    def fit(resume=None, **options):
        model, seen = runs.lightning_module(), []

        def training_step(batches, batch_idx):
            seen.append([runs.real_rows(batch) for batch in batches])
            return model.linear(batches[0]["x"]).mean()

        model.training_step = training_step
        loaders = [runs.shuffled(folder), runs.shuffled(folder, 9)]
        runs.lightning_trainer(folder, **options).fit(model, loaders, ckpt_path=resume)
        return seen

    steps = fit(
        callbacks=[ModelCheckpoint(tmp_path, "{step}", save_top_k=-1, every_n_train_steps=1)]
    )
    for step in 16, 19, 26:
        assert fit(tmp_path / f"step={step}.ckpt") == steps[step:]


class Scaled(rowmap.torch.Loader):
    """A user's own class, with its own arguments, batches and state."""

    def __init__(self, folder, scale):
        super().__init__(runs.dataset(folder), 20)
        self.scale = scale

    def __iter__(self):
        return ({"x": batch["x"] * self.scale} for batch in super().__iter__())

    def state_dict(self):
        return {"inner": super().state_dict()}


def test_a_subclass_keeps_its_own_batches(folder):
    from accelerate import skip_first_batches

    predictions = runs.lightning_trainer(folder).predict(runs.lightning_module(), Scaled(folder, 3))
    assert sum(predictions, []) == list(range(0, 3 * ROWS, 3))
    (last,) = skip_first_batches(Scaled(folder, 3), 3)
    assert last["x"].tolist() == [[180]]


@pytest.mark.parametrize("strategy", ["ddp", "ddp_spawn"])
def test_lightning_starts_its_own_ranks(folder, strategy):
    script = Path(runs.__file__).with_name("lightning_launch.py")
    isolation.python(script, folder, strategy, GLOO_SOCKET_IFNAME="lo")
    ranks = [json.loads((folder / f"{strategy}-{rank}.json").read_text()) for rank in range(2)]
    assert_epochs(folder, *ranks)


def test_lightning_resumes_on_two_ranks_and_across_counts_of_them(folder, two):
    ranks = two("fit", PEEK)
    assert_epochs(folder, *ranks)
    assert two("resumed") == [steps[11:] for steps in ranks]
    assert_epochs(folder, *two("resumed from one"), first=1, start=20)
    assert_epochs(folder, runs.fit(folder, resume=folder / "two/step=11.ckpt"), first=1, start=24)


def test_a_length_that_the_ranks_change_is_warned_of(two):
    assert two("early length", "len(loader) was 16, and is 8") == [8, 8]


def test_lightning_counts_no_filler_or_says_so(two):
    assert two("validate exactly") == [pytest.approx((ROWS - 1) / 2)] * 2
    assert two("validate", 'last="exact"') != [pytest.approx((ROWS - 1) / 2)] * 2


@pytest.mark.parametrize("name", ["predict", "predict from a hook"])
def test_lightning_predicts_each_row_once(two, name):
    pairs = [
        pair
        for rank in two(name)
        for rows, values in zip(rank["rows"], rank["predictions"], strict=True)
        for pair in zip(rows, values, strict=True)
    ]
    assert sorted(pairs) == [(row, 2.0 * row) for row in range(ROWS)]


def test_lightning_decides_which_ranks_share_the_rows(folder, two):
    for steps in two("model parallel"):
        assert_epochs(folder, steps)
    assert two("one rank predicts") == [[list(range(ROWS))]] * 2
    ranks = two("overfit")
    assert [sorted(rows_of(epoch, *ranks)) for epoch in range(3)] == [list(range(16))] * 3


def test_fabric(folder, two):
    ranks = two("fabric")
    assert_epochs(folder, *ranks)
    assert two("fabric resumed") == [steps[11:] for steps in ranks]
    steps = runs.fabric(folder, limit=2)
    assert [rows_of(it, steps) for it in range(3)] == [order(folder, it)[:8] for it in range(3)]


SCHEDULER = "scheduler will take one step"


def test_accelerate_trains_and_its_schedule_ends_with_the_run(folder, two):
    ranks = two("accelerate", SCHEDULER)
    assert_epochs(folder, *(it["steps"] for it in ranks))
    assert all(it["rates"] == pytest.approx([1 - (n + 1) / 24 for n in range(24)]) for it in ranks)
    # A schedule that was not made from the length is left as Accelerate runs it.
    assert all(
        it["rates"][-1] == pytest.approx(1 - 2 * 24 / 100)
        for it in two("fixed steps", "ends early")
    )


@pytest.mark.parametrize("how", ["load", "skip", "both"])
def test_accelerate_resumes(two, how):
    expected = [it["steps"][11:] for it in two("accelerate", SCHEDULER)]
    assert [it["steps"] for it in two(f"accelerate {how}", SCHEDULER)] == expected


def test_accelerate_accumulates_up_to_the_end_of_an_epoch(two):
    for rank in two("accumulate", SCHEDULER):
        assert rank["synced"] == [False, False, True, False, False, True, False, True] * 3
        assert rank["rates"][-2] > 0.1 and rank["rates"][-1] == pytest.approx(0)


def test_accelerate_splits_and_dispatches_batches(two):
    expected = [it["steps"] for it in two("accelerate", SCHEDULER)]
    assert [it["steps"] for it in two("split", "len(loader) was 4, and is 8")] == expected
    assert two("dispatch") == two("evaluation resumed") == [list(range(ROWS))] * 2
    for first, second in two("stream"), two("sharded stream"):
        # Accelerate fills the last step with rows of the first.
        assert set(first + second) == set(range(ROWS)) and len(first + second) < ROWS + 8
    assert all("must not be divided again" in refusal for refusal in two("divide again"))


def test_accelerate_gathers_each_row_once_and_in_order(folder):
    three = run_ranks(folder, 3)
    assert three("gather") == [list(range(ROWS))] * 3
    for name in "gather shuffled", "gather padded":
        assert [sorted(rows) for rows in three(name)] == [list(range(ROWS))] * 3


def test_the_hugging_face_trainer(folder, two):
    ranks = two("hugging face")
    assert all(it["predictions"] == list(range(ROWS)) for it in ranks)
    for epoch in range(3):
        seen = [row for it in ranks for rows in it["steps"][8 * epoch :][:8] for row in rows]
        # The model cannot see `pad` here, so the one row of filler counts.
        assert sorted(seen) == sorted(order(folder, epoch) + order(folder, epoch)[:1])
    for name in "hugging face resumed", "hugging face prepared":
        assert [it["steps"] for it in two(name)] == [it["steps"][12:] for it in ranks]


def test_workers_take_turns_at_the_same_batches(folder, two):
    loader = runs.shuffled(folder)
    expected = [list(map(runs.real_rows, loader)) for _ in range(2)]
    assert runs.in_workers(folder, "fork") == expected
    assert runs.in_workers(folder, "fork", persistent=True) == expected
    for epochs, steps in zip(two("workers"), two("fit", PEEK), strict=True):
        assert epochs == [[rows for at, rows in steps if at == epoch] for epoch in range(2)]


def assert_each_row_once(*ranks):
    assert [sorted(rows_of(epoch, *ranks)) for epoch in range(3)] == [list(range(ROWS))] * 3


def test_lightning_resumes_a_grouped_order_with_any_budget(folder, grouped):
    assert_each_row_once(grouped)
    resume = folder / "grouped/step=3.ckpt"
    assert runs.fit(folder / "grouped", resume=resume) == grouped[3:]
    for size in 2, 9:
        assert_each_row_once(grouped[:3], runs.fit(folder / "grouped", size, resume=resume))


def test_lightning_overfits_the_same_grouped_rows(folder):
    steps = runs.fit(folder / "grouped", overfit_batches=2)
    stored = runs.dataset(folder / "grouped").loader(max_tokens=32, group_by_length="ids")
    assert steps == [[at, stored.rows_at(step).tolist()] for at in range(3) for step in range(2)]


def test_workers_take_turns_at_grouped_batches(folder, grouped):
    expected = [[rows for at, rows in grouped if at == epoch] for epoch in range(2)]
    assert runs.in_workers(folder / "grouped", "fork") == expected
    assert runs.in_workers(folder / "grouped", "fork", persistent=True) == expected


def test_two_ranks_take_a_grouped_order(two, grouped):
    assert_each_row_once(grouped[:3], *two("grouped fit"))
    ranks = [it["steps"] for it in two("grouped accelerate", SCHEDULER)]
    assert_each_row_once(*ranks)
    rest = [steps[len(steps) // 3 + 3 :] for steps in ranks]
    for name in "grouped load", "grouped skip":
        assert [it["steps"] for it in two(name, SCHEDULER)] == rest
    assert [it["steps"] for it in two("grouped split", "len(loader) was")] == ranks
    assert [sorted(rows) for rows in two("grouped gather")] == [list(range(ROWS))] * 2
    rest = [it["steps"][2:] for it in two("grouped hugging face")]
    assert [it["steps"] for it in two("grouped hugging face resumed")] == rest


class MadeInWorker(torch.utils.data.IterableDataset):
    def __init__(self, folder):
        self.folder = folder

    def __iter__(self):
        return map(runs.real_rows, runs.shuffled(self.folder))


def test_workers_that_would_repeat_rows_or_orders_say_so(folder):
    for rows, way_out in [
        (MadeInWorker(folder), "__init__"),
        (runs.Stream(runs.shuffled(folder)), "set_epoch"),
        (runs.Stream(runs.shuffled(folder, rank=0, world_size=2)), "leave that out"),
    ]:
        batches = iter(torch.utils.data.DataLoader(rows, batch_size=None, num_workers=2))
        with pytest.raises(rowmap.RowmapWarning, match=way_out):
            list(batches)
        batches._shutdown_workers()


def test_a_batch_sampler_is_never_divided_and_can_be_skipped(folder):
    from accelerate import skip_first_batches

    lists = [[5, 1], [7], [0, 2, 9], [3]]
    loader = rowmap.torch.Loader(runs.dataset(folder), batch_sampler=lists)
    assert list(map(runs.real_rows, skip_first_batches(loader, 2))) == lists[2:]
    outer = torch.utils.data.DataLoader(runs.Stream(loader), batch_size=None, num_workers=2)
    assert list(outer) == lists
    model = runs.lightning_module()
    runs.lightning_trainer(folder, max_epochs=2).fit(model, pickle.loads(pickle.dumps(loader)))
    assert [rows for _, rows in model.steps] == lists * 2
