ALTER TABLE calls ADD COLUMN guard_attempt INTEGER; -- Which of the guard's attempts at a request it was, from 1. NULL if the guard did not watch it. Observed.
ALTER TABLE _exchanges ADD COLUMN attempt_group TEXT;
ALTER TABLE _exchanges ADD COLUMN utc_offset_minutes INTEGER;
ALTER TABLE _links ADD COLUMN early_us INTEGER NOT NULL DEFAULT 0;
ALTER TABLE _links ADD COLUMN attempt_group INTEGER;
ALTER TABLE _links ADD COLUMN attempt INTEGER NOT NULL DEFAULT 1;
ALTER TABLE _links ADD COLUMN background INTEGER;
CREATE INDEX _links_by_background ON _links (background) WHERE background IS NOT NULL;
ALTER TABLE answers ADD COLUMN possible_notice TEXT NOT NULL DEFAULT ''; -- The ending that got that warning.
CREATE INDEX answers_with_a_possible_notice ON answers (call_id) WHERE possible_notice != '';
CREATE INDEX _links_by_attempt ON _links (session, attempt_group, attempt) WHERE attempt_group IS NOT NULL;

-- The silent failures that the guard was watching.
CREATE INDEX calls_let_through ON calls (started_at) WHERE guard_attempt NOT NULL AND guard IS NULL AND failed = 1;
-- The calls whose reason a search reads.
CREATE INDEX calls_with_a_reason ON calls (started_at)
WHERE outcome != 'in_progress' AND (outcome != 'complete' OR warnings != '[]');

-- The sums gain guard as a key. SQLite cannot alter a key, so they and their triggers are made again.
-- Calls that the guard acted on leave the old sums here, and enter the new ones below.
INSERT INTO _roll_up SELECT id, -1 FROM calls WHERE guard IS NOT NULL AND outcome != 'in_progress';
DROP VIEW daily_usage;
DROP TRIGGER _roll_up_call;
DROP TRIGGER _call_updating;
DROP TRIGGER _call_updated;
CREATE TABLE _earlier_rollups AS SELECT * FROM _rollups;
DROP TABLE _rollups;

DROP VIEW _figures;
-- A call that a fork replayed counts as a call, but its tokens and cost are in no sum. It has that mark
-- before it has a verdict.
CREATE VIEW _figures AS
SELECT *, CAST(strftime('%s', substr(started_at, 1, 19)) AS INTEGER) AS second, 1 AS calls,
    NOT replayed AND coalesce(input_tokens, output_tokens) IS NOT NULL AS known_usage,
    NOT replayed AND input_tokens IS NOT NULL AS known_input_tokens,
    NOT replayed AND output_tokens IS NOT NULL AS known_output_tokens,
    NOT replayed AND cached_tokens IS NOT NULL AS known_cached_tokens,
    NOT replayed AND cache_write_tokens IS NOT NULL AS known_cache_write_tokens,
    NOT replayed AND reasoning_tokens IS NOT NULL AS known_reasoning_tokens,
    NOT replayed AND cost_usd IS NOT NULL AS known_cost_usd
FROM (SELECT *, instr(marks, 'replayed') > 0 AS replayed FROM calls);

CREATE TABLE _rollups (
    per_session INTEGER NOT NULL,
    span INTEGER NOT NULL,
    session TEXT NOT NULL,
    second INTEGER NOT NULL,
    host TEXT NOT NULL,
    request_model TEXT NOT NULL,
    response_model TEXT NOT NULL,
    outcome TEXT NOT NULL,
    status INTEGER NOT NULL,
    side_call INTEGER NOT NULL,
    guard TEXT NOT NULL,
    failed INTEGER,
    calls INTEGER NOT NULL,
    replayed INTEGER NOT NULL,
    known_usage INTEGER NOT NULL,
    known_input_tokens INTEGER NOT NULL,
    known_output_tokens INTEGER NOT NULL,
    known_cached_tokens INTEGER NOT NULL,
    known_cache_write_tokens INTEGER NOT NULL,
    known_reasoning_tokens INTEGER NOT NULL,
    known_cost_usd INTEGER NOT NULL,
    input_tokens INTEGER NOT NULL,
    output_tokens INTEGER NOT NULL,
    cached_tokens INTEGER NOT NULL,
    cache_write_tokens INTEGER NOT NULL,
    reasoning_tokens INTEGER NOT NULL,
    cost_usd REAL NOT NULL,
    PRIMARY KEY (
        per_session, span, session, second, host, request_model, response_model, outcome, status, side_call,
        guard
    )
) STRICT, WITHOUT ROWID;
INSERT INTO _rollups
SELECT per_session, span, session, second, host, request_model, response_model, outcome, status, side_call,
    '', failed, calls, 0, known_usage, known_input_tokens, known_output_tokens, known_cached_tokens, known_cache_write_tokens,
    known_reasoning_tokens, known_cost_usd, input_tokens, output_tokens, cached_tokens, cache_write_tokens,
    reasoning_tokens, cost_usd
FROM _earlier_rollups;
DROP TABLE _earlier_rollups;

CREATE TRIGGER _rollups_emptied AFTER UPDATE OF calls ON _rollups WHEN new.calls = 0 BEGIN
    DELETE FROM _rollups
    WHERE (
        per_session, span, session, second, host, request_model, response_model, outcome, status, side_call,
        guard
    ) = (
        new.per_session, new.span, new.session, new.second, new.host,
        new.request_model, new.response_model, new.outcome, new.status, new.side_call, new.guard
    );
END;

-- The sums are kept for each tag too, in rows whose per_session is 2 and whose session is KEY=VALUE.
-- A call's tags are set when it is stored, and never change.
CREATE TRIGGER _roll_up_call INSTEAD OF INSERT ON _roll_up BEGIN
    INSERT INTO _rollups
    SELECT per_session, span, scope, second - (second % span + span) % span, host,
        coalesce(request_model, ''), coalesce(response_model, ''), outcome, coalesce(status, 0), side_call,
        coalesce(guard, ''), failed,
        new.sign,
        new.sign * replayed,
        new.sign * known_usage,
        new.sign * known_input_tokens,
        new.sign * known_output_tokens,
        new.sign * known_cached_tokens,
        new.sign * known_cache_write_tokens,
        new.sign * known_reasoning_tokens,
        new.sign * known_cost_usd,
        new.sign * known_input_tokens * coalesce(input_tokens, 0),
        new.sign * known_output_tokens * coalesce(output_tokens, 0),
        new.sign * known_cached_tokens * coalesce(cached_tokens, 0),
        new.sign * known_cache_write_tokens * coalesce(cache_write_tokens, 0),
        new.sign * known_reasoning_tokens * coalesce(reasoning_tokens, 0),
        new.sign * known_cost_usd * coalesce(cost_usd, 0)
    FROM (
        SELECT 0 AS per_session, '' AS scope
        UNION ALL SELECT 1, session FROM calls WHERE id = new.call_id
        UNION ALL SELECT 2, key || '=' || value FROM calls, json_each(tags) WHERE calls.id = new.call_id
    ) CROSS JOIN (SELECT 3600 AS span UNION ALL SELECT 86400) CROSS JOIN _figures
    WHERE id = new.call_id
    ON CONFLICT DO UPDATE SET
        calls = calls + excluded.calls,
        replayed = replayed + excluded.replayed,
        known_usage = known_usage + excluded.known_usage,
        known_input_tokens = known_input_tokens + excluded.known_input_tokens,
        known_output_tokens = known_output_tokens + excluded.known_output_tokens,
        known_cached_tokens = known_cached_tokens + excluded.known_cached_tokens,
        known_cache_write_tokens = known_cache_write_tokens + excluded.known_cache_write_tokens,
        known_reasoning_tokens = known_reasoning_tokens + excluded.known_reasoning_tokens,
        known_cost_usd = known_cost_usd + excluded.known_cost_usd,
        input_tokens = input_tokens + excluded.input_tokens,
        output_tokens = output_tokens + excluded.output_tokens,
        cached_tokens = cached_tokens + excluded.cached_tokens,
        cache_write_tokens = cache_write_tokens + excluded.cache_write_tokens,
        reasoning_tokens = reasoning_tokens + excluded.reasoning_tokens,
        cost_usd = cost_usd + excluded.cost_usd;
END;

CREATE TRIGGER _call_updating BEFORE UPDATE OF
    session, started_at, host, request_model, response_model, outcome, status, failed, side_call, guard,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN old.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (old.id, -1);
END;
CREATE TRIGGER _call_updated AFTER UPDATE OF
    session, started_at, host, request_model, response_model, outcome, status, failed, side_call, guard,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN new.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (new.id, 1);
END;

INSERT INTO _roll_up SELECT id, 1 FROM calls WHERE guard IS NOT NULL AND outcome != 'in_progress';

-- In these views, CAST gives a computed column a type. Without one it never equals a number that is bound
-- as text, as Datasette binds them.

CREATE VIEW daily_usage AS
SELECT CAST(date(second, 'unixepoch') AS TEXT) AS day, host,
    CAST(coalesce(nullif(request_model, ''), nullif(response_model, '')) AS TEXT) AS model,
    CAST(sum(calls) AS INTEGER) AS calls,
    CAST(sum(calls * (failed IS 1)) AS INTEGER) AS failed,
    CAST(
        1.0 * sum(calls * failed * (NOT side_call)) / sum(calls * (failed IS NOT NULL AND NOT side_call)) AS REAL
    ) AS failure_rate,
    CAST(iif(sum(known_input_tokens), sum(input_tokens), NULL) AS INTEGER) AS input_tokens,
    CAST(iif(sum(known_output_tokens), sum(output_tokens), NULL) AS INTEGER) AS output_tokens,
    CAST(sum(calls - replayed - known_usage) AS INTEGER) AS calls_without_usage,
    CAST(iif(sum(known_cost_usd), round(sum(cost_usd), 9), NULL) AS REAL) AS cost_usd,
    CAST(sum(calls - replayed - known_cost_usd) AS INTEGER) AS calls_without_cost
FROM _rollups WHERE per_session = 0 AND span = 86400 GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3;

DROP VIEW failures;
-- The calls that failed, newest first. A silent one reached the app under a 2xx status or on an open WebSocket, so the guard neither raised nor retried.
CREATE VIEW failures AS
SELECT id, started_at, session, host, CAST(coalesce(request_model, response_model) AS TEXT) AS model, outcome,
    status, CAST(coalesce(status < 300 AND guard IS NULL, 0) AS INTEGER) AS silent,
    CAST(coalesce(error, notice) AS TEXT) AS message, reason,
    CAST(iif(instr(marks, 'replayed'), NULL, cost_usd) AS REAL) AS cost_usd
FROM calls WHERE failed = 1 ORDER BY started_at DESC;

DROP VIEW retries;
-- Each failed call whose request was kept, and the call that sent it again within ten minutes, if any.
CREATE VIEW retries AS
SELECT failure.id AS call_id, failure.outcome, CAST(coalesce((SELECT min(id) FROM calls WHERE retry_of = failure.id), (
    -- Calls that an earlier release judged have no links until they are reanalyzed.
    SELECT retry.id
    FROM (
        SELECT call_id FROM _exchanges AS later
        WHERE link.call_id IS NULL AND substr(later.request_parts, -64) = substr(sent.request_parts, -64)
            AND later.request_parts = sent.request_parts AND later.call_id > sent.call_id
            -- A test suite sends the same request in every run, and only this session's can be a retry.
            AND later.call_id <= (
                SELECT max(id) FROM (
                    SELECT id FROM calls WHERE session = failure.session AND started_at < strftime(
                        '%Y-%m-%dT%H:%M:%f', failure.started_at,
                        printf('%f seconds', coalesce(failure.duration_ms, 0) / 1000 + 601)
                    ) ORDER BY started_at DESC LIMIT 10
                )
            )
        ORDER BY later.call_id LIMIT 100
    ) CROSS JOIN calls AS retry ON retry.id = call_id
    WHERE (retry.session, retry.method, retry.url) = (failure.session, failure.method, failure.url)
        -- The app can send its retry a moment before the recorder sees the first call end.
        AND (julianday(retry.started_at) - julianday(failure.started_at)) * 86400000
            - coalesce(failure.duration_ms, 0) BETWEEN -50 AND 600000
    LIMIT 1
)) AS INTEGER) AS retry_id
FROM calls AS failure CROSS JOIN _exchanges AS sent ON sent.call_id = failure.id
LEFT JOIN _links AS link ON link.call_id = failure.id
WHERE failure.failed = 1 AND NOT instr(failure.marks, 'request_dropped')
    AND (link.call_id IS NOT NULL OR NOT instr(failure.marks, 'pruned'));

-- Salted digests of an unjudged call's secrets, by which their echoes are found if its recorder dies.
ALTER TABLE _leases ADD COLUMN fingerprints BLOB NOT NULL DEFAULT x'';
