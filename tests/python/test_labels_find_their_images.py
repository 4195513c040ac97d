"""`--labels` by key, and `--files`. Each image has the grey of its number, to show a wrong join."""

import gzip
import json
import os
import shutil
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from image_sources import column, skipped
from joins import (
    assert_repairs,
    in_own_folder,  # noqa: F401
    ingest,
    is_fresh,
    plain,
    quietly,
    reason_if_release_1_made,
    refusal,
    shades,
    write,
)

import rowmap

ORDER = [3, 10, 1, 2]
SORTED = [1, 10, 2, 3]


@pytest.fixture
def images():
    for number in ORDER:
        write(f"set/img/p{number}.png", plain(number))
    return "set/img"


def table(header, row, order=ORDER, path="t.csv"):
    return write(path, header + "".join(row.format(it) + "\n" for it in order))


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("id,kind\n", "p{0},{0}", {}),
        ("kind,picture\n", "{0},p{0}.png", {}),
        ("id,name,kind\n", "7{0},p{0}.png,{0}", {}),
        (",name,kind\n", "9{0},p{0}.png,{0}", {}),
        ("path,label,note\n", "img/p{0}.png,{0},a", {}),
        ("path,label\n", ".\\img\\p{0}.png,{0}", {}),
        ("\ufeffName;Label\r\n", "p{0}.png;{0}\r", {}),
        ("", "p{0}.png {0}", {}),
        ("", "p{0}.png!{0}", {"delimiter": "!"}),
        ("a\nb\n", "p{0}.png,{0}", {"skip_rows": 2}),
        ("id,kind\n", "p{0},{0}", {"on": "id"}),
        ("", "{0},p{0}", {"on": -1}),
    ],
)
def test_a_key_finds_its_image(images, header, row, options):
    ds = quietly(images, labels=table(header, row), **options)
    assert list(ds.columns) == ["data", "label"]
    assert column(ds, "label") == shades(ds) == SORTED


@pytest.mark.parametrize("kind", ["parquet", "jsonl", "lst", "cache"])
def test_any_table_may_hold_the_keys(images, kind):
    rows = [{"file": f"p{it}.png", "label": it} for it in ORDER]
    pq.write_table(pa.Table.from_pylist(rows), "t.parquet")
    write("t.jsonl", "\n".join(map(json.dumps, rows)))
    table("", "0\t{0}\tp{0}.png", path="t.lst")
    rowmap.ingest(rows, "t.cache")
    assert column(quietly(images, labels=f"t.{kind}"), "label") == SORTED


@pytest.mark.parametrize("name", ["{}", "{:04}"])
def test_numbers_are_keys_if_they_are_exactly_the_stems(name):
    for number in ORDER:
        write(f"img/{name.format(number)}.png", plain(number))
    ds = quietly("img", labels=table("id,y\n", name.replace("{", "{0") + ",{0}"))
    assert column(ds, "label") == shades(ds)


def test_a_label_that_happens_to_be_the_stems_is_no_key():
    for number in range(3):
        write(f"img/{number}.png", plain(number))
    for header, row in [("y\n", "{0}"), ("id,y\n", "x,{0}"), ("label,weight\n", "{0},0.5")]:
        labels = write(
            "t.csv",
            header + "".join(row.format(it).replace("x", f"1{2 - it}") + "\n" for it in (2, 1, 0)),
        )
        assert column(quietly("img", labels=labels), "label") == [2, 1, 0]


def test_a_field_that_nearly_is_the_stems_gets_a_warning(images):
    labels = table("id,y\n", "p{0},{0}", [3, 10, 1, 22])
    assert '--on "id"' in ingest(images, labels=labels)[1]
    assert '1 key has no file: "p22"' in refusal(images, labels=labels, on="id")
    # Row for row, these keys are taken for labels. The error must still point to the join.
    labels = table("code,y\n", "p{0},{0}", [3, 10, 1, 22])
    assert '--on "code"' in refusal(images, labels=labels)


@pytest.mark.parametrize("key", ["id", "code"])
@pytest.mark.parametrize(
    ("order", "fault", "joined"),
    [
        ([3, 10, 1], '1 file has no key: "p2.png"', [1, 10, 3]),
        ([*ORDER, 22], '1 key has no file: "p22"', SORTED),
    ],
)
def test_stems_are_keys_where_the_counts_rule_out_row_for_row(images, key, order, fault, joined):
    labels = table(f"{key},y\n", "p{0},{0}", order)
    assert fault in refusal(images, labels=labels)
    ds, warned = ingest(images, labels=labels, on_error="skip")
    assert column(ds, "label") == shades(ds) == joined and "1 bad row" in warned


def test_numbers_that_are_only_some_of_the_stems_need_a_keys_name():
    for number in ORDER:
        write(f"img/{number}.png", plain(number))
    labels = table("age,y\n", "{0},{0}", [3, 10, 1])
    assert "row for row" in refusal("img", labels=labels, on_error="skip")
    ds, _ = ingest("img", labels=table("id,y\n", "{0},{0}", [3, 10, 1]), on_error="skip")
    assert column(ds, "label") == shades(ds) == [1, 10, 3]


@pytest.mark.parametrize(
    ("header", "row", "options"),
    [
        ("", "p{0}.png,c{0}", {}),
        ("", "p{0}.png,c{0}", {"on": 0}),
        ("", "p{0},c{0}", {}),
        ("", "p{0}.png c{0}", {}),
        ("id,breed\n", "p{0},c{0}", {}),
        ("id,breed\n", "p{0},c{0}", {"on": "id"}),
    ],
)
def test_keys_show_the_form_of_a_table_that_is_all_text(images, header, row, options):
    ds = quietly(images, labels=table(header, row), **options)
    assert [ds.classes[it] for it in ds["label"]] == [f"c{it}" for it in SORTED]


def test_a_fields_name_in_an_option_confirms_a_header_and_its_index_does_not():
    labels = table("text,kind\n", "a{0},c{0}")
    assert len(quietly(labels, label="Kind")) == len(ORDER)
    assert "taken to name the fields" in ingest(labels, label=1)[1]


@pytest.mark.parametrize("row", ["/elsewhere/train/p{0}.png,{0}", "p{0}.jpg,{0}"])
def test_keys_from_another_machine_match_with_a_warning(images, row):
    ds, warned = ingest(images, labels=table("file,y\n", row), on="file")
    assert column(ds, "label") == SORTED and "were ignored" in warned


@pytest.mark.parametrize(
    ("folder", "described"),
    [("test", "/kaggle/input/train"), ("val2017", "train2017"), ("day2", "/elsewhere/day1")],
)
def test_keys_of_another_folder_match_nothing(folder, described):
    for number in ORDER:
        write(f"set/{folder}/{number}.png", plain(number))
        write(f"set/day1/{number}.png", plain(0))
    labels = table("file,y\n", described + "/{0}.png,{0}")
    assert "4 keys have no file" in refusal(f"set/{folder}", labels=labels)
    assert "4 keys have no file" in refusal(labels, files="file", root=f"set/{folder}")


def test_keys_of_the_originals_match_their_copies(images):
    shutil.copytree(images, "copy")
    ds, warned = ingest("copy", labels=table("file,y\n", os.path.abspath(images) + "/p{0}.png,{0}"))
    assert column(ds, "label") == SORTED and "were ignored" in warned


def test_a_named_file_is_not_replaced_by_one_of_another_kind(images):
    assert "4 keys have no file" in refusal(table("clip,y\n", "p{0}.mp3,{0}"), files="clip")


@pytest.mark.parametrize(
    ("header", "row", "has_rival"),
    [
        (",file,label", "{row},{n}.png,1{n}", False),
        (",file,target", "{row},{n}.png,1{n}", False),
        ("id,file,label", "{row},{n}.png,1{n}", False),
        (",name,label", "{row},{n},1{n}", False),
        ("index,name,label", "{row},{n},1{n}", False),
        ("next,id,label", "{next},{n},1{n}", True),
        ("anchor,positive,label", "{n}.png,{next}.png,1{n}", True),
    ],
)
def test_the_best_of_several_fields_that_name_the_files_is_the_key(header, row, has_rival):
    lines = [header]
    for at, number in enumerate([2, 0, 3, 1]):
        write(f"img/{number}.png", plain(number))
        lines.append(row.format(row=at, n=number, next=(number + 1) % 4))
    ds, warned = ingest("img", labels=write("t.csv", "\n".join(lines)))
    assert column(ds, "label") == [10, 11, 12, 13]
    assert ("names the files too" in warned) == has_rival


def test_numeric_fields_fill_the_label_as_they_do_row_for_row(images):
    labels = table("file,a,b\n", "p{0}.png,{0},-1")
    for options in {}, {"on": "file", "label_shape": 2}:
        ds = quietly(images, labels=labels, **options)
        assert column(ds, "label") == [[it, -1] for it in SORTED]
        assert list(ds.columns["label"].fields) == ["a", "b"]


@pytest.mark.parametrize("options", [{}, {"skip_rows": 1}])
def test_a_header_may_lack_the_keys_name(images, options):
    labels = table("4\nBald Hat \n", "p{0}.png -1  {0}")
    ds, _ = ingest(images, labels=labels, **options)
    assert column(ds, "label") == [[-1, it] for it in SORTED]
    assert list(ds.columns["label"].fields) == ["Bald", "Hat"]
    ds, _ = ingest(images, labels=labels, label="Hat", **options)
    assert column(ds, "label") == SORTED and column(ds, "Bald") == [-1] * 4


def test_every_text_flag_reaches_the_table(images):
    ds = quietly(
        images, labels=table("", 'p{0}.png::"a::{0}'), delimiter="::", quote="none", label=2
    )
    assert column(ds, "label") == SORTED and column(ds, "field_1") == ['"a'] * 4


def test_the_other_fields_become_columns(images):
    labels = table("id,age,site,kind,weight\n", "p{0},4{0},s{0},k{0},0.{0}")
    assert "--label" in refusal(images, labels=labels)
    ds = quietly(
        images, labels=labels, label="kind", categorical="site", drop="weight", keep="path,id"
    )
    assert set(ds.columns) == {"data", "path", "label", "id", "age", "site"}
    assert column(ds, "age") == [int(f"4{it}") for it in SORTED]
    assert [ds.classes[it] for it in ds["label"]] == [f"k{it}" for it in SORTED]
    assert column(ds, "id") == [f"p{it}" for it in SORTED]
    like = quietly(images, labels=labels, like=ds)
    assert like.checksum() == ds.checksum()
    assert list(quietly(images, labels=labels, on="id").columns) == [
        "data",
        "age",
        "site",
        "kind",
        "weight",
    ]


def test_a_label_is_picked_from_a_table_that_goes_row_for_row():
    np.save("x.npy", np.zeros((4, 2)))
    labels = table("x|y\n", "{0}|c{0}")
    ds = quietly("x.npy", labels=labels, label="y", delimiter="|")
    assert column(ds, "x") == ORDER and [ds.classes[it] for it in ds["label"]] == [
        f"c{it}" for it in ORDER
    ]
    ds = quietly({"x": [5, 6, 7, 8]}, labels=labels, label="y")
    assert (column(ds, "x"), column(ds, "x.1")) == ([5, 6, 7, 8], ORDER)
    assert "--delimiter does not apply" in refusal("x.npy", labels="x.npy", delimiter="|")
    assert "--on does not apply" in refusal("x.npy", labels=labels, on="x")


def test_every_mismatch_is_counted_and_can_be_skipped(images):
    for name in "a/twin.png", "b/twin.png", "extra.png":
        write(f"{images}/{name}", plain(99))
    labels = write(
        "t.csv",
        "f,y\np3.png,3\np1.png,1\np2.png,2\np2.png,5\nx.png,0\ny.png,0\ntwin.png,0\np10.png,10\n",
    )
    said = refusal(images, labels=labels)
    for part in [
        '1 key is repeated: "p2.png"',
        '2 keys have no file, such as "x.png", "y.png"',
        '1 key matches several files: "twin.png" ("a/twin.png", "b/twin.png")',
        '1 file has no key: "extra.png"',
        "--on-error skip",
    ]:
        assert part in said
    ds, warned = ingest(images, labels=labels, on_error="skip")
    assert column(ds, "label") == shades(ds) == [1, 10, 3]
    assert len(skipped(ds)) == 6 and "6 bad rows" in warned


def test_a_whole_path_outranks_a_name():
    write("img/a.png", plain(1))
    write("img/sub/a.png", plain(2))
    ds = quietly("img", labels=write("t.csv", "f,y\nsub/a.png,2\na.png,1\n"))
    assert column(ds, "label") == shades(ds) == [1, 2]


@pytest.mark.parametrize("store", ["arrow", "parquet"])
def test_bad_images_and_bad_labels_shift_nothing(store):
    numbers = np.random.default_rng(0).permutation(60).tolist()
    for number in numbers:
        write(f"img/{number}.png", b"no" if number % 7 == 0 else plain(number))
    rows = (f"{it}.png,{it},{it}{',more' * (it % 11 == 0)}\n" for it in numbers)
    options = dict(
        labels=write("t.csv", "f,y,z\n" + "".join(rows)),
        label="y",
        on_error="skip",
        store=store,
        shard_size=20_000,
    )
    ds, _ = ingest("img", threads=1, **options)
    assert column(ds, "label") == column(ds, "z") == shades(ds)
    assert sorted(shades(ds)) == [it for it in range(60) if it % 7 and it % 11]
    assert (ds.path / "rowmap.index").read_bytes() == (
        ingest("img", threads=3, **options)[0].path / "rowmap.index"
    ).read_bytes()
    assert_repairs(ds)


def test_a_bad_row_does_not_hide_that_the_others_are_the_stems(images):
    labels = write("t.csv", "id,y\np3,3\np10,10,oops\np2,2\np1,1\n")
    ds, _ = ingest(images, labels=labels, on_error="skip")
    assert column(ds, "label") == shades(ds) == [1, 2, 3]


def test_nested_fields_are_joined_too(images):
    rows = [{"file_name": f"p{it}.png", "y": it, "tags": ["t"] * it, "n": [it]} for it in ORDER]
    ds = quietly(images, labels=write("t.jsonl", "\n".join(map(json.dumps, rows))), label="y")
    assert [ds[row]["tags"] for row in range(4)] == [["t"] * it for it in SORTED]
    assert column(ds, "n") == [[it] for it in SORTED]


def test_a_zip_serves_as_a_folder(images):
    labels = table("id,y\n", "p{0},{0}", path="set/t.csv")
    archive = shutil.make_archive("all", "zip", ".", "set")
    assert (
        column(quietly(shutil.make_archive("img", "zip", images), labels=labels), "label") == SORTED
    )
    assert column(quietly(archive, labels=f"{archive}/set/t.csv"), "label") == SORTED
    assert shades(quietly(labels, files="id", root="img.zip"), "id") == ORDER
    assert shades(quietly(f"{archive}/set/t.csv", files="id"), "id") == ORDER


def test_a_part_joins_in_another_process(images):
    options = {"labels": table("id,y,z\n", "p{0},{0},0"), "label": "y"}
    plan = rowmap._native.Ingest([images], "cache", options)
    run = "import sys, rowmap; rowmap._native.run_part(sys.stdin.read())"
    for part in plan.parts():
        subprocess.run([sys.executable, "-c", run], input=part, text=True, check=True)
    assert not plan.parts()
    plan.commit()
    assert column(rowmap.open("cache"), "label") == SORTED


def test_an_append_takes_only_the_new_images(images):
    quietly(images, "cache", labels=table("f,y,z\n", "p{0},{0},{0}"), label="y")
    write(f"{images}/p0.png", plain(0))
    labels = table("f,y,z\n", "p{0},{0},{0}", [0, *ORDER])
    ds, _ = ingest(images, "cache", labels=labels, append=True)
    assert column(ds, "label") == column(ds, "z") == shades(ds) == [*SORTED, 0]


@pytest.mark.parametrize("name", ["metadata.csv", "metadata.jsonl"])
def test_a_table_beside_the_images_is_pointed_out(images, name):
    row = "p{0}.png,{0}" if name.endswith("csv") else '{{"file_name": "p{0}.png", "y": {0}}}'
    labels = table("file_name,y\n" * name.endswith("csv"), row, path=f"{images}/{name}")
    assert f"{name} lies among the images" in (warned := ingest(images)[1]) and "--labels" in warned
    assert column(quietly(images, labels=labels), "label") == SORTED


def test_a_table_with_several_fields_and_no_label_names_the_key_that_takes_them_all(images):
    row = '{{"file_name": "p{0}.png", "objects": {{"ids": [{0}], "area": {0}}}}}'
    labels = table("", row, path="metadata.jsonl")
    assert '--on "file_name"' in refusal(images, labels=labels)
    assert column(quietly(images, labels=labels, on="file_name"), "objects.area") == SORTED


def test_release_1_is_stale_only_where_its_rows_were_shifted(images):
    shifted = quietly(images, labels=table("f,y\n", "p{0}.png,{0}"))
    assert "row for row" in reason_if_release_1_made(shifted)
    right = quietly(images, labels=table("f,y\n", "p{0}.png,{0}", SORTED, "sorted.csv"))
    assert reason_if_release_1_made(right) is None


@pytest.mark.parametrize(
    ("row", "options"),
    [
        ("img/p{0}.png,{0}", {}),
        ("img\\p{0}.png,{0}", {}),
        ("p{0}.png,{0}", {"root": "set/img"}),
        ("p{0},{0}", {"root": "set"}),
        ("p{0}.png,{0}", {}),
    ],
)
def test_files_are_stored_in_their_field(images, row, options):
    source = table("picture,y\n", row, [3, 1, 3], "set/t.csv")
    ds = quietly(source, files="picture", label="y", **options)
    assert column(ds, "label") == shades(ds, "picture") == [3, 1, 3]
    assert ds.columns["picture"].image


def test_files_of_any_kind_keep_their_bytes():
    clips = [b"RIFF one", gzip.compress(b"two"), b""]
    for number, clip in enumerate(clips):
        write(f"clips/{number:03}.wav", clip)
    source = write("clips.tsv", "path\tsentence\tvotes\n002\tc\t2\n000\ta\t0\n001\tb\t1\n")
    ds = quietly(source, files="path", root="clips")
    assert column(ds, "path") == [clips[2], clips[0], clips[1]] and not ds.columns["path"].image
    assert column(ds, "sentence") == ["c", "a", "b"] and column(ds, "data") == [[2], [0], [1]]
    assert_repairs(ds)
    assert "--files" in refusal(source, like=ds)
    assert column(quietly({"clip": ["clips/000.wav"]}, files="clip"), "clip") == clips[:1]


def test_named_images_are_decoded_as_any_are(images):
    source = table("f,y\n", "set/img/p{0}.png,{0}")
    ds = quietly(source, files="f", resize=5, shape=(3, 5, 5))
    assert ds[:]["f"][:, 0, 0, 0].tolist() == ORDER
    assert quietly(source, files="f", like=ds).checksum() == ds.checksum()


def test_a_missing_file_is_not_taken_from_another_folder(images):
    write("set/img/old/p4.png", plain(4))
    source = table("f,y\n", "p{0}.png,{0}", [1, 4, 2], "set/img/t.csv")
    assert '1 key has no file: "p4.png"' in refusal(source, files="f")
    ds, _ = ingest(source, files="f", label="y", on_error="skip")
    assert column(ds, "label") == shades(ds, "f") == [1, 2]
    assert "--root" in refusal(table("f,y\n", "p{0}.png,{0}", path="else/t.csv"), files="f")
    assert len(quietly("else/t.csv", files="f", root=images)) == 4


def test_named_files_count_for_freshness(images):
    source, options = (
        table("f,y\n", "img/p{0}.png,{0}", [1, 7, 2], "set/t.csv"),
        dict(files="f", on_error="skip"),
    )
    ingest(source, "cache", **options)
    write("set/img/p3.png", plain(50))
    assert is_fresh(source, "cache", **options)
    for name in "p1", "p7":
        write(f"set/img/{name}.png", plain(60))
        assert not is_fresh(source, "cache", **options)
    assert shades(rowmap.open("cache"), "f") == [60, 60, 2]
    shutil.copytree("set", "copy")
    assert is_fresh("copy/t.csv", "cache", **options)
    shutil.rmtree("set")
    assert_repairs(rowmap.open("cache"))


def hub_table(cells):
    kind = pa.struct([("bytes", pa.binary()), ("path", pa.string())])
    pq.write_table(pa.table({"image": pa.array(cells, kind), "n": range(len(cells))}), "a.parquet")
    return "a.parquet"


@pytest.mark.parametrize("options", [{}, {"resize": 4}, {"drop": "image.path"}])
def test_an_image_that_is_only_a_path_is_read_only_on_request(images, options):
    by_path = {"bytes": None, "path": os.path.abspath(f"{images}/p3.png")}
    source = hub_table([{"bytes": plain(5), "path": "gone.png"}, by_path, None])
    assert 'record 1, field "image"' in (said := refusal(source, **options)) and "--files" in said
    ds = quietly(source, files="image", **options)
    assert shades(ds.subset([0, 1]), "image") == [5, 3] and ds[2]["image"] is None
    assert len(rowmap.ingest(hub_table([by_path]), "alone", files="image", **options)) == 1


def test_release_1_is_stale_only_where_it_stored_such_an_image_as_a_null():
    cells = [{"bytes": plain(5), "path": None}, None]
    assert reason_if_release_1_made(quietly(hub_table(cells))) is None
    ds, _ = ingest(hub_table([*cells, {"bytes": None, "path": "a.png"}]), on_error="skip")
    assert "only by their paths" in reason_if_release_1_made(ds)


def test_the_command_has_the_flags(cli, images):
    labels = table("id;y;z\n", "p{0};c{0};1")
    names = write("names.txt", "".join(f"c{it}\n" for it in SORTED[::-1]))
    shutil.copytree(images, "masks")
    cli(
        "ingest",
        images,
        "--labels",
        labels,
        "--on",
        "id",
        "--label",
        "y",
        "--classes",
        names,
        "--masks",
        "masks",
        "-o",
        "a",
    )
    ds = rowmap.open("a")
    assert column(ds, "label") == [3, 2, 1, 0] and shades(ds, "mask") == SORTED
    cli("ingest", labels, "--files", "id", "--root", images, "-o", "b")
    assert shades(rowmap.open("b"), "id") == ORDER
