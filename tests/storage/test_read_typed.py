"""Types and weights from files: one table, a TOML list of tables, and neo4j-admin's and Neptune's CSV."""

import pytest

from constgnn import Local
from support.loading import stored, write

RATINGS = "user,movie,stars,time\n1,1,5,900\n1,2,-3.5,901\n2,1,4,902\n1,1,2,903\n"
TYPES = ("--source-type", "user", "--target-type", "movie")
TOML = """
[[nodes]]
type = "user"

[[nodes]]
type = "movie"
file = "movies.csv"
feature_columns = ["year"]

[[relations]]
file = "ratings.csv"
source_type = "user"
target_type = "movie"
relation = "rates"
reverse = "rated_by"
weight_column = "stars"

[[relations]]
file = "follows.tsv"
source_type = "user"
target_type = "user"
relation = "follows"
directed = true
"""
DECLARED = {
    "neo4j-admin": (
        ":ID,:LABEL,age:int,year:int\na,Person,30,\nb,Person;Actor,40,\nm,Movie,,1999\n",
        ":START_ID,:END_ID,:TYPE,stars:float\na,m,RATED,5\nb,m,ACTED_IN,1\na,b,KNOWS,2\n",
    ),
    "neptune": (
        "~id,~label,age:Int,year:Int\na,Person,30,\nb,Person;Actor,40,\nm,Movie,,1999\n",
        "~id,~from,~to,~label,stars:Double\n1,a,m,RATED,5\n2,b,m,ACTED_IN,1\n3,a,b,KNOWS,2\n",
    ),
}


@pytest.fixture(autouse=True)
def files(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    movies = "id,title,year\n1,Up,2009\n2,Heat,1995\n3,Ran,1985\n"
    tables = {"ratings.csv": RATINGS, "movies.csv": movies, "follows.tsv": "1\t2\n3\t1\n", "graph.toml": TOML}
    write({f"data/{name}": text for name, text in tables.items()})


@pytest.mark.parametrize(("duplicates", "weight"), [("merge", 2), ("count", 7)])
def test_one_table_with_two_types(cli, home, duplicates, weight):
    features = ("--features", "data/movies.csv", "--feature-type", "movie", "--feature-columns", "year")
    options = ("--relation", "rates", "--weight-column", "stars", "--duplicates", duplicates)
    report, graph = cli("load", "data/ratings.csv", *TYPES, *features, *options).out, stored(home)
    assert "ignored column(s) 'time'; a table's times and edge features need --time-column" in report
    assert graph.features == {
        "user:1": [],
        "user:2": [],
        "movie:1": [2009],
        "movie:2": [1995],
        "movie:3": [1985],
    }
    rates = {("user:1", "movie:1"): weight, ("user:1", "movie:2"): -3.5, ("user:2", "movie:1"): 4}
    assert graph.of("rates") == rates
    assert graph.of("rev_rates") == {edge[::-1]: value for edge, value in rates.items()}


def test_a_toml_file_lists_tables_beside_it(cli, home):
    report, graph = cli("load", "data/graph.toml", "--duplicates", "merge").out, stored(home)
    assert "The edges of (user, follows, user) have no weights" in report
    assert graph.features["movie:3"] == [1985] and graph.features["user:3"] == []
    assert graph.of("follows") == {("user:1", "user:2"): 1, ("user:3", "user:1"): 1}
    assert graph.of("rated_by")["movie:2", "user:1"] == -3.5 == graph.of("rates")["user:1", "movie:2"]
    with Local(home) as local:
        local.load("data/graph.toml", duplicates="merge", replace=True)
    assert stored(home) == graph


@pytest.mark.parametrize("form", DECLARED)
def test_declared_types_are_read_only_when_asked_for(cli, home, form):
    write(dict(zip(("nodes.csv", "edges.csv"), DECLARED[form], strict=True)))
    cli("load", "edges.csv")
    assert sorted(stored(home).features) == ["a", "b", "m"]
    options = ("--types", "--directed", "--weight-column", "stars", "--replace")
    assert "the first as its type" in cli("load", "edges.csv", "--features", "nodes.csv", *options).out
    assert stored(home).features == {"Person:a": [30], "Person:b": [40], "Movie:m": [1999]}
    assert stored(home).edges == {
        ("Person:a", "Movie:m", "RATED"): 5,
        ("Person:b", "Movie:m", "ACTED_IN"): 1,
        ("Person:a", "Person:b", "KNOWS"): 2,
    }


def test_id_spaces_keep_equal_ids_apart(cli, home):
    write(
        {
            "people.csv": "id:ID(Person),age:int\n1,30\n",
            "films.csv": "id:ID(Movie),title\n1,Up\n",
            "roles.csv": ":START_ID(Person),:END_ID(Movie),:TYPE\n1,1,ACTED_IN\n",
            "g.toml": '[[nodes]]\nfile="people.csv"\n[[nodes]]\nfile="films.csv"\n'
            '[[relations]]\nfile="roles.csv"',
        }
    )
    cli("load", "g.toml")
    assert stored(home).features == {"Person:1": [30], "Movie:1": []}
    assert stored(home).of("ACTED_IN") == {("Person:1", "Movie:1"): 1}


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("graph.toml", 'target_type = "movie"', 'target_type = "film"', "the type 'film' is unknown"),
        ("graph.toml", "weight_column", "weights", "[[relations]] 1: 'weights' is unknown"),
        ("graph.toml", "directed = true", 'directed = "yes"', "directed is a bool"),
        ("graph.toml", '"movies.csv"', '"C:\\data\\movies.csv"', "single quotes"),
        ("graph.toml", '"follows.tsv"', '"gone.tsv"', "gone.tsv: no such file"),
        ("ratings.csv", "-3.5", "NaN", "ratings.csv, line 3: column 'stars'"),
        ("ratings.csv", "-3.5", "", "ratings.csv, line 3: column 'stars' is empty"),
        ("ratings.csv", "1,2,", "1,9,", "line 3: as type movie, node '9' has no row"),
        ("ratings.csv", "1,2,", "1,user:2,", "line 3: 'user:2' is of type user, not movie"),
    ],
)
def test_a_fault_is_named_and_changes_nothing(cli, home, tmp_path, name, old, new, cause):
    cli("load", "data/graph.toml", "--duplicates", "merge")
    before, path = stored(home), tmp_path / "data" / name
    path.write_text(path.read_text().replace(old, new))
    outcome = cli("load", "data/graph.toml", "--replace")
    assert outcome.code == 1 and cause in outcome.err and stored(home) == before


def test_a_type_is_named_in_any_script(cli, home):
    cli("load", "data/ratings.csv", "--source-type", "ग्राहक", "--target-type", "cafe\u0301")
    assert {"ग्राहक:1", "cafe\u0301:1"} < stored(home).features.keys()
    assert "cannot name a node type" in cli("load", "data/ratings.csv", *TYPES[:3], "a:b", "--replace").err


def test_options_that_cannot_be_meant(cli):
    assert "together" in cli("load", "data/ratings.csv", *TYPES[:2]).err
    assert (
        "--feature-type user or movie" in cli("load", "data/ratings.csv", *TYPES, "--features", "x.csv").err
    )
    assert "belong in this file" in cli("load", "data/graph.toml", "--directed").err
    assert "swapped" in cli("load", "data/ratings.csv", "--source-type", "movie", "--target-type", "user").err


@pytest.mark.parametrize(
    "header", ["tail,relation,head", "target,relation,source", "Object,relation,Subject,note"]
)
def test_the_header_of_triples_says_which_end_is_which(cli, tmp_path, header):
    (path := tmp_path / "triples.csv").write_text(f"{header}\nbo,likes,ann{',x' * ('note' in header)}\n")
    assert not cli("load", path, "--relation-column", "relation").code
    assert '"node":"node:ann"' in cli("neighbors", "node:bo").out
