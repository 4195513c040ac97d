"""Checks of loaders in Keras, on the backend that `KERAS_BACKEND` names. A process has only one."""

import sys
import tempfile

import keras
import numpy as np
import pytest

import rowmap

BACKEND = keras.backend.backend()
folder = tempfile.TemporaryDirectory()
ids = np.arange(10, dtype="f4")[:, None]
ds = rowmap.ingest({"data": ids, "label": np.ones(10, "i4")}, f"{folder.name}/rows")
seen = []


class Spy(keras.layers.Layer):
    """Notes the rows that are trained on."""

    def call(self, x, training=False):
        if training and BACKEND == "jax":
            note = lambda rows: seen.extend(map(int, rows))  # noqa: E731
            sys.modules["jax"].debug.callback(note, x[:, 0], ordered=True)
        elif training:
            seen.extend(map(int, x[:, 0]))
        return x


def identity(**options):
    same = keras.layers.Dense(1, kernel_initializer="ones")
    model = keras.Sequential([Spy(), same])
    model.compile(keras.optimizers.SGD(0.0), "mae", metrics=["mae"], **options)
    return model


model = identity()


def fit(loader, model=model, **options):
    seen.clear()
    model.fit(loader, verbose=0, **options)
    return list(seen)


def order(*epochs):
    loader = ds.loader(10, shuffle=True)
    return [n for it in epochs if not loader.set_epoch(it) for n in next(iter(loader)).indices]


def each_epoch_has_every_row_once(make):
    loader = make(ds, 4, shuffle=True, last="pad")
    assert fit(loader, identity(), epochs=2, validation_data=make(ds, 4)) == order(0, 1)
    assert fit(loader) == order(2) != order(1)
    assert fit(make(ds, 4, shuffle=True), initial_epoch=3, epochs=5) == order(3, 4)


def filler_is_not_counted(make):
    loader = make(ds, 4, last="pad")
    assert model.evaluate(loader, verbose=0) == pytest.approx([np.abs(ids - 1).mean()] * 2)
    assert model.predict(loader, verbose=0).tolist() == ids.tolist()


def a_peek_is_harmless():
    assert fit(ds.loader(10, shuffle=True), identity(), epochs=2) == order(0, 1)
    broken, resumed = ds.loader(4, shuffle=True), ds.loader(4, shuffle=True)
    next(iter(broken))
    resumed.load_state_dict(broken.state_dict())
    assert fit(resumed, identity(), epochs=2) == order(0, 1)[4:]


def steps_go_on_across_epochs():
    stream = order(0, 1, 2)[:28]
    assert fit(ds.loader(4, shuffle=True), steps_per_epoch=2, epochs=4) == stream
    later = fit(ds.loader(4, shuffle=True), steps_per_epoch=2, initial_epoch=2, epochs=4)
    assert later == stream[14:]
    endless = ds.loader(4, shuffle=True, epochs=None)
    assert fit(endless, identity(steps_per_execution=2), epochs=2) == order(0, 1)


def columns_have_their_roles():
    more = {"other": 10 * ids, "text": list("abcdefghij"), "sample_weight": ids[:, 0] == 2}
    wide = rowmap.zip(ds, rowmap.ingest(more, f"{folder.name}/more"))
    inputs = {name: keras.Input((1,), name=name) for name in ("data", "other")}
    added = keras.Model(inputs, inputs["data"] + inputs["other"])
    added.compile(loss="mae")
    loader = wide.loader(5, transforms={"other": rowmap.transforms.Cast("bf16")})
    assert added.predict(loader, verbose=0).tolist() == (11 * ids).tolist()
    assert added.evaluate(loader, verbose=0) == pytest.approx(2.1)
    history = model.fit(ds.loader(10), class_weight={1: 2.0}, verbose=0).history
    assert history["loss"] == pytest.approx([2 * np.abs(ids - 1).mean()])


def images_are_decoded():
    pictures = [{"data": b"P5 2 1 255 " + bytes([n, n])} for n in range(3)]
    files = rowmap.ingest(pictures, f"{folder.name}/images")
    loader = files.loader(2, transforms={"data": rowmap.transforms.Decode()})
    flat = keras.Sequential([keras.layers.Flatten()])
    assert flat.predict(loader, verbose=0)[:, 0].tolist() == [0, 1, 2]


def what_keras_cannot_take_is_refused():
    rows = [{"list": np.ones(n), "odd": n if n % 2 else None, "text": "a"} for n in range(3)]
    odd = rowmap.ingest(rows, f"{folder.name}/odd")
    for name, problem in ("list", "different lengths"), ("odd", "has nulls"), ("text", "Decode"):
        with pytest.raises(rowmap.UsageError, match=problem):
            model.predict(odd.select(name).loader(3), verbose=0)
    whole = odd.subset(~odd[:].nulls["odd"]).select("odd")
    plain = keras.Sequential([keras.layers.Identity()])
    assert plain.predict(whole.loader(3), verbose=0).tolist() == [1]
    shapes = rowmap.ingest([{"x": 1.0, "shape": [[1], [2, 3]]}], f"{folder.name}/shapes")
    assert plain.predict(shapes.loader(1), verbose=0).tolist() == [1]
    with pytest.raises(rowmap.UsageError, match="'label' holds nested rows"):
        model.fit(shapes.rename("shape", "label").loader(1))
    with pytest.raises(rowmap.OptionError, match="column 'label'"):
        model.fit(ds.loader(4), ids)
    for rank in range(3):
        with pytest.raises(rowmap.UsageError, match="last='drop'"):
            model.fit(ds.loader(2, rank=rank, world_size=3))


for make in rowmap.Loader, rowmap.torch.Loader:
    each_epoch_has_every_row_once(make)
    filler_is_not_counted(make)
a_peek_is_harmless()
steps_go_on_across_epochs()
columns_have_their_roles()
images_are_decoded()
what_keras_cannot_take_is_refused()
assert model.predict(ids, verbose=0).tolist() == ids.tolist()
