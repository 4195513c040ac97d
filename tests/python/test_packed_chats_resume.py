"""The chat example learns only from answers, and a killed run resumes with the same tokens."""

import json
import re
import runpy
from pathlib import Path

import isolation
import numpy as np
import pytest

STEPS = 15


@pytest.mark.slow
def test_a_killed_run_sees_the_tokens_of_an_unbroken_one(tmp_path, monkeypatch):
    torch, transformers = pytest.importorskip("torch"), pytest.importorskip("transformers")
    tokenizer = transformers.AutoTokenizer.from_pretrained("HuggingFaceTB/SmolLM2-135M-Instruct")
    tokenizer.save_pretrained(tmp_path / "tiny")
    sizes = dict(hidden_size=16, intermediate_size=32, num_hidden_layers=1, num_attention_heads=2)
    config = transformers.LlamaConfig(vocab_size=len(tokenizer), tie_word_embeddings=True, **sizes)
    torch.manual_seed(0)
    transformers.LlamaForCausalLM(config).save_pretrained(tmp_path / "tiny")
    with open(tmp_path / "chats.jsonl", "w") as file:
        for number in range(60):
            turns = [("system", "Agree."), ("user", f"Is {number} small?"), ("assistant", "It is.")]
            turns += [("user", "Sure?"), ("assistant", "Yes.")] * (number % 3 == 0)
            print(json.dumps({"messages": [dict(role=r, content=c) for r, c in turns]}), file=file)
    held_out = json.dumps({"messages": [dict(role="user", content="Why?")]})
    (tmp_path / "test.jsonl").write_text(f"{held_out}\n" * 2)
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr("sys.argv", ["", "chats.jsonl", "test.jsonl", "--model=tiny"])
    runpy.run_path(str(Path(__file__).parents[2] / "examples/chat_tokens.py"))

    options = f"--model=tiny --length=96 --batch-size=1 --lr=0.05 --save-every=5 --steps={STEPS}"
    driver = Path(__file__).with_name("chat_runs.py")
    environment = dict(CUDA_VISIBLE_DEVICES="", OMP_NUM_THREADS="1", HF_HUB_OFFLINE="1")
    arguments = "chat-tokens.rowmap", *options.split()
    output = isolation.python(driver, *arguments, cwd=tmp_path, **environment)

    def seen(run, rank):
        return list(map(json.loads, (tmp_path / f"{run}-{rank}.jsonl").read_text().splitlines()))

    for rank in 0, 1:
        unbroken = seen("unbroken", rank)
        assert len(unbroken) == STEPS
        assert seen("killed", rank) == unbroken[:7] and seen("resumed", rank) == unbroken[5:]
    weights = [torch.load(tmp_path / f"{it}.pt")[1]["model"] for it in ("unbroken", "broken")]
    torch.testing.assert_close(*weights)
    assert f"step {STEPS}, epoch 1" in output
    assert float(re.findall(r"loss=([\d.]+)", output)[-1]) < np.log(len(tokenizer)) / 3

    rows = [
        step
        for steps in zip(seen("unbroken", 0), seen("unbroken", 1), strict=True)
        for step in steps
    ]
    texts = [tokenizer.decode(row["input_ids"][0]) for row in rows]
    asked = re.findall(r"Is (\d+) small", "".join(texts[:16]))
    assert len(asked) == len(set(asked)) > 2 * 16
    for row, text in zip(rows, texts, strict=True):
        learnt = tokenizer.decode([it for it in row["labels"][0] if it != -100])
        assert learnt == "".join(re.findall(r"assistant\n(.*\n)", text)) != ""
