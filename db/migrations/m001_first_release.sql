-- The first migration. The comments describe tables and columns in docs/schema.md and in Datasette.

-- A named group of calls: one run of an app, or one test.
CREATE TABLE sessions (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- Never reused.
    name TEXT NOT NULL UNIQUE, -- Recording under a used name appends to it.
    started_at TEXT NOT NULL -- When its earliest call started, in UTC.
) STRICT;

-- One HTTP request and its response. Columns up to marks are observed; the rest are derived.
CREATE TABLE calls (
    id INTEGER PRIMARY KEY AUTOINCREMENT, -- The ID that commands take. Never reused.
    uid TEXT NOT NULL UNIQUE, -- Globally unique, and kept by export and import.
    session TEXT NOT NULL REFERENCES sessions (name), -- The session's name.
    machine TEXT, -- The machine that recorded it.
    started_at TEXT NOT NULL, -- When the request arrived, in UTC. Every _ms column counts from here.
    method TEXT NOT NULL, -- The request's method.
    url TEXT NOT NULL, -- The upstream URL, without credentials.
    host TEXT NOT NULL, -- The URL's host, with its port if it has one.
    status INTEGER, -- The HTTP status, if a response came.
    ending TEXT, -- What the connection did. NULL while it is open.
    marks TEXT NOT NULL, -- JSON array of the ways in which the stored bytes differ from those sent.
    outcome TEXT NOT NULL, -- The verdict.
    failed INTEGER, -- 1 or 0, or NULL where the outcome is neither.
    reason TEXT NOT NULL, -- Why it has that outcome, in a sentence.
    warnings TEXT NOT NULL, -- JSON array of warnings.
    notice TEXT, -- The failure notice that ends the text, whatever the outcome.
    error TEXT, -- The message of an HTTP, in-band or connection error.
    finish_reason TEXT, -- The provider's stop reason for the first choice.
    dialect TEXT NOT NULL, -- The response's format.
    streamed INTEGER NOT NULL, -- 1 if the response was a stream of events.
    request_id TEXT, -- The provider's id for the request, from its headers.
    request_model TEXT, -- The model asked for.
    response_model TEXT, -- The model that answered.
    input_tokens INTEGER, -- Prompt tokens, cached ones included.
    output_tokens INTEGER, -- Generated tokens, reasoning included.
    cached_tokens INTEGER, -- Input tokens read from the provider's cache.
    cache_write_tokens INTEGER, -- Input tokens written to the provider's cache.
    reasoning_tokens INTEGER, -- Output tokens spent on reasoning.
    cost_usd REAL, -- US dollars. NULL without usage or without a price.
    headers_ms REAL, -- When the response's headers arrived.
    first_byte_ms REAL, -- When the first chunk arrived.
    first_token_ms REAL, -- When the first text, reasoning or tool call arrived.
    first_text_ms REAL, -- When the first answer text arrived.
    duration_ms REAL, -- When the call ended.
    max_gap_ms REAL, -- The longest time without output, the final silence included.
    chunk_count INTEGER NOT NULL, -- Chunks recorded. Set when the call ends.
    byte_count INTEGER NOT NULL, -- Response bytes recorded, still compressed. Set when the call ends.
    event_count INTEGER NOT NULL, -- Events in the response. Set when the call ends.
    analyzer_version INTEGER NOT NULL, -- The version of the rules that gave the derived columns.
    price_version TEXT NOT NULL -- The price tables that gave the cost.
) STRICT;
CREATE INDEX calls_by_session ON calls (session, started_at);

-- Each piece of a response body, as it reached the proxy.
CREATE TABLE chunks (
    id INTEGER PRIMARY KEY, -- The row's key, of no meaning. A chunk is known by call_id and seq.
    call_id INTEGER NOT NULL REFERENCES calls (id) ON DELETE CASCADE, -- The call.
    seq INTEGER NOT NULL, -- Its place in the body, from 0.
    at_us INTEGER, -- Microseconds after the call started. NULL if imported without times.
    data BLOB NOT NULL, -- The bytes, still compressed if they were.
    UNIQUE (call_id, seq)
) STRICT;

-- The text of each ended call, derived from its bytes. answers_fts indexes prompt and text.
CREATE TABLE answers (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE, -- The call.
    prompt TEXT NOT NULL, -- The request's latest message: at most its last 10,000 characters.
    text TEXT NOT NULL, -- The first choice's text, as the client saw it.
    reasoning TEXT NOT NULL, -- The first choice's reasoning.
    tool_calls TEXT NOT NULL -- JSON array of objects with name and arguments.
) STRICT;
CREATE VIRTUAL TABLE answers_fts USING FTS5 (
    prompt, text, content="answers", content_rowid=call_id, tokenize='unicode61 remove_diacritics 2'
);
CREATE TRIGGER answers_inserted AFTER INSERT ON answers BEGIN
    INSERT INTO answers_fts (rowid, prompt, text) VALUES (new.call_id, new.prompt, new.text);
END;
CREATE TRIGGER answers_deleted AFTER DELETE ON answers BEGIN
    INSERT INTO answers_fts (answers_fts, rowid, prompt, text)
    VALUES ('delete', old.call_id, old.prompt, old.text);
END;

-- Tables whose names start with an underscore are private.

-- The observations that are too wide for calls.
CREATE TABLE _exchanges (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE,
    request_headers TEXT NOT NULL,
    request_parts TEXT NOT NULL, -- JSON array of ids in _parts, which joined are the body.
    response TEXT, -- The head, as JSON.
    end_us INTEGER,
    end_detail TEXT
) STRICT;

-- Pieces of request bodies, each stored once. The bytes are apart, so that counting a use stays cheap.
CREATE TABLE _parts (
    id INTEGER PRIMARY KEY,
    digest BLOB NOT NULL UNIQUE,
    uses INTEGER NOT NULL
) STRICT;
CREATE TABLE _part_data (
    id INTEGER PRIMARY KEY REFERENCES _parts (id) ON DELETE CASCADE,
    deflated BLOB NOT NULL
) STRICT;

-- Calls that are not judged yet, and the recorder that will judge each.
CREATE TABLE _leases (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE,
    recorder TEXT NOT NULL
) STRICT;

-- Part of the first migration: what the dashboards and `wiretape stats` read.

CREATE INDEX calls_by_time ON calls (started_at);
CREATE INDEX calls_by_model ON calls (coalesce(request_model, response_model), started_at);
-- Holds all that the failures page groups or filters by, so that the page need not read the calls.
CREATE INDEX calls_that_failed ON calls (
    started_at, id, failed, outcome, status, session, host, request_model, response_model,
    event_count, ending, notice, error
) WHERE failed = 1;
CREATE INDEX calls_in_progress ON calls (started_at) WHERE outcome = 'in_progress';
-- Finds retries. An agent's requests share their first parts and differ in their last.
CREATE INDEX _exchanges_by_request ON _exchanges (substr(request_parts, -64));

-- Each call as numbers that can be added up. A known_ column tells a sum of 0 from an unknown one.
CREATE VIEW _figures AS
SELECT *, CAST(strftime('%s', substr(started_at, 1, 19)) AS INTEGER) AS second, 1 AS calls,
    coalesce(input_tokens, output_tokens) IS NOT NULL AS known_usage,
    input_tokens IS NOT NULL AS known_input_tokens,
    output_tokens IS NOT NULL AS known_output_tokens,
    cached_tokens IS NOT NULL AS known_cached_tokens,
    cache_write_tokens IS NOT NULL AS known_cache_write_tokens,
    reasoning_tokens IS NOT NULL AS known_reasoning_tokens,
    cost_usd IS NOT NULL AS known_cost_usd
FROM calls;

-- Sums of _figures by hour and by day, for each session and for all together. The triggers keep them
-- exact, and a row goes with its last call. A key cannot be NULL, so '' and 0 stand in for that.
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
    PRIMARY KEY (per_session, span, session, second, host, request_model, response_model, outcome, status)
) STRICT, WITHOUT ROWID;

CREATE TRIGGER _rollups_emptied AFTER UPDATE OF calls ON _rollups WHEN new.calls = 0 BEGIN
    DELETE FROM _rollups
    WHERE (per_session, span, session, second, host, request_model, response_model, outcome, status) = (
        new.per_session, new.span, new.session, new.second, new.host,
        new.request_model, new.response_model, new.outcome, new.status
    );
END;

-- SQLite has no procedures. Inserting a row here adds a call to the sums, or with -1 takes it out.
CREATE VIEW _roll_up (call_id, sign) AS SELECT NULL, NULL WHERE 0;
CREATE TRIGGER _roll_up_call INSTEAD OF INSERT ON _roll_up BEGIN
    INSERT INTO _rollups
    SELECT per_session, span, iif(per_session, session, ''), second - (second % span + span) % span, host,
        coalesce(request_model, ''), coalesce(response_model, ''), outcome, coalesce(status, 0), failed,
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

-- Open calls stay out of the sums, so that opening a call and noting its status cost nothing here.
CREATE TRIGGER _call_inserted AFTER INSERT ON calls WHEN new.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (new.id, 1);
END;
CREATE TRIGGER _call_deleting BEFORE DELETE ON calls WHEN old.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (old.id, -1);
END;
CREATE TRIGGER _call_updating BEFORE UPDATE OF
    session, started_at, host, request_model, response_model, outcome, status, failed,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN old.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (old.id, -1);
END;
CREATE TRIGGER _call_updated AFTER UPDATE OF
    session, started_at, host, request_model, response_model, outcome, status, failed,
    input_tokens, output_tokens, cached_tokens, cache_write_tokens, reasoning_tokens, cost_usd
ON calls WHEN new.outcome != 'in_progress' BEGIN
    INSERT INTO _roll_up VALUES (new.id, 1);
END;

-- The calls that failed, newest first. A silent one failed under a 2xx status.
CREATE VIEW failures AS
SELECT id, started_at, session, host, coalesce(request_model, response_model) AS model, outcome, status,
    coalesce(status BETWEEN 200 AND 299, 0) AS silent, coalesce(error, notice) AS message, reason, cost_usd
FROM calls WHERE failed = 1 ORDER BY started_at DESC;

-- Each failed call that still has its request, and the call that sent it again within ten minutes, if any.
CREATE VIEW retries AS
SELECT failure.id AS call_id, failure.outcome, (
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
) AS retry_id
FROM calls AS failure CROSS JOIN _exchanges AS sent ON sent.call_id = failure.id
WHERE failure.failed = 1 AND NOT instr(failure.marks, 'pruned') AND NOT instr(failure.marks, 'request_dropped');

-- Ended calls, failures, tokens and cost for each UTC day, host and model.
CREATE VIEW daily_usage AS
SELECT date(second, 'unixepoch') AS day, host,
    coalesce(nullif(request_model, ''), nullif(response_model, '')) AS model,
    sum(calls) AS calls, sum(calls * (failed IS 1)) AS failed,
    1.0 * sum(calls * failed) / sum(calls * (failed IS NOT NULL)) AS failure_rate,
    iif(sum(known_input_tokens), sum(input_tokens), NULL) AS input_tokens,
    iif(sum(known_output_tokens), sum(output_tokens), NULL) AS output_tokens,
    sum(calls - known_usage) AS calls_without_usage,
    iif(sum(known_cost_usd), round(sum(cost_usd), 9), NULL) AS cost_usd,
    sum(calls - known_cost_usd) AS calls_without_cost
FROM _rollups WHERE per_session = 0 AND span = 86400 GROUP BY 1, 2, 3 ORDER BY 1 DESC, 2, 3;
