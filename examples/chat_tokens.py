"""Tokenizes chats, leaves out repeated questions and those of a test set, and tags the rest.

python examples/chat_tokens.py train.jsonl test.jsonl --tag v1

Each line has `messages`, a list of objects with a `role` and a `content`. A second run tokenizes
nothing. chat_ddp.py trains on the result.
"""

import argparse

from transformers import AutoTokenizer

import rowmap

parser = argparse.ArgumentParser()
parser.add_argument("train")
parser.add_argument("test")
parser.add_argument("--model", default="HuggingFaceTB/SmolLM2-135M-Instruct")
parser.add_argument("--output", default="chat-tokens.rowmap")
parser.add_argument("--tag", default="v1")
parser.add_argument("--replace", action="store_true", help="move the tag if it has other rows")
parser.add_argument("--workers", type=int, default=0)
args = parser.parse_args()
tokenizer = AutoTokenizer.from_pretrained(args.model)


def tokenize(batch):
    """Labels are the tokens of the assistant's turns, and -100 elsewhere.

    `asked` has the user's turns with case and spaces folded, so it finds a question whatever
    the answer.
    """

    def encode(turns, **options):
        return tokenizer.apply_chat_template(turns, return_dict=False, **options)

    columns = {"input_ids": [], "labels": [], "asked": []}
    for turns in batch["messages"]:
        tokens = encode(turns)
        labels = [-100] * len(tokens)
        for at, turn in enumerate(turns):
            if turn["role"] == "assistant":
                start = len(encode(turns[:at], add_generation_prompt=True))
                end = len(encode(turns[: at + 1]))
                labels[start:end] = tokens[start:end]
        asked = [turn["content"].casefold().split() for turn in turns if turn["role"] == "user"]
        columns["input_ids"].append(tokens)
        columns["labels"].append(labels)
        columns["asked"].append("\n".join(map(" ".join, asked)))
    return columns


def tokenized(source, chats_cache, tokens_cache):
    chats = rowmap.ingest(source, chats_cache).select("messages")
    # rowmap sees an edit of `tokenize`, but not which tokenizer it uses, so that is the key.
    return chats.map(tokenize, tokens_cache, key=args.model, workers=args.workers)


train = tokenized(args.train, "chats.rowmap", args.output)
test = tokenized(args.test, "test-chats.rowmap", "test-tokens.rowmap")
kept = train.unique("asked", against=test)
kept.tag(args.tag, replace=args.replace)
print(f"{args.tag}: {len(kept)} of {len(train)} chats, {kept['input_ids'].lengths.sum()} tokens")
