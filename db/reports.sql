-- Part of the first migration: what the dashboards and `wiretape stats` read.

CREATE INDEX calls_by_time ON calls (started_at);
