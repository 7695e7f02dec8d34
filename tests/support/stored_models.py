"""Small models that are trained once a test run, and imported wherever a test needs one."""

import pytest
from tables import QUICK, create_customers

import oml_pg as oml

CHANCES = "SELECT churn_probability(c, 'yes') FROM customers c ORDER BY id"


@pytest.fixture(scope="session")
def files(cluster, tmp_path_factory):
    """`narrow` and `wide` predict churned, from two columns and from all. `spend` is a number."""
    from databases import connected_database

    paths = {}
    for _ in connected_database(cluster):
        frame, folder = create_customers(), tmp_path_factory.mktemp("models")
        for name, source, target in [
            ("narrow", frame[["id", "age", "city", "churned"]], "churned"),
            ("wide", frame, "churned"),
            ("spend", create_customers("spend", table="spend"), "spend"),
        ]:
            oml.train(source, target, name=name, case_id="id", parallel=1, **QUICK)
            oml.export_model(name, folder / name)
            paths[name] = folder / name
    return paths


@pytest.fixture
def add(files, db):
    """Adds and deploys versions of the model churn, beside the table that they learned from."""
    create_customers()

    def add(*kinds, name="churn", deploy=True, **options):
        return [oml.import_model(files[kind], name, deploy=deploy, **options) for kind in kinds][-1]

    return add
