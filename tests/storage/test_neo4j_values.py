"""How the values that Neo4j's driver returns become features, and options a source. No server is needed."""

import numpy as np
import pytest
from neo4j.vector import Vector

from constgnn_storage.errors import InvalidRequest
from constgnn_storage.stores.neo4j import Source
from constgnn_storage.stores.neo4j.choice import Choice
from constgnn_storage.stores.neo4j.source import Kind

SOURCE = Source("Doc", "CITES", "both", "id", ("embedding", "year"), missing=9)
NOTHING = Choice(*[None] * len(Choice._fields))


@pytest.mark.parametrize(
    "second", [Vector([5, 6, 7, 8], "i8"), Vector([5.0, 6.0, 7.0, 8.0], "f64"), [5, 6, 7, 8]]
)
def test_a_vector_property_is_as_many_features_as_it_has_dimensions(second):
    rows = [[Vector([0.5, 1.0, 2.0, 3.0], "f32"), 1], [second, 2]]
    expected = [[0.5, 1, 2, 3, 1], [5, 6, 7, 8, 2], [9, 9, 9, 9, 3]]
    np.testing.assert_array_equal(SOURCE.matrix(rows, [4, None], str), expected[:2])
    np.testing.assert_array_equal(SOURCE.matrix([*rows, [None, 3]], [4, None], str), expected)
    with pytest.raises(InvalidRequest, match="'embedding' of node '2' has length 1, but 4"):
        SOURCE.matrix([*rows, [Vector([1.0], "f32"), 3]], [4, None], str)


def test_with_one_label_and_type_a_dot_is_part_of_a_propertys_name():
    source = NOTHING._replace(labels=["A"], types=["T"], ids=["A.id"], features=["A.x"]).source()
    assert source == Source("A", "T", "both", "A.id", ("A.x",))


def test_a_property_is_of_one_label_or_of_all_and_an_option_left_out_keeps_its_value():
    chosen = NOTHING._replace(
        labels=["A", "A.B"], types=["T"], ids=["A.B.key", "id"], features=["A.x", "y.z"]
    )
    source = chosen._replace(weight="w", duplicates="count", renames=["A=a"]).source()
    assert source.kinds == (Kind("A", "id", ("x", "y.z")), Kind("A.B", "key", ("y.z",)))
    assert NOTHING.source(source) == NOTHING._replace(labels=["A.B", "A"]).source(source) == source
    assert not NOTHING._replace(duplicates="merge").source(source).counted
    with pytest.raises(InvalidRequest, match="id of a 'A' node"):
        chosen._replace(ids=["A.B.key"]).source()
