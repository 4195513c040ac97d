"""No message says "1 rows"."""

import re

import numpy as np
import pytest

import rowmap

WRONG = re.compile(
    r"(?<![\d.,])1 (\w+ )?(row|file|field|part|shard|label|step|batche|byte|bool)s\b"
)


def test_the_commands_on_one_row(tmp_path, cli):
    (tmp_path / "a.csv").write_text("x,y\n1,2\n,\n3\n")
    (tmp_path / "b.csv").write_text("x\n1\n")
    rowmap.ingest({"data": np.zeros((1, 2, 2), "u1"), "bytes": [b"a"]}, tmp_path / "image")
    text = ""
    for words in [
        "ingest a.csv -o c --header yes --on-error skip",
        "ingest a.csv -o c --append",
        *(f"{command} c" for command in ["info", "head", "stats", "verify", "repair", "gc"]),
        "head image",
        "sample image --png sheet.png",
        "export c -o c.npz",
    ]:
        done = cli(*words.split(), cwd=tmp_path)
        text += done.stdout + done.stderr
    text += cli("ingest", "b.csv", "-o", "d", "--label", "z", cwd=tmp_path, status=2).stderr
    assert "1 bad row was" in text and "is intact: 1 row," in text
    assert not WRONG.search(text), text


def test_python_on_one_row(cache, tmp_path):
    ds = rowmap.ingest({"x": [1]}, cache)
    messages = [repr(ds), repr(ds.loader(1))]
    for mistake in [
        lambda: ds[1],
        lambda: ds[2**70],
        lambda: ds[True],
        lambda: ds.take([5]),
        lambda: ds.subset([0.5]),
        lambda: ds.loader(1).rows_at(1),
        lambda: rowmap.ingest({"x": [1, 2], "y": [1]}, tmp_path / "other"),
        lambda: rowmap.metrics.Accuracy().update([1], [1], pad=2),
    ]:
        with pytest.raises(rowmap.Error) as error:
            mistake()
        messages.append(str(error.value))
    assert [it for it in messages if WRONG.search(it) or " 1 " not in it.replace("(", " ")] == []
