"""Cron text, ticks, and retraining through the promotion gate."""

import json
from concurrent.futures import ThreadPoolExecutor
from datetime import UTC, datetime
from itertools import islice
from zoneinfo import ZoneInfo

import psycopg
import pytest
from cronsim import CronSim
from tables import QUICK, create_customers
from workers import Workers, ended, eventually, submit

import oml_pg as oml

MAKE_DUE = "UPDATE oml.schedules SET next_run_at = now() - interval '9 days'"


@pytest.fixture
def shop(db):
    oml.train(create_customers(), "churned", name="churn", case_id="id", deploy=True, **QUICK)
    return db


@pytest.fixture
def tick(shop, tmp_path):
    """Has a worker run the schedule once. Gives how the run ended, and what it said."""

    def run():
        before = shop.value("SELECT last_job_id FROM oml.schedules")
        shop(MAKE_DUE)
        latest = "SELECT last_job_id FROM oml.schedules WHERE last_job_id IS DISTINCT FROM %s"
        (job,) = eventually(lambda: shop.column(latest, [before]))
        outcome, error = ended(shop, job)
        said = shop.column("SELECT message FROM oml.job_messages WHERE job_id = %s", [job])
        eventually(lambda: not shop("SELECT FROM oml.jobs WHERE status IN ('queued', 'running')"))
        return outcome, error or "\n".join(said)

    with Workers(shop, tmp_path) as workers:
        workers.start()
        yield run


def grow(db, n_rows, first_id):
    create_customers(table="more", n_rows=n_rows, seed=first_id)
    db(f"UPDATE more SET id = id + {first_id}; INSERT INTO customers TABLE more; DROP TABLE more")


def deployed(db):
    return db.value("SELECT version FROM oml.model_versions WHERE deployed")


def ticks(db, cron, zone, after, count):
    found = []
    for _ in range(count):
        found.append(after := db.value("SELECT oml.next_tick(%s, %s, %s)", [cron, zone, after]))
    return [moment.astimezone(UTC) for moment in found]


def test_ticks_are_those_of_another_cron_implementation(shop):
    for cron in (
        "* * * * *",
        "0 3 * * 1",
        "*/20 4-20/5 1,15 * *",
        "5/25 0 * JAN,mar-may Sun",
        "0 12 13 * fri",
        "0 12 */2 * 7",
        "59 23 29 2 *",
        "0 6 31 * *",
    ):
        for zone in ("UTC", "CET", "Asia/Kathmandu", "America/New_York"):
            start = datetime(2027, 2, 27, 23, 58, 30, tzinfo=ZoneInfo(zone))
            expected = [moment.astimezone(UTC) for moment in islice(CronSim(cron, start), 3)]
            assert ticks(shop, cron, zone, start, 3) == expected, (cron, zone)


@pytest.mark.parametrize("eve", [datetime(2027, 3, 27), datetime(2027, 10, 30)])
def test_a_time_that_the_clocks_skip_or_repeat_has_one_tick(shop, eve):
    found = ticks(shop, "30 2 * * *", "Europe/Berlin", eve.replace(tzinfo=UTC), 3)
    assert [(moment.date() - eve.date()).days for moment in found] == [0, 1, 2]


@pytest.mark.slow
def test_a_bad_schedule_is_refused_when_it_is_set(shop):
    for arguments, cause in [
        ("'nothing', '@daily'", "no model"),
        ("'churn', '0 3 * *'", "five fields"),
        ("'churn', NULL", "five fields"),
        ("'churn', '60 3 * * *'", "'60' for the minute"),
        ("'churn', '*/90 * * * *'", "for the minute"),
        ("'churn', '*/0 * * * *'", "for the minute"),
        ("'churn', '0 5-3 * * *'", "for the hour"),
        ("'churn', '0 3, * * *'", "for the hour"),
        ("'churn', '0 3 * * monday'", "for the weekday"),
        ("'churn', '0 0 30 2 *'", "never comes"),
        ("'churn', '@daily', 'UTC+2'", "no time zone"),
        ("'churn', '@daily', min_new_rows => 0", "above 0"),
        ("'churn', '@daily', min_drift => 'NaN'", "above 0"),
        ("'churn', '@daily', min_drop => 0.1", "needs the scores"),
        ("'churn', '@daily', min_drop => 0.1, scores => 'customers'", "no column prediction"),
        ("'churn', '@daily', score_table => 'customers'", "not a table of scores"),
        ("'churn', '@daily', source => 'nowhere'", "nowhere"),
        ("""'churn', '@daily', options => '{"metric": "f2"}'""", "no metric"),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            shop(f"SELECT oml.schedule({arguments})")
    assert oml.schedules().empty
    oml.train(oml.push(oml.sync(table="customers").pull()), "churned", name="pushed", **QUICK)
    with pytest.raises(oml.Error, match=r"still here.*source =>"):
        oml.schedule("pushed", "@daily")


def test_a_tick_fires_once_and_runs_do_not_pile_up(shop):
    def fire(_):
        with shop.connect() as connection:
            connection.execute("SELECT oml.fire_schedules()")

    first = oml.schedule("churn", "0 3 * * 1", time_zone="Asia/Tokyo")
    assert f"{first.astimezone(ZoneInfo('Asia/Tokyo')):%w %H:%M}" == "1 03:00"
    queued = "SELECT count(*) FROM oml.jobs WHERE status = 'queued'"
    fire(0)
    assert shop.value(queued) == 0
    oml.schedule("churn", "0 * * * *")
    with ThreadPoolExecutor(6) as threads:
        for _ in range(10):
            for _ in range(2):
                shop(MAKE_DUE)
                list(threads.map(fire, range(6)))
                assert shop.value(queued) == 1
            shop("SELECT oml.cancel(last_job_id) FROM oml.schedules")
    fire(0)
    assert shop.value("SELECT next_run_at > now() FROM oml.schedules")
    assert (oml.unschedule("churn"), oml.unschedule("churn")) == (True, False)


def test_retraining_and_scoring_have_schedules_side_by_side(shop):
    def fired():
        shop(f"{MAKE_DUE}; SELECT oml.fire_schedules()")
        return shop(
            "SELECT kind, options ->> 'table', options ? 'append' FROM oml.jobs"
            " WHERE status = 'queued' ORDER BY id"
        )

    oml.schedule("churn", "@daily", score_table="scores")
    with pytest.warns(UserWarning, match="schedule that scored into public.scores"):
        oml.schedule("churn", "@weekly")
    shop("SELECT oml.schedule_apply('churn', '0 2 * * *', 'customers', 'history', append => true)")
    for cron in ("@daily", "@hourly"):
        oml.schedule_apply("churn", cron, "customers", "scores", case_id=["id", "age"])
    oml.schedule("churn", "@monthly")
    assert set(oml.schedules()[["kind", "cron"]].itertuples(index=False)) == {
        ("train", "@monthly"),
        ("apply", "0 2 * * *"),
        ("apply", "@hourly"),
    }
    assert oml.find_schedule("churn")["cron"] == "@monthly"
    jobs = [("train", None, False), ("apply", "history", True), ("apply", "scores", False)]
    assert fired() == fired() == jobs
    shop("SELECT oml.cancel(last_job_id) FROM oml.schedules WHERE cron = '0 2 * * *'")
    assert fired() == [jobs[0], jobs[2], jobs[1]]

    for arguments, cause in [
        ("'often', 'customers', 't'", "five fields"),
        ("'@daily', 'customers', 'customers'", "not a table of scores"),
        ("'@daily', 'nowhere', 't'", "nowhere"),
        ("'@daily', 'customers', 't', 'key'", "no column"),
        ("'@daily', 'customers'::regclass, 't', append => true, replace => true", "not both"),
    ]:
        with pytest.raises(psycopg.Error, match=cause):
            shop(f"SELECT oml.schedule_apply('churn', {arguments})")
    assert oml.unschedule("churn") and oml.unschedule_apply("churn", "scores")
    assert oml.schedules()["score_table"].tolist() == ["public.history"]
    assert (oml.unschedule_apply("churn"), oml.unschedule_apply("churn")) == (True, False)


@pytest.mark.slow
def test_a_scoring_schedule_keeps_a_history_unless_it_is_told_to_replace(shop, tick):
    runs = "SELECT count(*), count(DISTINCT scored_at) FROM history"
    for how, n_runs in [({"append": True}, 1), ({}, 2), ({"replace": True}, 1)]:
        oml.schedule_apply("churn", "@daily", "customers", "history", **how)
        assert tick()[0] == "succeeded"
        assert shop(runs) == [(1200 * n_runs, n_runs)]
    assert deployed(shop) == 1
    shop("DROP TABLE customers")
    outcome, error = tick()
    assert (outcome, "customers" in error, shop(runs)) == ("failed", True, [(1200, 1)])


@pytest.mark.slow
def test_a_grown_table_deploys_and_is_scored_but_a_stump_does_not(shop, tick):
    shop("SELECT oml.schedule('churn', '@weekly', min_new_rows => 1000, score_table => 'scores')")
    grow(shop, 600, 10_000)
    assert tick() == (
        "succeeded",
        "Not retrained: the source has grown by 600 labelled rows, not 1,000.",
    )
    assert shop("SELECT count(*), max(model_version) FROM scores") == [(1800, 1)]
    grow(shop, 600, 20_000)
    assert tick()[0] == "succeeded"
    assert shop("SELECT count(*), min(model_version) FROM scores") == [(2400, 2)]
    assert "grown by 0" in tick()[1]

    stump = {"algorithms": None, "space": {"gbm": {"num_trees": 1, "num_leaves": 2}}}
    job = shop.value("SELECT oml.retrain('churn', options => %s)", [json.dumps(stump)])
    assert ended(shop, job) == ("succeeded", None)
    assert deployed(shop) == 2
    decisions = shop("SELECT deployed, reason FROM oml.deployments ORDER BY id")
    assert [decision for decision, _ in decisions] == [True, True, False]
    assert "clearly worse" in decisions[-1][1]


@pytest.mark.slow
def test_drift_starts_a_retraining(shop, tick):
    oml.schedule("churn", "@daily", min_drift=0.25)
    shop("UPDATE customers SET joined = joined + '7 days'")
    assert "largest drift" in tick()[1]
    shop("UPDATE customers SET income = income * 3")
    assert "Refitting" in tick()[1]


@pytest.mark.slow
def test_a_fall_in_performance_starts_one_retraining(shop, tick):
    create_customers(table="later", seed=1)
    shop("UPDATE later SET id = id + 10000; CREATE TABLE outcomes AS SELECT id, churned FROM later")
    oml.schedule_apply("churn", "@daily", "later", "history", append=True)
    terms = {"scores": "history", "labels": "outcomes", "performance": {"period": "year"}}
    oml.schedule("churn", "@daily", min_drop=0.1, **terms)
    oml.unschedule_apply("churn")
    assert oml.find_schedule("churn")["performance"] == {"period": "year"}
    assert "no table public.history yet" in tick()[1]
    shop("CALL oml.apply('churn', 'later', 'history', append => true)")
    assert "1,200 labelled cases" in (said := tick()[1]) and "no drop of 0.1" in said
    shop("UPDATE outcomes SET churned = 'yes' WHERE id % 3 = 0")
    assert "Retraining, because roc_auc" in tick()[1]
    assert deployed(shop) == 2
    assert "no period has 100 labelled cases" in tick()[1]


@pytest.mark.slow
def test_a_failed_run_changes_nothing_and_the_schedule_goes_on(shop, tick):
    oml.schedule("churn", "@daily", score_table="scores")
    shop("ALTER TABLE customers RENAME TO away")
    outcome, error = tick()
    assert (outcome, "customers" in error) == ("failed", True)
    shop("CREATE TABLE customers AS TABLE away WITH NO DATA")
    assert tick() == (
        "failed",
        "The source is empty: it has no rows. Load some, or widen the filter.",
    )
    assert (deployed(shop), shop.value("SELECT to_regclass('scores')")) == (1, None)

    shop("INSERT INTO customers TABLE away; CREATE TABLE scores AS SELECT 'precious' AS note")
    assert tick()[0] == "succeeded"
    assert "not a table of scores" in oml.jobs()["error"].iloc[-1]
    assert shop("TABLE scores") == [("precious",)]


@pytest.mark.slow
def test_a_schedule_without_a_next_tick_holds_up_no_job(shop, tick):
    oml.schedule("churn", "*/60 */24 * * *")
    shop("UPDATE oml.schedules SET time_zone = 'Gone/Away'")
    outcome, error = tick()
    assert (outcome, "Gone/Away" in error) == ("failed", True)
    assert ended(shop, submit(shop)) == ("succeeded", None)


def test_dropping_a_model_ends_its_schedule_and_its_jobs(shop):
    oml.schedule("churn", "@daily")
    job = oml.Job(submit(shop))
    oml.drop(model="churn")
    assert (len(oml.schedules()), job.status) == (0, "cancelled")
