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
