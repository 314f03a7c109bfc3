-- The batch function as release 4308d2a made it.
CREATE OR REPLACE FUNCTION resilience_swap_batch(bytea[], bytea[], bytea[], bytea[], boolean[], bigint[], bigint)
RETURNS TABLE (id bytea, version bytea, value bytea, written_at bigint, read_at bigint)
LANGUAGE plpgsql SET lock_timeout = 0 SET enable_seqscan = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    now_ms bigint := resilience_now();
    lock_wait text := set_config('lock_timeout', $7::text, true);
    ids bytea[] := '{}';
    versions bytea[] := '{}';
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- The usual writes: a new id, or the expected version.
    BEGIN
        WITH w AS (
            SELECT * FROM unnest($1, $2, $3, $4, $5, $6) w (id, expected, version, value, listed, keep_ms)
        ), inserted AS (
            INSERT INTO resilience_records AS r
            SELECT w.id, w.version, w.value, w.listed, now_ms, now_ms + w.keep_ms FROM w WHERE w.expected IS NULL
            ON CONFLICT DO NOTHING RETURNING r.id, r.version
        ), updated AS (
            -- ANY and CASE leave the planner only a look-up by id, however small it thinks the table is.
            UPDATE resilience_records r
            SET version = w.version, value = w.value, listed = w.listed,
                written_at = now_ms, expires_at = now_ms + w.keep_ms
            FROM w WHERE w.expected IS NOT NULL AND r.id = ANY (ARRAY[w.id])
                AND (CASE WHEN r.expires_at > now_ms THEN r.version END) = w.expected
            RETURNING r.id, r.version
        )
        SELECT coalesce(array_agg(d.id), '{}'), coalesce(array_agg(d.version), '{}') INTO ids, versions
        FROM (TABLE inserted UNION ALL TABLE updated) d;
    EXCEPTION WHEN lock_not_available THEN
        ids := '{}';
        versions := '{}';
    END;
    RETURN QUERY SELECT d.*, ''::bytea, now_ms, now_ms FROM unnest(ids, versions) d;
    -- The others, or all of them if one was locked.
    IF cardinality(ids) < cardinality($1) THEN
        RETURN QUERY SELECT w.id, s.*
        FROM (
            SELECT * FROM unnest($1, $2, $3, $4, $5, $6) u (id, expected, version, value, listed, keep_ms)
            WHERE u.id NOT IN (SELECT unnest(ids)) OFFSET 0
        ) w, resilience_try_swap(w.id, w.expected, w.version, w.value, w.listed, w.keep_ms, $7) s;
    END IF;
END
$$;
