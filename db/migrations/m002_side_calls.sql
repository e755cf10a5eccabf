ALTER TABLE calls ADD COLUMN side_call INTEGER NOT NULL DEFAULT 0; -- 1 if it generates nothing, as when it lists models. Failure rates leave it out.

-- Counts the verdicts that older rules gave, and that `wiretape reanalyze` can renew.
CREATE INDEX calls_by_analyzer ON calls (analyzer_version) WHERE NOT instr(marks, 'pruned');

-- The sums gain side_call as a key. SQLite cannot alter a key, so they and their triggers are made again.
DROP VIEW daily_usage;
DROP TRIGGER _roll_up_call;
DROP TRIGGER _call_updating;
DROP TRIGGER _call_updated;
CREATE TABLE _earlier_rollups AS SELECT * FROM _rollups;
DROP TABLE _rollups;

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
    side_call INTEGER NOT NULL, -- With the key's other columns, or SQLite 3.40's integrity check sees NULLs.
    failed INTEGER,
    calls INTEGER NOT NULL,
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
        per_session, span, session, second, host, request_model, response_model, outcome, status, side_call
    )
) STRICT, WITHOUT ROWID;
INSERT INTO _rollups
SELECT per_session, span, session, second, host, request_model, response_model, outcome, status, 0, failed,
    calls, known_usage, known_input_tokens, known_output_tokens, known_cached_tokens, known_cache_write_tokens,
    known_reasoning_tokens, known_cost_usd, input_tokens, output_tokens, cached_tokens, cache_write_tokens,
    reasoning_tokens, cost_usd
FROM _earlier_rollups;
DROP TABLE _earlier_rollups;

CREATE TRIGGER _rollups_emptied AFTER UPDATE OF calls ON _rollups WHEN new.calls = 0 BEGIN
    DELETE FROM _rollups
    WHERE (per_session, span, session, second, host, request_model, response_model, outcome, status, side_call) = (
        new.per_session, new.span, new.session, new.second, new.host,
        new.request_model, new.response_model, new.outcome, new.status, new.side_call
    );
END;

CREATE TRIGGER _roll_up_call INSTEAD OF INSERT ON _roll_up BEGIN
    INSERT INTO _rollups
    SELECT per_session, span, iif(per_session, session, ''), second - (second % span + span) % span, host,
        coalesce(request_model, ''), coalesce(response_model, ''), outcome, coalesce(status, 0), side_call,
        failed,
        new.sign,
        new.sign * known_usage,
        new.sign * known_input_tokens,
        new.sign * known_output_tokens,
        new.sign * known_cached_tokens,
        new.sign * known_cache_write_tokens,
        new.sign * known_reasoning_tokens,
        new.sign * known_cost_usd,
        new.sign * coalesce(input_tokens, 0),
        new.sign * coalesce(output_tokens, 0),
        new.sign * coalesce(cached_tokens, 0),
        new.sign * coalesce(cache_write_tokens, 0),
        new.sign * coalesce(reasoning_tokens, 0),
        new.sign * coalesce(cost_usd, 0)
    FROM (
        SELECT 0 AS per_session, 3600 AS span UNION ALL SELECT 0, 86400
        UNION ALL SELECT 1, 3600 UNION ALL SELECT 1, 86400
    ) CROSS JOIN _figures
    WHERE id = new.call_id
    ON CONFLICT DO UPDATE SET
        calls = calls + excluded.calls,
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
    session, started_at, host, request_model, response_model, outcome, status, failed, side_call,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN old.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (old.id, -1);
END;
CREATE TRIGGER _call_updated AFTER UPDATE OF
    session, started_at, host, request_model, response_model, outcome, status, failed, side_call,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN new.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (new.id, 1);
END;

CREATE VIEW daily_usage AS
SELECT date(second, 'unixepoch') AS day, host,
    coalesce(nullif(request_model, ''), nullif(response_model, '')) AS model,
    sum(calls) AS calls, sum(calls * (failed IS 1)) AS failed,
    1.0 * sum(calls * failed * (NOT side_call)) / sum(calls * (failed IS NOT NULL AND NOT side_call))
        AS failure_rate,
    iif(sum(known_input_tokens), sum(input_tokens), NULL) AS input_tokens,
    iif(sum(known_output_tokens), sum(output_tokens), NULL) AS output_tokens,
    sum(calls - known_usage) AS calls_without_usage,
    iif(sum(known_cost_usd), round(sum(cost_usd), 9), NULL) AS cost_usd,
    sum(calls - known_cost_usd) AS calls_without_cost
FROM _rollups WHERE per_session = 0 AND span = 86400 GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3;
