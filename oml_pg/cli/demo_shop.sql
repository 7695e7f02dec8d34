-- A made-up shop with two years of history up to today. Every customer orders at a pace of their
-- own until they leave, and tends to spend less and to complain shortly before that.
CREATE SCHEMA IF NOT EXISTS oml_demo;
DROP TABLE IF EXISTS oml_demo.tickets, oml_demo.orders, oml_demo.customers;

CREATE TABLE oml_demo.customers (
    id integer PRIMARY KEY, signed_up timestamptz NOT NULL, plan text NOT NULL, age integer NOT NULL);
CREATE TABLE oml_demo.orders (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES oml_demo.customers,
    placed_at timestamptz NOT NULL, amount numeric(8, 2) NOT NULL);
CREATE TABLE oml_demo.tickets (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    customer_id integer NOT NULL REFERENCES oml_demo.customers,
    opened_at timestamptz NOT NULL, topic text NOT NULL);

SELECT setseed(0.5);
WITH drawn AS MATERIALIZED (
    SELECT id, now() - random() * interval '730 days' AS signed_up, random() < 0.3 AS is_plus,
           18 + (60 * random())::integer AS age, interval '12 days' * exp(1.8 * random()) AS pace,
           interval '380 days' * -ln(1 - random()) AS stay
    FROM generate_series(1, 1000) AS id
), people AS MATERIALIZED (
    SELECT *, signed_up + stay * CASE WHEN is_plus THEN 2 ELSE 1 END AS leaves FROM drawn
), moments AS MATERIALIZED (
    SELECT id, leaves, signed_up + pace * sum(-ln(1 - random())) OVER (PARTITION BY id ORDER BY n) AS at,
           random() AS size, random() AS mood
    FROM people, generate_series(1, 80) AS n
), visits AS MATERIALIZED (
    SELECT *, leaves - at < interval '45 days' AS is_leaving FROM moments WHERE at < least(leaves, now())
), customers AS (
    INSERT INTO oml_demo.customers
    SELECT id, signed_up, CASE WHEN is_plus THEN 'plus' ELSE 'basic' END, age FROM people
), orders AS (
    INSERT INTO oml_demo.orders (customer_id, placed_at, amount)
    SELECT id, at, (15 + 70 * size) * CASE WHEN is_leaving THEN 0.6 ELSE 1 END FROM visits ORDER BY at
)
INSERT INTO oml_demo.tickets (customer_id, opened_at, topic)
SELECT id, at, CASE WHEN mood < 0.1 THEN 'question' ELSE 'complaint' END
FROM visits WHERE mood < CASE WHEN is_leaving THEN 0.6 ELSE 0.13 END ORDER BY at;

CREATE INDEX ON oml_demo.orders (customer_id);
CREATE INDEX ON oml_demo.tickets (customer_id);
ANALYZE oml_demo.customers, oml_demo.orders, oml_demo.tickets;
