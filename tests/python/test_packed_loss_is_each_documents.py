"""A model of transformers learns from a packed batch what it would from its documents alone."""

import numpy as np
import pytest

import rowmap

torch = pytest.importorskip("torch")
transformers = pytest.importorskip("transformers")
causal_lm_inputs = rowmap.torch.causal_lm_inputs

FILL = {"input_ids": 0, "labels": -100}
LENGTHS = [5, 17, 1, 9, 30, 2, 12, 45, 3, 7]
#: Large weights make attention sharp, so that a token of another document would show in the loss.
SIZES = dict(vocab_size=64, num_hidden_layers=2, num_attention_heads=2, initializer_range=0.3)


@pytest.fixture(scope="module", params=["llama-sdpa", "llama-eager", "gpt2-sdpa"])
def model(request):
    kind, attention = request.param.split("-")
    more = dict(intermediate_size=32) if kind == "llama" else dict(bos_token_id=0, eos_token_id=0)
    config = transformers.AutoConfig.for_model(kind, hidden_size=16, **SIZES, **more)
    torch.manual_seed(0)
    return transformers.AutoModelForCausalLM.from_config(
        config, attn_implementation=attention
    ).eval()


@pytest.fixture(scope="module")
def ds(tmp_path_factory):
    """Every other document has a prompt, and the rest are trained on from their first token."""
    random, rows = np.random.default_rng(0), []
    for number, n in enumerate(LENGTHS):
        tokens = random.integers(1, 64, n)
        labels = np.where(np.arange(n) < number % 2 * n // 2, -100, tokens)
        rows.append({"input_ids": tokens.astype("u2"), "labels": labels.astype("i2")})
    return rowmap.ingest(rows, tmp_path_factory.mktemp("chats") / "cache")


def one_by_one(model, pieces):
    """The mean loss of a token, with each piece given to the model by itself."""
    total, count = 0, sum((labels[1:] != -100).sum() for _, labels in pieces)
    for piece in pieces:
        tokens, labels = (torch.tensor(it.astype("i8"))[None] for it in piece)
        total += model(input_ids=tokens, labels=labels, num_items_in_batch=int(count)).loss
    return total


def gradient(model, loss):
    return torch.cat([it.ravel() for it in torch.autograd.grad(loss, model.parameters())])


def cut(ds, places, labels="labels"):
    """Pieces of the tokens and their labels, cut at these places of the stream."""
    tokens, labels = (np.split(ds[:][it].values, places) for it in ("input_ids", labels))
    return [piece for piece in zip(tokens, labels, strict=True) if len(piece[0])]


ENDS = np.cumsum(LENGTHS)
CASES = {
    "whole": (lambda ds: ds.packed(48, FILL), lambda ds: cut(ds, ENDS)),
    "split": (
        lambda ds: ds.packed(32, FILL, "split"),
        lambda ds: cut(ds, sorted([*ENDS, ENDS[6] + 32])),
    ),
    "no labels": (
        lambda ds: ds.packed(48, {"input_ids": 0}),
        lambda ds: cut(ds, ENDS, "input_ids"),
    ),
    "windows": (
        lambda ds: ds.windows(list(FILL), 43, boundaries=True),
        lambda ds: cut(ds, sorted([*ENDS, 43, 86, 129]))[:-1],
    ),
}


@pytest.mark.parametrize("case", CASES)
def test_the_loss_and_its_gradient_are_those_of_the_documents(model, ds, case):
    view, pieces = (make(ds) for make in CASES[case])
    (batch,) = rowmap.torch.Loader(view, 100, shuffle=True)
    assert len(batch.indices) > 1 and batch["segment_ids"].max() > 2
    loss, wanted = model(**causal_lm_inputs(batch)).loss, one_by_one(model, pieces)
    torch.testing.assert_close(loss, wanted)
    torch.testing.assert_close(gradient(model, loss), gradient(model, wanted))


def test_each_argument_is_needed(model, ds):
    (batch,) = rowmap.torch.Loader(ds.packed(48, FILL), 100)
    inputs, wanted = causal_lm_inputs(batch), one_by_one(model, cut(ds, ENDS))
    for change in {"labels": batch["labels"].long()}, {"position_ids": None}, {"use_cache": True}:
        assert abs(model(**inputs | change).loss - wanted) > 1e-3, change


def test_no_first_token_is_trained_on_from_the_document_before(model, ds):
    (batch,) = rowmap.torch.Loader(ds.packed(48, {"input_ids": 0}), 100)
    output, ids = model(**causal_lm_inputs(batch)), batch["segment_ids"]
    (slopes,) = torch.autograd.grad(output.loss, output.logits)
    next_is_own = (ids[:, 1:] == ids[:, :-1]) & (ids[:, 1:] > 0)
    assert torch.equal(slopes[:, :-1].any(-1), next_is_own) and not slopes[:, -1].any()


def test_the_trainer_reports_the_loss_of_the_documents(ds, tmp_path):
    pytest.importorskip("accelerate")

    class PackedLoader(rowmap.torch.Loader):
        def __iter__(self):
            return map(causal_lm_inputs, super().__iter__())

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return PackedLoader(ds.packed(48, FILL), 2, shuffle=True)

        def get_eval_dataloader(self, view):
            return PackedLoader(view, 100)

    config = transformers.LlamaConfig(hidden_size=16, intermediate_size=32, **SIZES)
    model = transformers.LlamaForCausalLM(config)
    wanted = pytest.approx(one_by_one(model, cut(ds, ENDS)).item(), 1e-5)
    options = dict(max_steps=1, gradient_accumulation_steps=2, use_cpu=True, report_to="none")
    trainer = Trainer(model, transformers.TrainingArguments(tmp_path, **options))
    assert trainer.evaluate(ds.packed(48, FILL))["eval_loss"] == wanted
    assert trainer.train().training_loss == wanted


def test_flash_attention_gets_the_lengths_that_transformers_would_find(ds):
    from transformers.modeling_flash_attention_utils import (
        FlashAttentionKwargs,
        prepare_fa_kwargs_from_position_ids,
    )

    (batch,) = rowmap.torch.Loader(ds.windows("input_ids", 43, boundaries=True), 100)
    inputs = causal_lm_inputs(batch)
    ends, longest = prepare_fa_kwargs_from_position_ids(batch["position_ids"])
    names = "cu_seq_lens_q", "cu_seq_lens_k", "max_length_q", "max_length_k"
    assert set(names) <= set(FlashAttentionKwargs.__annotations__)
    torch.testing.assert_close([inputs[it] for it in names], [*ends, *map(int, longest)])


def test_a_batch_without_boundaries_is_refused(ds):
    (batch,) = rowmap.torch.Loader(ds.windows("input_ids", 43), 100)
    with pytest.raises(rowmap.UsageError, match="boundaries=True"):
        causal_lm_inputs(batch)
