ALTER TABLE calls ADD COLUMN tags TEXT NOT NULL DEFAULT '{}'; -- JSON object of its tags. Observed.
ALTER TABLE calls ADD COLUMN previous INTEGER REFERENCES calls (id) ON DELETE SET NULL; -- The call that this one continues. Set when the call ends.
ALTER TABLE calls ADD COLUMN retry_of INTEGER REFERENCES calls (id) ON DELETE SET NULL; -- The failed or abandoned call that this one sent again. Set when the call ends.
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
