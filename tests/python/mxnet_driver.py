"""Runs iterators the same way under MXNet and under rowmap.

As a script, in MXNet's own environment, it packs `records.pickle` and runs `cases.pickle`.
"""

import os
import pickle

# MXNet can abort when it frees an iterator that is reading ahead, so none is ever freed.
KEPT = []


def run(io, kind, parameters, epochs):
    """The descriptions, and each epoch's batches as data, label and pad."""
    iterator = getattr(io, kind)(**parameters)
    KEPT.append(iterator)
    provided = iterator.provide_data + iterator.provide_label
    seen = []
    for epoch in range(epochs):
        # A reset starts to read ahead, and may raise what a further epoch would.
        if epoch:
            iterator.reset()
        seen.append([(b.data[0].asnumpy(), b.label[0].asnumpy(), b.pad) for b in iterator])
    return [(name, tuple(shape)) for name, shape in provided], seen


def load(name):
    with open(name, "rb") as file:
        return pickle.load(file)


if __name__ == "__main__":
    import mxnet as mx

    for name, records in load("records.pickle").items():
        out = mx.recordio.MXIndexedRecordIO(f"{name}.idx", f"{name}.rec", "w")
        for key, label, image in records:
            out.write_idx(key, mx.recordio.pack(mx.recordio.IRHeader(0, label, key, 0), image))
        out.close()
    results = {name: run(mx.io, *case) for name, case in load("cases.pickle").items()}
    if results:
        results["our mean"] = mx.nd.load("ours.nd")["mean_img"].asnumpy()
    with open("results.pickle", "wb") as file:
        pickle.dump(results, file)
    os._exit(0)
