"""examples/tour.ipynb runs in a real kernel, where a long job shows a bar and can be stopped."""

import re
from pathlib import Path

import pytest

pytest.importorskip("ipykernel")
nbclient = pytest.importorskip("nbclient")
nbformat = pytest.importorskip("nbformat")

TOUR = Path(__file__).parents[2] / "examples/tour.ipynb"
#: A job of Rust's threads, and one that Python drives. Neither would end by itself.
ENDLESS_JOBS = [
    "ds.bench(seconds=3600)",
    "long = rowmap.concat([ds] * 100).select('label')\n"
    "long.map(lambda batch: time.sleep(0.1) or batch, folder / 'never', batch_size=1)",
]


class Client(nbclient.NotebookClient):
    """Keeps each drawing of a bar, and interrupts a cell with the tag `endless` at its second."""

    def process_message(self, message, cell, index):
        html = message["content"].get("data", {}).get("text/html", "")
        if "<progress" in html:
            bars = cell.metadata.setdefault("bars", [])
            bars.append(html)
            if len(bars) == 2 and "endless" in cell.metadata.get("tags", ()):
                nbclient.util.run_sync(self.km.interrupt_kernel)()
        return super().process_message(message, cell, index)


def test_the_tour(tmp_path, monkeypatch):
    for name in "IPYTHONDIR", "JUPYTER_DATA_DIR", "JUPYTER_RUNTIME_DIR", "TMPDIR":
        monkeypatch.setenv(name, str(tmp_path))
    notebook = nbformat.read(TOUR, 4)
    cells = [cell for cell in notebook.cells if cell.cell_type == "code"]
    assert not any(cell.outputs or cell.execution_count for cell in cells)
    tags = {"tags": ["endless", "raises-exception"]}
    endless = [nbformat.v4.new_code_cell(job, metadata=dict(tags)) for job in ENDLESS_JOBS]
    notebook.cells += [*endless, after := nbformat.v4.new_code_cell("len(ds)")]
    Client(notebook, timeout=120, resources={"metadata": {"path": tmp_path}}).execute()

    results = [cell.outputs[-1].data for cell in cells[1:]]
    ds, view, stats, column, loader, batch, report, area = results
    for shown in ds, view:
        assert shown["text/html"].count("<img") == 5
    assert "600 rows" in ds["text/html"] and "for <span>$</span>3" in ds["text/html"]
    assert "a view of" in view["text/html"] and view["text/html"].count("diamond") == 6
    for words in "3 classes", 'alt="histogram"', "null rows":
        assert words in stats["text/html"]
    assert column["text/plain"].endswith("3 classes: 'diamond', 'disc', 'square')")
    assert loader["text/plain"].startswith("Loader(10 batches of 64 from 600 rows, shuffled")
    assert batch["text/plain"].startswith("Batch(64 rows, 4 columns)\n")
    assert " is intact: 600 rows" in report["text/plain"]
    assert 'alt="histogram"' in area["text/html"]

    percents = [int(it) for it in re.findall(r"(\d+)%", "".join(cells[-1].metadata.bars))]
    assert percents and all(0 < percent <= 100 for percent in percents)
    assert [cell.outputs[-1].ename for cell in endless] == ["KeyboardInterrupt"] * 2
    assert after.outputs[-1].data == {"text/plain": "600"}
    for cell in cells + endless:
        assert all(it.get("data") == {"text/plain": ""} for it in cell.outputs[:-1]), "no bar stays"
