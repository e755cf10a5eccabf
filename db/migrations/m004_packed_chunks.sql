-- An ended call's chunks as one compressed value, in place of its rows in chunks.
CREATE TABLE _packed_chunks (
    call_id INTEGER PRIMARY KEY REFERENCES calls (id) ON DELETE CASCADE,
    last_us INTEGER, -- When the last of them came.
    packed BLOB NOT NULL
) STRICT;

-- The recorder's own keep_bodies, for whoever judges the call if that recorder dies.
ALTER TABLE _leases ADD COLUMN drop_if_healthy INTEGER NOT NULL DEFAULT 0;
