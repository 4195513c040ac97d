"""What datasets, statistics, batches and loaders show of themselves, as text and as HTML."""

import base64
import datetime
import io
import json
import pickle
import re
from html.parser import HTMLParser

import numpy as np
import pyarrow as pa
import pytest
import scipy.sparse
from PIL import Image
from proxy import refuse

import rowmap

TAGS = {"b", "bdi", "br", "code", "div", "i", "img", "span", "table", "tbody", "td", "th"}
TAGS |= {"thead", "tr"}
ATTRIBUTES = {"alt", "class", "dir", "height", "src", "style", "width"}
HOSTILE = "<script>&lt;$x$ \\(y\\)\u202e\x1b\u200f"
SPELT = "<script>&lt;$x$ \\(y\\)\\u{202e}\\u{1b}\\u{200f}"


class Page(HTMLParser):
    """The HTML of an object, which must be well formed and inert."""

    def __init__(self, shown):
        super().__init__()
        self.html, self.text = shown._repr_html_(), ""
        self.rows, self.files, self._open = [], [], []
        self.feed(self.html)
        assert not self._open

    def handle_starttag(self, tag, attributes):
        attributes = dict(attributes)
        assert tag in TAGS and attributes.keys() <= ATTRIBUTES
        assert not re.search(r"(^|;)color:|url", attributes.get("style", ""))
        if tag == "img":
            kind, data = attributes["src"].split(";base64,")
            assert kind in ("data:image/png", "data:image/jpeg", "data:image/svg+xml")
            self.files.append(base64.b64decode(data, validate=True))
        elif tag == "br":
            self.handle_data(" ")
        else:
            self._open.append(tag)
        if tag == "tr":
            self.rows.append([])
        elif tag in ("td", "th"):
            self.rows[-1].append("")

    def handle_endtag(self, tag):
        assert self._open.pop() == tag

    def handle_data(self, data):
        # A typesetter looks for delimiters within one piece of text.
        assert len(data) == 1 or not re.search(r"[$\\]", data)
        self.text += data
        if "tr" in self._open:
            self.rows[-1][-1] += data

    def column(self, at=0):
        return [row[at + 1] for row in self.rows[1:]]

    def pictures(self):
        return [np.asarray(Image.open(io.BytesIO(file)), int) for file in self.files]


def png(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "png")
    return file.getvalue()


NOON = datetime.datetime(2024, 2, 29, 12, 30)
CELLS = [
    (pa.array([2**63 - 1, None]), ["9223372036854775807", "null"]),
    (np.float32([0.1, np.nan, -np.inf, 1e30]), ["0.1", "NaN", "-inf", "1e30"]),
    (np.array([True, False]), ["true", "false"]),
    (np.arange(4).reshape(1, 2, 2), ["[[0, 1], [2, 3]]"]),
    (np.arange(15).reshape(1, 3, 5), ["[[0, 1, 2, 3, 4], [5, 6, 7, …]]"]),
    (np.zeros((1, 256), "f4"), ["[0, 0, 0, 0, 0, 0, 0, 0, …]"]),
    (pa.array([[7], [], None]), ["[7] (1 item)", "[] (0 items)", "null"]),
    (["a\nb", "", None, "€" * 999], ["a\\nb", "empty", "null", "€" * 160 + "… (2,997 bytes)"]),
    ([b"\0\xff", b"a" * 9], ["00 ff (2 bytes)", "61 61 61 61 61 61 61 61… (9 bytes)"]),
    (scipy.sparse.csr_array([[0, 1.5], [0, 0]]), ["{1: 1.5} (1 value)", "{} (0 values)"]),
    (pa.array([NOON]), ["1709209800000000"]),
    (
        pa.array([[{"a": "b", "at": NOON, "on": NOON.date()}], None]),
        ['[{a: "b", at: 2024-02-29 12:30:00, on: 2024-02-29}]', "null"],
    ),
    (pa.array([["x" * 999] * 9]), ['["' + "x" * 158 + "…"]),
]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
@pytest.mark.parametrize(("values", "expected"), CELLS)
def test_each_kind_of_cell(cache, store, values, expected):
    ds = rowmap.ingest({"x": values}, cache, store=store)
    assert Page(ds).column() == expected
    both = rowmap.concat(ds.subset(slice(None, None, -1)), ds)
    assert Page(both).column() == expected[::-1] + expected
    assert Page(ds.subset([])).column() == []
    Page(ds.stats(bins=3, quantiles=[0.5]))
    Page(ds.subset([]).stats(bins=3))


def test_classes_and_packed_fields_have_their_names(read):
    ds = read("a,b,kind\n1,2,dog\n3,4.5,cat\n", label="kind")
    assert Page(ds).rows == [
        ["", "a data[0]", "b data[1]", "label i64"],
        ["0", "1", "2", "dog (1)"],
        ["1", "3", "4.5", "cat (0)"],
    ]
    assert "label has 2 classes: cat, dog" in Page(ds).text
    assert Page(ds.stats("label")).rows[1][:3] == ["cat (0)", "1", "50.0%"]


def test_windows_tags_and_added_columns(cache):
    ds = rowmap.ingest({"x": [list(range(30)), [1], [2]]}, cache)
    assert Page(ds.windows("x", 10)).column()[1] == "[10, 11, 12, 13, 14, 15, 16, 17, …]"
    ds.subset([2, 0]).add_columns({"y": ["two", "none"]}).tag("some")
    assert Page(rowmap.open(cache)).column(1) == ["none", "null", "two"]
    tagged = rowmap.open(cache, tag="some")
    assert Page(tagged).column(1) == ["two", "none"]
    assert repr(tagged).startswith(f'Dataset(2 rows in the tag "some" of {cache}, ')


def test_thumbnails_have_the_pictures(cache):
    red, mask = np.full((20, 40, 3), [200, 0, 0], np.uint8), np.zeros((20, 40), np.int32)
    mask[:, 20:] = 1
    columns = {"file": png(red), "hwc": red, "chw": red.transpose(2, 0, 1), "mask": mask}
    columns["boxes"] = np.float32([[0, 0, 20, 20]])
    *reds, colored = Page(rowmap.ingest([columns], cache)).pictures()
    assert [it.shape for it in reds] == [(80, 160, 3)] * 3
    assert all(abs(it[40, 120] - [200, 0, 0]).max() < 4 for it in reds)
    assert [bool(it[40, 0, 1] > 100) for it in reds] == [True, False, False], "the box's edge"
    assert colored[40, 40].max() < 4 and colored[40, 120].max() > 200


def test_a_broken_image_is_a_note(cache):
    good = png(np.zeros((9, 9), np.uint8))
    page = Page(rowmap.ingest({"data": [good, good[:40], None]}, cache))
    assert [it.strip() for it in page.column()] == ["9×9", "unreadable", "null"]
    assert len(page.files) == 1 and "row 1 of data: " in page.text


def overwrite(cache, *marks):
    """Damages the stored blocks that hold these bytes."""
    (shard,) = cache.glob("shards/*.arrow")
    data = shard.read_bytes()
    assert all(mark in data for mark in marks)
    for mark in marks:
        data = data.replace(mark, b"?" * len(mark))
    shard.chmod(0o644)
    shard.write_bytes(data)


def test_only_what_is_shown_is_read(cache):
    # Every read is verified, so reading any of the marks would leave a note.
    texts = ["x" * 9000 + "TAIL" + "x" * 9000] * 10 + ["LATER" + "x" * 9000] * 5
    images = np.zeros((15, 128, 128), np.uint8)
    images[5:, 64, :5] = list(b"UNDER")
    rowmap.ingest({"text": texts, "image": images}, cache)
    overwrite(cache, b"TAIL", b"LATER", b"UNDER")
    ds = rowmap.open(cache)
    for view in ds, ds.select("text"), ds.subset([4, 2]), rowmap.concat(ds, ds):
        assert "unreadable" not in Page(view).text
    page = Page(ds.subset([0, 12]))
    assert page.rows[2][1:] == ["unreadable"] * 2 and len(page.files) == 1
    assert page.rows[1][1].startswith("xxx") and 'is damaged, column "image"' in page.text


def test_a_lost_shard_is_a_note(cache):
    rowmap.ingest({"x": [1, 2]}, cache)
    (shard,) = cache.glob("shards/*.arrow")
    shard.unlink()
    ds = rowmap.open(cache)
    assert Page(ds).column() == ["unreadable"] * 2 and shard.name in Page(ds).text
    assert "2 rows" in repr(ds) and "'x'" in repr(ds["x"])


def test_a_cache_in_a_bucket_shows_its_url_and_is_asked_once_if_it_refuses(
    cache, bucket, proxy, tmp_path
):
    rowmap.ingest({"x": [1, 2], "y": [3, 4]}, cache)
    url = bucket.upload(cache)
    ds = rowmap.open(url, local=tmp_path / "local")
    proxy.inject(refuse(403, "AccessDenied"))
    proxy.clear()
    assert repr(ds).startswith(f"Dataset(2 rows in {url}, ") and not proxy.asked()
    assert Page(ds).rows[1][1:] == ["unreadable"] * 2 and len(proxy.asked()) <= 2
    proxy.release()
    assert Page(ds).column(1) == ["3", "4"] and url in Page(ds).text


@pytest.mark.filterwarnings("ignore:there is only one class")
def test_users_text_stays_text(tmp_path):
    name = HOSTILE[:-2]
    table = {name: [HOSTILE], "label": [name], "nested": [[{name: name}]]}
    ds = rowmap.ingest(pa.table(table), tmp_path / name, label="label")
    page, stats = Page(ds), Page(ds.stats())
    assert page.column(ds._native.names().index(name)) == [SPELT]
    assert page.text.count(SPELT[:-14]) == 8 and stats.text.count(SPELT[:-14]) == 3
    texts = map(repr, (ds, ds[name], ds["label"], ds[:], ds.loader(transforms={"label": []})))
    for text in page.html, stats.html, *texts:
        assert not re.search("[\x1b\u202e\u200f]", text)


def test_the_size_is_bounded(tmp_path):
    columns = {f"{at}{'n' * 99}": np.arange(12.0) for at in range(1000)}
    wide = rowmap.ingest(columns, tmp_path / "wide")
    assert "980 more columns" in Page(wide).text and len(Page(wide).html) < 50_000
    assert len(repr(wide)) < 2000 and len(repr(wide[:])) < 4000
    assert "and 10 more columns" in Page(wide.select(list(columns)[:30]).stats()).text

    names = [f"class {at}" for at in range(20_000)]
    many = rowmap.ingest({"label": names}, tmp_path / "many", label="label")
    assert "20,000 classes" in Page(many).text and len(repr(many["label"])) < 200
    assert "19,980 more" in Page(many.stats("label")).text
    assert len(Page(many).html + Page(many.stats("label")).html) < 30_000

    huge = rowmap.ingest({"image": np.zeros((1, 6000, 6000), np.uint8)}, tmp_path / "huge")
    assert Page(huge).column() == ["34.3 MiB, too large to show"]


@pytest.mark.parametrize("kind", ["dense", "sparse", "bytes"])
def test_histograms_are_numpys(cache, kind):
    values = np.random.default_rng(0).normal(size=(500, 4))
    values[::3, 0], values[:, 1] = 0, 7
    if kind == "bytes":
        values = (values * 50).astype(np.int8)
    else:
        values[:3, 2], values[:, 3] = [np.inf, -np.inf, np.nan], np.nan
    given = scipy.sparse.csr_array(values) if kind == "sparse" else values
    stats = rowmap.ingest({"x": given}, cache, shard_size=4096).stats("x", bins=7)
    for (counts, edges), field in zip(stats.histograms, values.T, strict=True):
        expected = np.histogram(field[np.isfinite(field)].astype(float), 7)
        assert (counts.tolist(), edges.tolist()) == tuple(it.tolist() for it in expected)
    assert len(Page(pickle.loads(pickle.dumps(stats))).files) == 4 and "█" in str(stats)


def test_a_histogram_is_made_only_if_it_is_asked_for(cache, cli):
    ds = rowmap.ingest({"x": [-1.7e308, 1, 1.7e308]}, cache)
    assert ds.stats("x").histograms == [] and "bins=" in Page(ds.stats("x")).text
    assert "histograms" not in cli("stats", cache, "--json").stdout
    (found,) = json.loads(cli("stats", cache, "--json", "--bins", 2).stdout)["columns"]
    assert found["histograms"] == [{"edges": [-1.7e308, 0, 1.7e308], "counts": [1, 2]}]
    for bins in 0, -1, 2**40, "auto":
        with pytest.raises(rowmap.UsageError, match="bins"):
            ds.stats("x", bins=bins)


def test_reprs(cache, tmp_path):
    columns = {"label": ["b", "a", "b"], "ids": [[1, 2], None, [3]], "text": ["p", "q", "r"]}
    ds = rowmap.ingest(columns, cache, label="label").select("label", "ids", "text")
    types = '"label": i64 of 2 classes, "ids": ragged i64, "text": text'
    assert repr(rowmap.open(cache)).startswith(f"Dataset(3 rows in {cache}, ")
    assert repr(ds) == f"Dataset(3 rows in a view of {cache}, {types})"
    assert "a view of 2 caches" in repr(rowmap.concat(ds, rowmap.ingest(ds, tmp_path / "copy")))
    assert repr(ds["label"]) == "Column('label', tensor of int64, shape (3,), 2 classes: 'a', 'b')"
    assert repr(ds[:]).splitlines() == [
        "Batch(3 rows, 3 columns)",
        "  'label'  int64[3]: 1, 0, 1",
        "  'ids'    ragged, int64[3] in all, 1 null: 1, 2, 3",
        "  'text'   list of 3: 'p', 'q', 'r'",
    ]
    assert repr(rowmap.Batch({1: None})) == "Batch(1 column)\n  1  None"
    assert repr(rowmap.verify(cache)).startswith(f"{cache} is intact: 3 rows")

    loader = ds.loader(1, shuffle=True, seed=5, rank=1, world_size=2)
    next(iter(loader))
    assert repr(loader) == (
        "Loader(2 batches of 1 from 3 rows, shuffled with seed 5, rank 1 of 2, "
        "epoch 0 at position 2)"
    )
    mixture = rowmap.Mixture({"x": ds, "y": ds}, {"x": 3, "y": 1})
    assert (
        repr(mixture) == f'Mixture(2 sources (75.0% "x" of 3 rows, 25.0% "y" of 3 rows), {types})'
    )
    next(iter(loader := mixture.loader(4)))
    assert repr(loader) == (
        "MixtureLoader(batches of 4 without end, 75.0% 'x' at epoch 1.00, "
        "25.0% 'y' at epoch 0.33, shuffled with seed 0, position 4)"
    )


def test_torch_reprs(cache):
    pytest.importorskip("torch")
    ds = rowmap.ingest({"x": [1, 2, 3]}, cache)
    loader = rowmap.torch.Loader(ds, 2, device="meta", last="pad")
    assert repr(loader) == "rowmap.torch.Loader(2 batches of 2 from 3 rows, on meta, epoch 0)"
    assert repr(list(loader)[1]).splitlines() == [
        "Batch(2 rows, 1 of them filler, 1 column)",
        "  'x'  torch.int64[2] on meta",
    ]
    loader = rowmap.torch.Loader(rowmap.Mixture({"a": ds}, {"a": 1}), 2, shuffle=False)
    assert repr(next(iter(loader))).endswith("torch.int64[2]: 1, 2")
    assert repr(loader).startswith("rowmap.torch.MixtureLoader(batches of 2 without end, 100.0%")
