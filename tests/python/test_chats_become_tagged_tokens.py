"""The chat example tags the right rows with the right tokens, and a second run computes nothing."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

import rowmap

EXAMPLE = Path(__file__).parents[2] / "examples/chat_tokens.py"
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"


def chat(*contents):
    roles = ["system", *["user", "assistant"] * len(contents)]
    return [dict(role=role, content=it) for role, it in zip(roles, contents, strict=False)]


@pytest.mark.slow
def test_chats_are_tokenized_deduplicated_and_tagged(tmp_path):
    hub, tokenizers = pytest.importorskip("huggingface_hub"), pytest.importorskip("tokenizers")
    tokenizer = tokenizers.Tokenizer.from_file(hub.hf_hub_download(MODEL, "tokenizer.json"))
    train = [
        chat("Be brief.", "What is 2 + 2?", "Four."),
        chat("Be brief.", "Name a colour.", "Red."),  # the test set asks this
        chat("Be brief.", "Où est Zürich? 🙂", "En Suisse.\nAu nord."),
        chat("Be kind.", "what  is 2 + 2? ", "It is four."),  # as row 0
        chat("Be brief.", "What is 2 + 2?", "Four.", "Sure?", "Yes."),
        chat("Be brief.", "Name a color.", "Red."),
        chat("Be brief.", "Où est Zürich? 🙂", "En Suisse.\nAu nord."),  # as row 2
    ]
    test = [chat("Answer.", "NAME a colour."), chat("Answer.", "Sure?", "No.")]
    for name, chats in ("train", train), ("test", test):
        lines = [json.dumps({"id": at, "messages": it}) for at, it in enumerate(chats)]
        (tmp_path / f"{name}.jsonl").write_text("\n".join(lines))

    def run():
        command = [sys.executable, EXAMPLE, "train.jsonl", "test.jsonl", "--workers=2"]
        output = subprocess.check_output(command, cwd=tmp_path, text=True, timeout=300)
        return output, {path: path.stat().st_mtime_ns for path in tmp_path.rglob("*")}

    output, written = run()
    assert run() == (output, written)

    kept = rowmap.open(tmp_path / "chat-tokens.rowmap", tag="v1")
    assert kept.source_rows.tolist() == [0, 2, 4, 5]
    total = 0
    for row, number in zip(kept, kept.source_rows, strict=True):
        # The model's template is ChatML.
        tokens, labels = [], []
        for turn in train[number]:
            head = tokenizer.encode(f"<|im_start|>{turn['role']}\n").ids
            body = tokenizer.encode(f"{turn['content']}<|im_end|>\n").ids
            tokens += head + body
            labels += [-100] * len(head)
            labels += body if turn["role"] == "assistant" else [-100] * len(body)
        assert (row["input_ids"].tolist(), row["labels"].tolist()) == (tokens, labels)
        total += len(tokens)
    assert output == f"v1: 4 of 7 chats, {total} tokens\n"
