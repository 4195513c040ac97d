"""Reading every row takes bounded memory, also where a view has a run of very large rows."""

import capped
import numpy as np
import pyarrow as pa
import pytest

import rowmap

# The view has 200 MB in its last 200 rows, and the cache's mean row has 18 bytes.
VIEW = """
    lists = rowmap.Ragged(np.ones(225_000), np.array([*range(100_001), 225_000]))
    view = rowmap.ingest({"x": lists}, "cache", store=STORE).subset([5, 3] + [100_000] * 200)
"""

JOBS = {
    "arrow": 'view.export("out.arrow")',
    "parquet": 'view.export("out.parquet")',
    "npz": 'view.export("out.npz")',
    "checksum": "assert rowmap.checksum(view)",
    "stats": 'assert view.stats("x").count == [25_000_002]',
    "eval": 'metric = rowmap.metrics.MeanAbsoluteError(); metric.update(view["x"], view["x"])',
    "ingest": 'assert len(rowmap.ingest(view, "copy", threads=1)) == 202',
    "iteration": 'assert sum(len(row["x"]) for row in view) == 25_000_002',
}


@pytest.mark.slow
@pytest.mark.parametrize(("job", "store"), [*((job, "arrow") for job in JOBS), ("npz", "parquet")])
def test_a_job_needs_less_memory_than_its_rows(tmp_path, job, store):
    capped.run(JOBS[job], 150, tmp_path, VIEW.replace("STORE", repr(store)))


def test_pieces_hold_every_row_once_and_in_order(tmp_path):
    small = rowmap.ingest({"x": [b"s"] * 50_000, "n": np.arange(50_000)}, tmp_path / "small")
    large = rowmap.ingest({"x": [b"l" * 3_000_000, None], "n": [-1, -2]}, tmp_path / "large")
    view = rowmap.concat(small, large).subset([7, *[50_000, 3, 50_001] * 14, 9])
    view.export(tmp_path / "out.arrow")
    file = pa.ipc.open_file(tmp_path / "out.arrow")
    sizes = [file.get_batch(at).nbytes for at in range(file.num_record_batches)]
    assert len(sizes) == 3 and max(sizes) < 17 << 20
    assert file.read_all()["n"].to_pylist() == [7, *[-1, 3, -2] * 14, 9]
    copy = rowmap.ingest(tmp_path / "out.arrow", tmp_path / "copy")
    assert rowmap.checksum(view) == rowmap.checksum(copy)
    assert [row["n"] for row in view] == list(copy["n"])
    assert view.stats("x").null_rows == copy.stats("x").null_rows
