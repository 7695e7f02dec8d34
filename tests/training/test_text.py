"""Free text's own learner, and the limit on what reading features costs."""

import numpy as np
import pandas as pd
import psycopg
import pytest
from arrays import install, predictor_of
from sklearn.feature_extraction.text import TfidfVectorizer
from sklearn.metrics import roc_auc_score

import oml_pg as oml
from oml_pg.algorithms.tfidf import vocabulary
from oml_pg.errors import FormatError
from oml_pg.features.contents import Container
from oml_pg.frame.types import TEXT
from oml_pg.model.graph import Node, evaluate
from oml_pg.model.operators import Features, Select
from oml_pg.model.terms import HASHES, Terms, term_counts, tf_idf
from oml_pg.scoring.verification import score_in_sql

QUICK = {"parallel": 1, "progress": False, "time_column": False, "group_column": False}
WORDS = [f"w{n}" for n in range(300)]


def reviews(n_rows, seed=0, words=WORDS, space=" ", n_words=12):
    """Each word leans a little, and the order of the last two counts for more than any."""
    random = np.random.default_rng(seed)
    picks, turn = random.integers(2, len(words), (n_rows, n_words)), random.integers(0, 2, n_rows)
    texts = [
        space.join(words[n] for n in [*row, t, 1 - t]) for row, t in zip(picks, turn, strict=True)
    ]
    mood = (picks % 2 - 0.5).sum(axis=1) / n_words**0.5 + 2 * turn - 1
    return pd.DataFrame({"id": range(n_rows), "body": texts, "mood": mood, "liked": mood > 0})


def sequences(db, texts, n_cells=12):
    whole = Container.SEQUENCE.whole("given", TEXT).replace("%", "%%")
    found = db.column(f"SELECT {whole} FROM unnest(%s::text[]) AS given", [list(texts)])
    return np.array([[*cells, *[0] * n_cells][:n_cells] for cells in found], float)


@pytest.fixture(scope="module")
def model(module_db):
    rows = reviews(900).drop(columns="mood")
    rows.loc[:1, "body"] = [None, "call Quentin Zabriskie"]
    oml.create(reviews(300, seed=1), "later")
    return oml.train(oml.create(rows, "reviews"), "liked", name="liked", max_trials=3, **QUICK)


def scores(db, name="liked"):
    return db.column(f"SELECT {name}_probability(t, 'true') FROM later t ORDER BY id")


@pytest.mark.slow
def test_the_default_search_learns_from_pairs_of_words(module_db, model):
    board = model.leaderboard.set_index("algorithm")["score"]
    assert min(board["tfidf"], board["tfidf_gbm"]) > board["hybrid_gbm"] + 0.2
    assert roc_auc_score(reviews(300, seed=1)["liked"], scores(module_db)) > 0.97
    assert model.features == ["body"]


def test_it_is_applied_explained_watched_and_moved(module_db, model, tmp_path):
    later, expected = oml.sync(table="later"), scores(module_db)
    applied = model.apply(later, "scores", case_id="id").pull().sort_values("id")
    assert applied["probability_true"].tolist() == pytest.approx(expected, abs=1e-6)
    reasons = module_db.value("SELECT liked_explain(t) FROM later t WHERE id = 3")
    assert [reason["column"] for reason in reasons] == ["body"]
    assert np.sign(reasons[0]["weight"]) == np.sign(expected[3] - 0.5)
    assert len(model.drift(later).query("feature.str.startswith('body')")) == 65
    oml.export_model("liked", tmp_path / "liked.oml")
    oml.import_model(tmp_path / "liked.oml", name="moved", deploy=True)
    assert scores(module_db, "moved") == expected


def test_nobodys_words_are_stored(module_db, model):
    predictor = model._scorer.predictor
    keys = [n.operator.keys for n in predictor.graph.nodes() if isinstance(n.operator, Terms)]
    name, common = sequences(module_db, ["Zabriskie", "w0"])[:, 0] // HASHES
    assert keys and all(common in own and name not in own for own in keys)
    cells = np.array(predictor.background)[:, [f.is_sequence for f in predictor.features]]
    assert cells.size and not cells.any()


def test_copies_and_one_persons_texts_do_not_make_a_word_common(module_db):
    texts = sequences(module_db, ["a x"] * 3 + ["b 1 x", "b 2", "b 3 x", "c 4", "c 5", "c 6"])
    found = vocabulary(texts, np.array([0, 1, 2, 3, 3, 4, 5, 6, 7.0]), 100)
    assert found.tolist() == sorted(sequences(module_db, ["x", "c"])[:, 0] // HASHES)


def test_the_tf_idf_is_scikit_learns(module_db):
    texts = reviews(60, words=WORDS[:9])["body"].str.upper().str.replace("W3 ", "W3, ")
    peer = TfidfVectorizer(ngram_range=(1, 2), sublinear_tf=True)
    expected, terms = peer.fit_transform(texts).toarray(), peer.get_feature_names_out()
    cells = sequences(module_db, terms)[:, 0]
    keys = np.where(cells % HASHES, cells, cells // HASHES)
    order = np.argsort(keys)
    found = tf_idf(term_counts(sequences(module_db, texts), keys[order]), peer.idf_[order])
    assert found.toarray() == pytest.approx(expected[:, order])


@pytest.mark.parametrize("columns", [[0, 1, 2], [2, 0, 1]])
def test_sql_and_arrays_agree_on_any_numbers(module_db, columns):
    random = np.random.default_rng(0)
    keys = np.array([1, 2, 3, HASHES + 2, 2 * HASHES + 1, 2 * HASHES + 2, 3 * HASHES + 1.0])
    terms = Terms(keys, 1 + random.random(7), random.normal(size=(7, 1)), 4.0)
    graph = Node(Features(3)).then(Select(np.array(columns)), terms)
    odd = [0, -1, 0.5, np.nan, np.inf, 1e29, 2.0**52, HASHES + 2.5, HASHES, 2 * HASHES]
    rows = random.choice([*keys, *keys, *odd], (200, 3))
    predictor = predictor_of(graph, (0, 0, 0))
    found = score_in_sql(module_db.connection, install(module_db, predictor), predictor, rows)
    assert found == pytest.approx(evaluate(graph, rows), abs=1e-9)
    assert len(np.unique(found)) > 30


@pytest.mark.parametrize(
    ("keys", "idf"), [([2, 1], [1, 1]), ([0, 1], [1, 1]), ([1, HASHES], [1, 1]), ([1, 2], [1, 0])]
)
def test_a_damaged_vocabulary_is_refused(keys, idf):
    with pytest.raises(FormatError, match="vocabulary"):
        Terms(np.array(keys, float), np.array(idf, float), np.ones((2, 1)), 1.0).width(1)


@pytest.mark.slow
@pytest.mark.parametrize("algorithm", ["tfidf", "tfidf_gbm"])
def test_text_without_spaces_beside_a_number(module_db, algorithm):
    rows = reviews(900, words=[chr(0x4E00 + n) for n in range(100)], space="")
    rows = rows.assign(stars=rows["id"] % 5, mood=rows["mood"] + rows["id"] % 5)
    frame = oml.create(rows.drop(columns="liked"), algorithm)
    model = oml.train(frame, "mood", algorithms=algorithm, max_trials=1, **QUICK)
    assert model.metrics["r2"] > 0.93


@pytest.mark.slow
def test_many_classes_and_a_retraining(module_db):
    rows = reviews(900, words=WORDS[:40])
    frame = oml.create(
        rows[["id", "body"]].assign(y=pd.cut(rows["mood"], [-9, -1, 0, 1, 9], labels=[*"abcd"])),
        "four",
    )
    for number in (1, 2):
        model = oml.train(frame, "y", name="four", algorithms="tfidf", max_trials=1, **QUICK)
        assert model.version == number and model.metrics["accuracy"] > 0.7


@pytest.mark.slow
@pytest.mark.parametrize("limit", [0.012, 0.05])
def test_a_low_limit_reads_less_of_a_long_text(module_db, limit):
    rows = reviews(600, n_words=200, words=WORDS[:100])
    rows["body"] = [" ".join(text.split()[::-1]) for text in rows["body"]]
    frame = oml.create(rows.drop(columns="mood"), f"long_{round(1000 * limit)}")
    model = oml.train(frame, "liked", max_predict_ms=limit, max_trials=2, **QUICK)
    assert model.leaderboard["predict_ms"].max() <= limit and model.predict_ms <= limit
    assert (model.metrics["roc_auc"] > 0.9) == (limit == 0.05)


@pytest.mark.slow
def test_a_low_limit_takes_texts_that_are_all_of_one_length(module_db):
    rows = reviews(600, n_words=200, words=WORDS[:100])
    rows["body"] = [" ".join(text.split()[::-1])[:700] + "." for text in rows["body"]]
    assert rows["body"].str.len().nunique() == 1
    frame = oml.create(rows[["id", "body", "liked"]], "cut_off")
    model = oml.train(frame, "liked", max_predict_ms=0.05, max_trials=2, **QUICK)
    assert model.predict_ms <= 0.05 and model.metrics["roc_auc"] > 0.9


@pytest.mark.parametrize("n_rows", [300, pytest.param(600, marks=pytest.mark.slow)])
def test_a_low_limit_keeps_the_most_useful_features(module_db, n_rows):
    keys = "SELECT jsonb_object_agg(n, hashint4(id * 100 + n) % 100) FROM generate_series(1, 60) n"
    query = f"SELECT ({keys}) AS doc, id % 7 AS x FROM generate_series(1, {n_rows}) id"
    noise = "hashtext(doc::text) % 20"
    frame = oml.sync(query=f"SELECT *, (doc -> '50')::int + 20 * x + {noise} AS y FROM ({query}) q")
    options = {"algorithms": "glm_ridge", "max_trials": 1, **QUICK}
    model = oml.train(frame, "y", max_predict_ms=0.02, **options)
    assert model.predict_ms <= 0.02 and model.metrics["r2"] > 0.9
    # No row that chose the features scores them.
    assert model.rows["scored"] < 0.3 * n_rows


@pytest.mark.slow
def test_a_model_that_is_too_costly_is_tried_on_fewer_features(module_db):
    columns = ", ".join(
        f"mod(id, 30) + hashint4(id * 100 + {n}) % 3 / 9.0 AS x{n}" for n in range(12)
    )
    frame = oml.sync(
        query=f"SELECT {columns}, 'c' || mod(id, 30) AS y FROM generate_series(1, 300) id"
    )
    options = {
        "algorithms": "glm_ridge",
        "max_trials": 1,
        "keep": list(frame.columns)[:12],
        **QUICK,
    }
    model = oml.train(frame, "y", max_predict_ms=0.013, **options)
    assert sorted(model.leaderboard["status"]) == ["succeeded", "too_costly"]
    assert model.predict_ms <= 0.013 and len(model.features) < 12


@pytest.mark.slow
def test_a_word_has_one_hash_in_any_encoding(module_db):
    with psycopg.connect(module_db.dsn("postgres"), autocommit=True) as admin:
        admin.execute('CREATE DATABASE words OWNER "Ann" ENCODING LATIN1 TEMPLATE template0')
    whole = Container.SEQUENCE.whole("'très déçu, non?'", TEXT)
    with psycopg.connect(module_db.cluster.dsn("Ann", "words")) as latin:
        (found,) = latin.execute(f"SELECT {whole}").fetchone()
    assert found == module_db.value(f"SELECT {whole}") and len(found) == 2
