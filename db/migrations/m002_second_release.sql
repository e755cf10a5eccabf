ALTER TABLE calls ADD COLUMN side_call INTEGER NOT NULL DEFAULT 0; -- 1 if it generates nothing, as when it lists models. Failure rates leave it out.
ALTER TABLE calls ADD COLUMN transport TEXT NOT NULL DEFAULT 'http'; -- http or websocket. Observed.
ALTER TABLE calls ADD COLUMN connection TEXT; -- The id that the calls of one WebSocket share. Observed.
ALTER TABLE calls ADD COLUMN guard TEXT; -- raised if the guard gave the app an error in its place, or retried. Observed.
ALTER TABLE calls ADD COLUMN tags TEXT NOT NULL DEFAULT '{}'; -- JSON object of its tags. Observed.
ALTER TABLE calls ADD COLUMN previous INTEGER REFERENCES calls (id) ON DELETE SET NULL; -- The call that this one continues. Set when the call ends.
ALTER TABLE calls ADD COLUMN retry_of INTEGER REFERENCES calls (id) ON DELETE SET NULL; -- The failed or abandoned call that this one sent again. Set when the call ends.

-- 1 if the recorder was too busy during the call to time it well.
ALTER TABLE _exchanges ADD COLUMN lagged INTEGER NOT NULL DEFAULT 0;

-- An ended call's chunks as one compressed value, in place of its rows in chunks.
CREATE TABLE _packed_chunks (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE,
    last_us INTEGER, -- When the last of them came.
    packed BLOB NOT NULL
) STRICT;

-- The recorder's own keep_bodies, for whoever judges the call if that recorder dies.
ALTER TABLE _leases ADD COLUMN drop_if_healthy INTEGER NOT NULL DEFAULT 0;

-- The other messages of a WebSocket, and how it closed. streams/recording.py describes the columns.
CREATE TABLE _socket_notes (
    call_id INTEGER NOT NULL REFERENCES calls (id) ON DELETE CASCADE,
    seq INTEGER NOT NULL,
    kind TEXT NOT NULL,
    after INTEGER NOT NULL,
    at_us INTEGER,
    data BLOB NOT NULL,
    binary INTEGER NOT NULL,
    UNIQUE (call_id, seq)
) STRICT;

DROP VIEW failures;
-- The calls that failed, newest first. A silent one failed under a 2xx status, or on an open WebSocket.
CREATE VIEW failures AS
SELECT id, started_at, session, host, coalesce(request_model, response_model) AS model, outcome, status,
    coalesce(status < 300, 0) AS silent, coalesce(error, notice) AS message, reason, cost_usd
FROM calls WHERE failed = 1 ORDER BY started_at DESC;

CREATE INDEX calls_that_were_guarded ON calls (started_at) WHERE guard IS NOT NULL;

CREATE INDEX calls_by_previous ON calls (previous) WHERE previous IS NOT NULL;
CREATE INDEX calls_by_retry_of ON calls (retry_of) WHERE retry_of IS NOT NULL;

-- What db/links.py finds those two by. streams/runs/link_keys.py describes the digests.
CREATE TABLE _links (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE,
    session INTEGER NOT NULL,
    started_us INTEGER NOT NULL,
    ended_us INTEGER NOT NULL,
    gave_up INTEGER NOT NULL, -- 1 if it failed or the client left, so that it may be sent again.
    keys TEXT NOT NULL, -- All of them, as JSON. The columns below are those that are searched.
    request INTEGER NOT NULL,
    instructions INTEGER NOT NULL,
    answer INTEGER,
    lead INTEGER,
    history INTEGER,
    name INTEGER,
    awaits INTEGER -- The name or answer that it continues, until the very call that gave it is found.
) STRICT;
CREATE INDEX _links_by_request ON _links (session, request, started_us);
CREATE INDEX _links_by_answer ON _links (session, answer, lead, history, started_us) WHERE answer IS NOT NULL;
CREATE INDEX _links_by_name ON _links (session, name, started_us) WHERE name IS NOT NULL;
CREATE INDEX _links_awaiting ON _links (session, awaits, started_us) WHERE awaits IS NOT NULL;

ALTER TABLE answers ADD COLUMN searchable TEXT NOT NULL DEFAULT ''; -- What else a search finds it by: tool names and arguments, and the request's new text that prompt lacks. answers_fts indexes it too.
UPDATE answers SET searchable = (
    SELECT group_concat(json_extract(value, '$.name') || ' ' || json_extract(value, '$.arguments'), char(10))
    FROM json_each(tool_calls)
) WHERE tool_calls != '[]';
DROP TRIGGER answers_inserted;
DROP TRIGGER answers_deleted;
DROP TABLE answers_fts;
CREATE VIRTUAL TABLE answers_fts USING FTS5 (
    prompt, text, searchable, content="answers", content_rowid=call_id, tokenize='unicode61 remove_diacritics 2'
);
INSERT INTO answers_fts (answers_fts) VALUES ('rebuild');
CREATE TRIGGER answers_inserted AFTER INSERT ON answers BEGIN
    INSERT INTO answers_fts (rowid, prompt, text, searchable)
    VALUES (new.call_id, new.prompt, new.text, new.searchable);
END;
CREATE TRIGGER answers_deleted AFTER DELETE ON answers BEGIN
    INSERT INTO answers_fts (answers_fts, rowid, prompt, text, searchable)
    VALUES ('delete', old.call_id, old.prompt, old.text, old.searchable);
END;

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

-- The sums are kept for each tag too, in rows whose per_session is 2 and whose session is KEY=VALUE.
-- A call's tags are set when it is stored, and never change.
CREATE TRIGGER _roll_up_call INSTEAD OF INSERT ON _roll_up BEGIN
    INSERT INTO _rollups
    SELECT per_session, span, scope, second - (second % span + span) % span, host,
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
        SELECT 0 AS per_session, '' AS scope
        UNION ALL SELECT 1, session FROM calls WHERE id = new.call_id
        UNION ALL SELECT 2, key || '=' || value FROM calls, json_each(tags) WHERE calls.id = new.call_id
    ) CROSS JOIN (SELECT 3600 AS span UNION ALL SELECT 86400) CROSS JOIN _figures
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

DROP VIEW retries;
-- Each failed call that still has its request, and the call that sent it again within ten minutes, if any.
CREATE VIEW retries AS
SELECT failure.id AS call_id, failure.outcome, coalesce((SELECT min(id) FROM calls WHERE retry_of = failure.id), (
    -- Calls that an earlier release judged have no links until they are reanalyzed.
    SELECT retry.id
    FROM (
        SELECT call_id FROM _exchanges AS later
        WHERE substr(later.request_parts, -64) = substr(sent.request_parts, -64)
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
)) AS retry_id
FROM calls AS failure CROSS JOIN _exchanges AS sent ON sent.call_id = failure.id
WHERE failure.failed = 1 AND NOT instr(failure.marks, 'pruned') AND NOT instr(failure.marks, 'request_dropped');
