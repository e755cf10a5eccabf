ALTER TABLE calls ADD COLUMN guard_attempt INTEGER; -- Which of the guard's attempts at a request it was, from 1. NULL if the guard did not watch it. Observed.
ALTER TABLE _exchanges ADD COLUMN attempt_group TEXT;
ALTER TABLE _links ADD COLUMN early_us INTEGER NOT NULL DEFAULT 0;
ALTER TABLE _links ADD COLUMN attempt_group INTEGER;
ALTER TABLE _links ADD COLUMN attempt INTEGER NOT NULL DEFAULT 1;
CREATE INDEX _links_by_attempt ON _links (session, attempt_group, attempt) WHERE attempt_group IS NOT NULL;
