"""Writes a release's fixtures into a folder, with the rowmap that is installed. make.py runs it."""

import itertools
import shutil
import sys
from pathlib import Path

import command_api
import python_api
import replay
import sources
from replay import contents, plain, run


def kinds(rows):
    """The text of a list of rows with nulls, classes and every kind of column but sparse."""
    return (
        "[dict(data=np.arange(6, dtype='u1').reshape(2, 3) * r, score=None if r % 5 == 1 else r, "
        "tokens=np.arange(r, r + r % 4, dtype='i4'), text='é☃x'[: r % 4], "
        "blob=bytes([r] * (r % 3)), "
        f"label=['dog', 'cat', 'dog', 'ant'][r % (3 if r < 30 else 4)]) for r in {rows}]"
    )


def call(source, **options):
    return {"source": source, "options": options}


def caches():
    """Makes each cache, and notes what it holds and what --append and --like make of it."""
    listed = dict(sources.calls())
    for name, store in [("rows", "arrow"), ("rows-parquet", "parquet")]:
        listed[name] = {
            "first": call(kinds(range(23)), label="label", store=store),
            "more": call(kinds(range(28, 33))),
            "other": call(kinds(range(33, 36))),
        }
    csv, rows = listed["csv"], listed["rows"]
    liked = csv["other"]["options"] | {"like": "caches/csv"}
    listed["made-like"] = csv | {"first": csv["other"] | {"options": liked}, "other": csv["first"]}
    listed["copy"] = csv | {"first": call("'caches/csv'"), "more": call("'caches/csv-parquet'")}
    listed["appended"] = csv | {"also": csv["more"], "more": csv["other"]}
    listed["rows-appended"] = rows | {"also": call(kinds(range(23, 28)))}

    for name, calls in listed.items():
        folder = f"caches/{name}"
        dataset = replay.ingest(calls["first"], folder)
        if "also" in calls:
            # A pickle stays on its version, whatever is appended.
            earlier = {"pickle": replay.pickled(dataset), "holds": contents(dataset)}
            calls = calls | {"earlier": earlier}
            dataset = replay.ingest(calls["also"], folder, append=True)
        shutil.copytree(folder, "trial/appended")
        made = {
            "holds": dataset,
            "appended": replay.ingest(calls["more"], "trial/appended", append=True),
            "liked": replay.ingest(calls["other"], "trial/liked", like=folder),
        }
        case = {"name": name, **calls, **{key: contents(it) for key, it in made.items()}}
        case["versions"] = {key: replay.version(it.path) for key, it in made.items()}
        yield case | {"info": replay.without_prose(plain(dataset.info()))}
        shutil.rmtree("trial")


ROWS = "cache('rows')"
#: Each has between 9 and 30 rows, and a column `label` unless it has windows.
VIEWS = {
    "cache": ROWS,
    "parquet": "cache('rows-parquet')",
    "appended": "cache('rows-appended')",
    "sparse": "cache('libsvm')",
    "select": f"{ROWS}.select('label', 'tokens')",
    "rename": f"{ROWS}.rename('data', 'x')",
    "range": f"{ROWS}.subset(slice(3, 20))",
    "subset": f"{ROWS}.subset([9, 1, 1, 20, -1, 4, 5, 6, 13, 0, 2])",
    "mask": f"{ROWS}.subset(np.arange(23) % 3 != 1)",
    "split": f"{ROWS}.split([0.7, 0.3], seed=5)[0]",
    "stratified": f"{ROWS}.split([6, 17], seed=2, stratify='label')[1]",
    "concat": "rowmap.concat(cache('csv'), cache('csv-parquet'))",
    "zip": "rowmap.zip(cache('csv'), cache('tokens').rename('data', 'token'))",
    "mix": "rowmap.mix([cache('csv'), cache('csv-parquet').subset([0, 3, 4])], [0.6, 0.4])",
    "mix-rows": f"rowmap.mix([{ROWS}, cache('rows-parquet')], [1, 3], rows=19)",
    "windows": f"{ROWS}.windows('tokens', 3)",
    "strided-windows": "cache('tokens').windows('data', 3, stride=1)",
    "split-of-concat": f"rowmap.concat({ROWS}, cache('rows-parquet')).split([0.4, 0.6], "
    "stratify='label')[0].select('label', 'text')",
    "mix-of-splits": f"rowmap.mix({ROWS}.split([0.6, 0.4], seed=1), [1, 1]).subset(range(2, 21))",
    "zip-of-views": f"rowmap.zip({ROWS}.subset(slice(None, None, -2)).select('label', 'blob'), "
    "cache('libsvm').select('data').rename('data', 'x'))",
    "windows-of-subset": f"{ROWS}.subset(range(22, 4, -1)).windows('tokens', 4, 2)"
    ".split([0.9, 0.1])[0]",
}
ORDERS = {
    "sequential": "shuffle=False",
    "shuffled": "shuffle=True, seed=2**64 - 3",
    "block": "shuffle='block', seed=1",
    "given-block": "shuffle='block', block_rows=2, window=3, seed=4",
    "weighted": "weights=np.arange(len(it)) % 4 / 2, seed=6",
    "balanced": "balance='label', seed=8",
}
LASTS = ["keep", "drop", "pad"]


def states():
    """Every order of every view. The cache has each `last` on 1 to 3 ranks; views take turns."""
    turns = itertools.cycle([*itertools.product(LASTS, [2, 1]), ("keep", 3)])
    for (view, dataset), (order, options) in itertools.product(VIEWS.items(), ORDERS.items()):
        if order == "balanced" and "windows" in view:
            continue
        chosen = itertools.product(LASTS, [1, 2, 3]) if view == "cache" else [next(turns)]
        for last, ranks in chosen:
            case = {"name": f"{view}-{order}-{last}-{ranks}", "dataset": dataset, "ranks": ranks}
            case["options"] = f"batch_size=3, {options}, last={last!r}"
            state, *others = (replay.after(it, 1).state_dict() for it in replay.loaders(case))
            assert all(it == state for it in others)
            case["state"] = state
            yield case | {"follows": replay.following(case)}


NUMBERS = [
    ("idx", "data", "T.ZeroToOne(), T.Flatten()"),
    ("idx", "data", "T.NegOneToOne(), T.Cast('f16')"),
    ("idx", "data", "T.Clamp(3, 40)"),
    ("idx", "data", "T.Normalize(np.arange(12).reshape(4, 3), 4)"),
    ("csv", "data", "T.Normalize([1, 20], [0.5, 0]), T.FillNaN(-1)"),
    ("csv", "label", "T.OneHot(3)"),
    ("libsvm", "data", "T.ToDense()"),
    ("lst", "data", "T.ChannelsLast()"),
    ("recordio", "data", "T.Decode('rgba'), T.ChannelsFirst()"),
]
#: The images are 12 × 14. Each list ends small, since its samples are kept.
AUGMENTATIONS = [
    "T.RandomHorizontalFlip(), T.RandomVerticalFlip(0.4), T.CenterCrop(2)",
    "T.Resize((3, 4), 'random')",
    "T.Resize(3, 'bicubic', max_size=4, antialias=False)",
    "T.Pad((1, 2), fill=(9, 99, 199)), T.RandomCrop((2, 3))",
    "T.RandomCrop(3, padding=2, padding_mode='reflect')",
    "T.RandomCrop((13, 2), pad_if_needed=True, fill=200), T.CenterCrop(2)",
    "T.RandomResizedCrop(3)",
    "T.RandomResizedCrop((2, 3), (0.3, 0.6), (0.5, 2), 'random'), T.RandomHorizontalFlip()",
    "T.RandomResizedCrop(3, scale=(2, 3), ratio=(2, 3))",
    "T.RandomAreaCrop(3, interpolation='random')",
    "T.RandomSquareCrop(3, (4, 10), interpolation='random')",
    "T.FitCrop(3, anywhere=True, interpolation='random')",
    "T.RandomAffine(40, (0.2, 0.2), (0.7, 1.3), (-9, 9, -5, 5), 'bilinear'), T.CenterCrop(3)",
    "T.RandomWarp(range(-40, 41), 0.2, (0.8, 1.2), (0.8, 1.2)), T.RandomCrop(3)",
    "T.CenterCrop(2), T.ColorJitter(0.5, 0.5, 0.5, 0.2)",
    "T.CenterCrop(2), T.HlsJitter(40, 60, 60)",
    "T.CenterCrop(2), T.PcaNoise(0.9)",
    "T.CenterCrop(2), T.RandomGain(0.5, 40)",
]
#: Each metric, and whether it takes a label for each element.
METRICS = {
    "M.Accuracy()": False,
    "M.Accuracy(top_k=2, ignore_index=1)": False,
    "M.Accuracy(threshold=0.3)": True,
    "M.ConfusionMatrix()": False,
    "M.ConfusionMatrix(4, ignore_below=1)": False,
    "M.CrossEntropy(base=2, epsilon=1e-3)": False,
    "M.CrossEntropy(logits=True, axis=1)": True,
    "M.Perplexity()": False,
    "M.BinaryCrossEntropy(logits=True)": True,
    "M.MeanSquaredError()": True,
    "M.MeanAbsoluteError(ignore_index=0)": True,
    "M.Norm(1, axis=1)": True,
    "M.Collection([M.Accuracy(), M.ConfusionMatrix()], phase='val')": False,
    "M.Collection({'a': M.Perplexity(), 'b': M.Collection([M.Accuracy()])})": False,
    "mx.Accuracy('train', min_value=1)": False,
    "mx.CrossEntropy('train', dense=True, name='loss')": True,
    "mx.Norm('train', ord=1)": True,
    "mx.MetricList([mx.Accuracy('val'), mx.CrossEntropy('val')])": False,
}
#: The format fixes the draws and the geometry, but not the last levels of a resampled pixel.
LEVELS = 2
ITERATORS = {
    "LibSVMIter": ("data_libsvm='sources/libsvm/first.svm', data_shape=10", 0),
    "MNISTIter": ("image='sources/idx/first-images', label='sources/idx/first-labels', seed=3", 0),
    "ImageRecordIter": (
        "path_imgrec='sources/recordio/first.rec', data_shape=(3, 2, 2), shuffle=True, seed=1, "
        "seed_aug=2, rand_crop=True, rand_mirror=True, max_rotate_angle=20, random_l=30, "
        "brightness=0.3, dtype='uint8'",
        LEVELS,
    ),
}


def programs():
    """Each pickle's name, a program that makes its object, one that uses it, and a tolerance."""
    for view, dataset in VIEWS.items():
        yield f"dataset-{view}", dataset, "contents(it), passes(it.loader(5, shuffle=True), 1)", 0
    options = "access='pread', verify=False, cache_size='1MiB'"
    yield "dataset-options", f"cache('rows-parquet', {options})", "contents(it)", 0
    yield "column", f"{ROWS}['score']", "it.name, it.shape, list(it)", 0

    views = itertools.cycle(["cache", "stratified", "parquet", "mix-of-splits", "zip", "subset"])
    for (order, options), last in zip(ORDERS.items(), itertools.cycle(LASTS)):
        loader = f"it.loader(3, {options}, last={last!r}, rank=1, world_size=2, threads=2)"
        make = f"(lambda it: after({loader}, 1))({VIEWS[next(views)]})"
        yield f"loader-{order}", make, "it.batch_size, len(it), passes(it)", 0
    yield "loader-epochs", f"after({ROWS}.loader(9, shuffle=True, epochs=3), 4)", "passes(it, 1)", 0
    for order in "shuffled", "block":
        # Only so many rows have blocks of more than one by default.
        loader = f"rowmap.mix([{ROWS}], [1], rows=10**9).loader(6, {ORDERS[order]})"
        yield f"loader-{order}-large", f"after({loader}, 2)", "next(iter(it)).indices", 0

    for number, (name, column, steps) in enumerate(NUMBERS):
        then = f"passes(cache({name!r}).loader(5, transforms={{{column!r}: it}}), 1)"
        yield f"transforms-{number}", f"[{steps}]", then, 0
    for number, steps in enumerate(AUGMENTATIONS):
        options = f"shuffle=True, seed={number}, transforms={{'data': [{steps}]}}"
        make = f"after(cache('recordio').loader(2, {options}), 1)"
        yield f"augmentation-{number}", make, "pixels(it)", LEVELS

    for number, (metric, binary) in enumerate(METRICS.items()):
        theirs = f"fed({metric}, 2, {binary})"
        then = f"it.values(), merged(fed(it, 1, {binary}), {theirs}).compute(), it.name, str(it)"
        yield f"metric-{number}", f"fed({metric}, 0, {binary})", then, 0
    yield "metric-empty", "M.Accuracy()", "it.compute(), fed(it, 0).compute(), it.count", 0

    batch = "rowmap.zip(cache('libsvm'), cache('jsonl').select('count', 'tokens')).take([6, 1])"
    yield "batch", batch, "digest(it), it.indices, it.pad, it['tokens'].padded()", 0
    yield "stats", "cache('csv').stats('label')", "it", 0
    yield "checksum", f"{ROWS}.checksum()", "str(it), it.rows, it.columns", 0
    yield "report", f"{ROWS}.verify()", "it.ok, it.rows", 0
    for name, failing, detail in [
        ("file", "cache('absent')", "it.errno, it.path"),
        (
            "row",
            "list(cache('idx').loader(transforms={'data': T.Cast('i8')}, threads=1))",
            "it.row",
        ),
    ]:
        yield f"error-{name}", f"raised(lambda: {failing})", f"type(it).__name__, {detail}", 0
    for name, (options, tolerance) in ITERATORS.items():
        # An iterator does not pickle, but its batches do.
        stream = f"mx.Stream(mx.{name}({options}, batch_size=5, cache_dir='trial'))"
        make = f"[batch for epoch in [{stream}] * 2 for batch in epoch]"
        each = "b.data[0].asnumpy().ravel(), str((b.label[0].tolist(), b.index.tolist(), b.pad))"
        yield f"mxnet-{name}", make, f"[({each}) for b in it]", tolerance

    dataset = f"{VIEWS['stratified']}.select('data', 'tokens', 'label')"
    make = f"after(rowmap.torch.Loader({dataset}, 4, shuffle=True, device='cpu'), 1)"
    yield "torch-loader", make, "passes(it)", 0
    make = f"rowmap.torch.Dataset({dataset}, {{'data': [T.ZeroToOne()]}})"
    yield "torch-dataset", make, "len(it), dict(it[2])", 0


def pickles():
    for name, make, then, tolerance in programs():
        value = run(make)
        case = {"name": name, "make": make, "then": then, "tolerance": tolerance}
        saved = replay.pickled(value)
        yield case | {"gives": replay.outcome(case, value), "pickle": saved}


def main(release):
    def save(name, cases):
        lines = [f"{replay.compact(case)}\n" for case in cases]
        (release / f"{name}.jsonl").write_text("".join(lines))

    origin = Path(replay.ORIGIN)
    origin.mkdir()
    try:
        with replay.inside(origin):
            save("caches", caches())
            save("states", states())
            save("pickles", pickles())
            save("commands", command_api.record())
            replay.edit_provenance(origin, forget_times())
        for name in "sources", "caches":
            shutil.copytree(origin / name, release / name)
    finally:
        shutil.rmtree(origin)
    (release / "command-api.txt").write_text("".join(f"{it}\n" for it in command_api.listing()))
    lines = [line for module in python_api.modules() for line in python_api.listing(module)]
    (release / "python-api.txt").write_text("".join(f"{it}\n" for it in lines))


def forget_times():
    """An edit that blanks all that differs between two runs: times, and keys that digest them."""
    numbers = itertools.count()

    def edit(fields):
        if "changed" in fields:
            fields["modified"] = fields["changed"] = [0, 0]
        if "key" in fields and "spans" in fields:
            fields["key"] = f"{next(numbers):032x}"

    return edit


if __name__ == "__main__":
    main(Path(sys.argv[1]).absolute())
