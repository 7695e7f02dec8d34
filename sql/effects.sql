-- The partial dependence that was stored with a version, by oml_pg/explain/effects.py.

-- `label` is the class whose probability is given. It is NULL for a regression.
CREATE OR REPLACE FUNCTION oml.effects(
    model text, "column" text, version integer DEFAULT NULL, schema_name text DEFAULT NULL
) RETURNS TABLE (value text, mean_output float8, label text) LANGUAGE plpgsql STABLE AS $$
DECLARE
    v oml.model_versions := oml.version_to_read($1, $3, $4);
    effect jsonb := pg_catalog.jsonb_path_query_first(
        v.details, '$.effects[*] ? (@.column == $name)', pg_catalog.jsonb_build_object('name', $2));
    labels text[] := ARRAY[v.signature ->> 'positive'];
BEGIN
    IF effect IS NULL THEN
        RAISE invalid_parameter_value USING
            MESSAGE = pg_catalog.format('Version %s of %L has no stored effect of %L', v.version, v.model, $2),
            HINT = pg_catalog.format(
                'It has those of %s. Python''s model.effects and oml-pg effects measure any other.',
                pg_catalog.jsonb_path_query_array(v.details, '$.effects[*].column'));
    END IF;
    IF pg_catalog.jsonb_array_length(effect #> '{outputs,0}') > 1 THEN
        EXECUTE pg_catalog.format('SELECT %s()', oml.version_name(v, '_labels')) INTO labels;
    END IF;
    RETURN QUERY
    SELECT tried.value, (effect -> 'outputs' -> (tried.place::integer - 1) ->> (class.place::integer - 1))::float8, class.label
    FROM pg_catalog.unnest(labels) WITH ORDINALITY AS class (label, place),
         pg_catalog.jsonb_array_elements_text(effect -> 'values') WITH ORDINALITY AS tried (value, place)
    ORDER BY class.place, tried.place;
END
$$;
