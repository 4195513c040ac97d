"""`rowmap.torch.Dataset` under collate functions, and under the Hugging Face Trainer."""

import copy
import pickle

import numpy as np
import pytest

import rowmap

torch = pytest.importorskip("torch")
DataLoader, default_collate = torch.utils.data.DataLoader, torch.utils.data.default_collate
ROWS = 12


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """A row's tokens are all its number plus 2, after the padding's and the mask's."""
    rows = [
        {
            "input_ids": np.full(1 + n % 3, n + 2, "u2"),
            "labels": np.full(1 + n % 2, n + 2, "i4"),
            "label": n % 2,
            "n": n,
            "text": str(n),
        }
        for n in range(ROWS)
    ]
    return rowmap.ingest(rows, tmp_path_factory.mktemp("collators") / "cache")


@pytest.fixture(scope="module")
def transformers():
    return pytest.importorskip("transformers")


@pytest.fixture(scope="module")
def tokenizer(transformers):
    from tokenizers import Tokenizer, models

    words = ["[PAD]", "[MASK]", *map(str, range(ROWS))]
    model = models.WordLevel({word: at for at, word in enumerate(words)}, "[PAD]")
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=Tokenizer(model), pad_token="[PAD]", mask_token="[MASK]"
    )


def collated(ds, collate):
    return next(iter(DataLoader(rowmap.torch.Dataset(ds), 3, collate_fn=collate)))


def extended(rows):
    kept = alias = []
    kept += rows
    return alias


@pytest.mark.parametrize(
    "use",
    [
        list,
        tuple,
        copy.copy,
        copy.deepcopy,
        extended,
        lambda rows: [] + rows,
        lambda rows: rows + [],
        lambda rows: [*rows],
        lambda rows: rows[:],
        lambda rows: reversed([rows.pop() for _ in range(3)]),
        lambda rows: list(reversed(rows))[::-1],
        lambda rows: pickle.loads(pickle.dumps(rows)),
        lambda rows: np.array(rows, dtype=object),
    ],
)
def test_the_rows_are_a_list_in_every_use(ds, use):
    rows = rowmap.torch.Dataset(ds.select("n", "text")).__getitems__([4, 2, 7])
    assert isinstance(rows, list) and len(rows) == 3
    assert [(row["n"], row["text"]) for row in use(rows)] == [(4, "4"), (2, "2"), (7, "7")]


@pytest.mark.parametrize("at", [0, 1, -1])
def test_an_edit_to_a_row_is_never_lost(ds, at):
    def edited(edit):
        return collated(ds, lambda rows: (edit(rows[at]), default_collate(rows))[1])

    assert edited(lambda row: row.update(text="new"))["text"][at] == "new"
    assert edited(lambda row: row.update(n=torch.tensor(99)))["n"][at] == 99
    assert edited(lambda row: row["n"].fill_(99))["n"][at] == 99
    assert edited(lambda row: row["input_ids"].resize_(0))["input_ids"].lengths[at] == 0


@pytest.mark.filterwarnings("ignore:Sparse CSR")
def test_an_edit_in_place_to_a_sparse_row_is_kept(read):
    def double_first(rows):
        rows[0]["data"].mul_(2)
        return default_collate(rows)

    batch = collated(read("0 1:7\n0 2:5\n", format="libsvm"), double_first)
    assert batch["data"].values().tolist() == [14, 5]


def test_a_look_at_the_first_row_keeps_the_batch(ds):
    batch = collated(ds, lambda rows: default_collate(rows) if "n" in rows[0] else None)
    assert (batch.pad, batch.indices.tolist()) == (0, [0, 1, 2])


@pytest.mark.filterwarnings("ignore:Creating a tensor from a list")
def test_the_collators_of_transformers(ds, transformers, tokenizer):
    padded = [[2, 0, 0], [3, 3, 0], [4, 4, 4]]
    batch = collated(ds.select("n", "label", "text"), transformers.default_data_collator)
    assert (batch["n"].tolist(), batch["labels"].tolist()) == ([0, 1, 2], [0, 1, 0])
    batch = collated(
        ds.select("input_ids", "label"), transformers.DataCollatorWithPadding(tokenizer)
    )
    assert (batch["input_ids"].tolist(), batch["labels"].tolist()) == (padded, [0, 1, 0])
    causal = transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False)
    assert collated(ds.select("input_ids"), causal)["labels"][1].tolist() == [3, 3, -100]
    masked = transformers.DataCollatorForLanguageModeling(tokenizer, mlm_probability=1.0)
    assert collated(ds.select("input_ids"), masked)["labels"][1].tolist() == [3, 3, -100]
    pairs = transformers.DataCollatorForSeq2Seq(tokenizer)
    batch = collated(ds.select("input_ids", "labels"), pairs)
    assert batch["input_ids"].tolist() == padded
    assert batch["labels"].tolist() == [[2, -100], [3, 3], [4, -100]]


def test_the_trainer_resumes_within_an_epoch(ds, transformers, tokenizer, tmp_path):
    pytest.importorskip("accelerate")
    # The Trainer removes `n` and `text`, which the model does not take.
    dataset = rowmap.torch.Dataset(ds.select("input_ids", "label", "n", "text"))

    def train(**options):
        config = transformers.BertConfig(
            vocab_size=ROWS + 2,
            hidden_size=4,
            num_hidden_layers=1,
            num_attention_heads=1,
            intermediate_size=4,
        )
        model, seen = transformers.BertForSequenceClassification(config), []
        model.register_forward_pre_hook(
            lambda _, __, inputs: seen.extend((inputs["input_ids"][:, 0] - 2).tolist()),
            with_kwargs=True,
        )
        arguments = transformers.TrainingArguments(
            tmp_path,
            per_device_train_batch_size=3,
            num_train_epochs=3,
            save_steps=5,
            use_cpu=True,
            report_to="none",
            disable_tqdm=True,
        )
        collator = transformers.DataCollatorWithPadding(tokenizer)
        transformers.Trainer(model, arguments, collator, dataset).train(**options)
        return seen

    whole = train()
    epochs = [tuple(whole[start : start + ROWS]) for start in range(0, len(whole), ROWS)]
    assert len(set(epochs)) == 3 and all(sorted(it) == list(range(ROWS)) for it in epochs)
    assert train(resume_from_checkpoint=tmp_path / "checkpoint-5") == whole[15:]


def test_the_trainer_keeps_a_batchs_attributes(ds, transformers, tmp_path):
    pytest.importorskip("accelerate")
    arguments = transformers.TrainingArguments(tmp_path, use_cpu=True, report_to="none")
    trainer = transformers.Trainer(torch.nn.Linear(1, 1), arguments)
    batch = trainer._prepare_input(list(rowmap.torch.Loader(ds, 8, last="pad"))[-1])
    assert (batch.pad, batch.indices[:4].tolist(), batch.nulls) == (4, [8, 9, 10, 11], {})
