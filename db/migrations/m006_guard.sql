ALTER TABLE calls ADD COLUMN guard TEXT; -- raised if the guard gave the app an error in its place, or retried. Observed.
CREATE INDEX calls_that_were_guarded ON calls (started_at) WHERE guard IS NOT NULL;
