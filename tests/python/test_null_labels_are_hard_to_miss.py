"""A batch gives 0 for a null, which for a label is a class like any other."""

import warnings

import pytest

import rowmap
from rowmap import transforms as T

pytestmark = pytest.mark.filterwarnings("error::rowmap.RowmapWarning")


@pytest.fixture
def pets(read):
    with pytest.warns(rowmap.RowmapWarning, match="no label"):
        return read("x,pet\n1,cat\n2,dog\n3,\n4,dog\n", label="pet")


def test_every_loader_of_them_warns_and_its_advice_works(pets):
    for ds in rowmap.open(pets.path), pets.subset([2, 0]), rowmap.concat(pets.subset([0]), pets):
        with pytest.warns(rowmap.RowmapWarning, match='give those 0, the id of "cat"') as said:
            ds.loader(2)
        labelled = eval(str(said[0].message).split("or load ")[1], {"ds": ds})
        (batch,) = labelled.loader(8)
        assert 3 not in batch["data"] and not batch.nulls["label"].any()


def test_a_null_category_counts_too(read):
    ds = read("x,port\n1,C\n2,\n3,S\n", categorical="port")
    with pytest.warns(rowmap.RowmapWarning, match='no "port"'):
        ds.loader(2)


def test_a_loader_that_gives_no_null_as_a_class_is_quiet(pets):
    with warnings.catch_warnings(record=True) as said:
        warnings.simplefilter("always")
        pets.select("data").loader(2)
        pets.loader(2, balance="label")
        pets.loader(2, transforms={"label": T.OneHot(2)})
    assert not said
