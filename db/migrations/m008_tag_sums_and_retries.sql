-- The sums are kept for each tag too, in rows whose per_session is 2 and whose session is KEY=VALUE.
-- A call counts once for each of its tags. They are set when it is stored, and never change.
CREATE TRIGGER _roll_up_tags INSTEAD OF INSERT ON _roll_up
WHEN (SELECT tags != '{}' FROM calls WHERE id = new.call_id) BEGIN
    INSERT INTO _rollups
    SELECT 2, span, tag.key || '=' || tag.value, second - (second % span + span) % span, host,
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
    FROM (SELECT 3600 AS span UNION ALL SELECT 86400) CROSS JOIN _figures CROSS JOIN json_each(tags) AS tag
    WHERE _figures.id = new.call_id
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
