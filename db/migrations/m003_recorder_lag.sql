-- 1 if the recorder was too busy during the call to time it well.
ALTER TABLE _exchanges ADD COLUMN lagged INTEGER NOT NULL DEFAULT 0;
