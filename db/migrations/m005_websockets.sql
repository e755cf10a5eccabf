ALTER TABLE calls ADD COLUMN transport TEXT NOT NULL DEFAULT 'http'; -- http or websocket. Observed.
ALTER TABLE calls ADD COLUMN connection TEXT; -- The id that the calls of one WebSocket share. Observed.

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
