-- Versions that were saved and not deployed, or that are of no use.

-- NULL if the version was deployed, then or later.
CREATE OR REPLACE FUNCTION oml.hold_reason(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
    SELECT CASE WHEN NOT d.deployed THEN d.reason END FROM oml.deployments d
    WHERE (d.model, d.schema_name, d.owner, d.version) = (v.model, v.schema_name, v.owner, v.version)
      AND pg_has_role(d.owner, 'USAGE')
    ORDER BY d.id DESC LIMIT 1
$$;

-- NULL if the version is clearly better than its baseline, or has none.
CREATE OR REPLACE FUNCTION oml.baseline_warning(v oml.model_versions) RETURNS text
LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp AS $$
    SELECT CASE WHEN v.score <= (v.details ->> 'baseline_score')::float8 THEN 'No better than its baseline'
                WHEN v.details -> 'findings' @> '[{"kind": "baseline"}]' THEN 'Not clearly better than its baseline' END
$$;

-- For an alert: a row for each model whose latest decision held a version back. Any deploy ends it.
CREATE OR REPLACE FUNCTION oml.held_back()
RETURNS TABLE (
    schema_name text, model text, version integer, deployed_version integer, reason text,
    decided_at timestamptz
) LANGUAGE sql STABLE SET search_path = pg_catalog, pg_temp SET row_security = on AS $$
    SELECT d.schema_name, d.model, d.version, v.version, d.reason, d.decided_at
    FROM (
        SELECT DISTINCT ON (schema_name, model, owner) * FROM oml.deployments
        WHERE pg_has_role(owner, 'USAGE') ORDER BY schema_name, model, owner, id DESC
    ) AS d
    LEFT JOIN oml.model_versions v
        ON (v.model, v.schema_name, v.owner) = (d.model, d.schema_name, d.owner) AND v.deployed
    WHERE NOT d.deployed ORDER BY 1, 2
$$;
