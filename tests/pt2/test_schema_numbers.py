"""The reader imports no torch, so it has copies of the numbers in torch's schema."""

import pytest
from torch._export.serde import schema, serialize

from compiler.pt2 import reader
from compiler.pt2.exported import SCHEMA

TABLES = {
    "dtypes": (reader.DTYPES, serialize._SERIALIZE_TO_TORCH_DTYPE),
    "layouts": (reader.LAYOUTS, serialize._SERIALIZE_TO_TORCH_LAYOUT),
    "memory formats": (reader.FORMATS, serialize._SERIALIZE_TO_TORCH_MEMORY_FORMAT),
}


@pytest.mark.parametrize("table", TABLES)
def test_each_number_means_what_it_does_to_torch(table):
    ours, theirs = TABLES[table]
    names = {int(number): str(value).removeprefix("torch.") for number, value in theirs.items()}
    assert names.items() <= ours.items()
    if schema.SCHEMA_VERSION == SCHEMA:  # an older torch lacks the newest numbers
        assert names == ours


def test_the_number_of_a_keyword_argument():
    assert reader.KEYWORD == schema.ArgumentKind.KEYWORD


def test_the_reader_was_written_for_the_schema_of_this_torch():
    assert schema.SCHEMA_VERSION[0] == SCHEMA[0]
    assert schema.SCHEMA_VERSION <= SCHEMA
