-- The protocol of the lock table. Each routine is one step, and answers with a
-- JSON array in which i is the place of a request in the call, from 1. Spans of
-- time are in microseconds. docs/safety.md says why the steps are safe.
--
-- Three kinds of advisory lock are keyed by the oid of a table:
--   sqllock_locks       the mutex of a name, in 4,096 stripes so that the server has room
--   sqllock_rows        a row lock whose row is not yet committed
--   sqllock_heartbeats  the bell of a request

-- The rule. A request holds when no row ahead of it conflicts with it: an
-- exclusive one needs no row ahead, a reader only readers, and one of n permits
-- only permits, and fewer than n. The other columns describe the rows in its way.
CREATE OR REPLACE FUNCTION sqllock_rule_v1(p_name text, p_mode integer, p_bound bigint, p_position bigint)
RETURNS TABLE (holds boolean, first bigint, number bigint, owner text, alive_until timestamptz) LANGUAGE sql STABLE AS $$
    SELECT count(*) = 0 OR count(*) < p_mode AND min(mode) > 0,
        min(position), min(number), min(owner) FILTER (WHERE state <> 'waiting'), min(alive_until)
    FROM (
        SELECT l.position, l.mode, l.number, l.owner, l.state,
            greatest(l.expires_at, (SELECT beat_at FROM sqllock_heartbeats h WHERE h.id = l.heartbeat) + l.lease) AS alive_until
        FROM sqllock_locks l
        WHERE l.name = p_name AND l.position >= p_bound AND l.position < p_position AND (l.mode <> -1 OR p_mode <> -1)
        ORDER BY l.position LIMIT greatest(p_mode, 1)
    ) ahead
$$;

-- Begins a step that decides something. It needs a new snapshot for each
-- statement, and a commit that outlasts a crash.
CREATE OR REPLACE FUNCTION sqllock_begin_v1() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' THEN
        RAISE 'sqllock: this routine needs READ COMMITTED';
    END IF;
    -- Only a warning tells that the wait for a synchronous standby was cancelled.
    RETURN set_config('synchronous_commit', replace(current_setting('synchronous_commit'), 'off', 'on'), true)
        || set_config('client_min_messages', 'warning', true);
END $$;

-- Keeps the counter of tokens within 100 ms of the clock, so that tokens go on
-- rising after a restore or a failover. It comes before any mutex.
CREATE OR REPLACE FUNCTION sqllock_raise_tokens_v1() RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    v_clock bigint := date_part('epoch', clock_timestamp()) * 1000000;
BEGIN
    IF nextval('sqllock_tokens') < v_clock - 100000 THEN
        PERFORM pg_advisory_xact_lock('sqllock_tokens'::regclass::integer, 0);
        PERFORM setval('sqllock_tokens', v_clock) WHERE nextval('sqllock_tokens') < v_clock - 100000;
    END IF;
    RETURN v_clock;
END $$;

-- Adds requests to their queues, each under the mutex of its name. The mutex
-- lasts until the commit, so no row ever appears ahead of another. p_how is:
--   new   the names are distinct and probably free; pass over one whose mutex is taken
--   each  pass over a name whose mutex is taken
--   wait  wait for the mutexes
--   all   wait for the mutexes, and add all of the requests or none
--   any   add only the first request that holds
CREATE OR REPLACE FUNCTION sqllock_enqueue_v1(p_heartbeat bigint, p_how text, p_requests jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1() || sqllock_raise_tokens_v1();
    v_mine boolean[];
    v_unclaimed boolean;
    v_waits boolean := false;
    v_added bigint[] := '{}';
    v_answers json[] := '{}';
    v_position bigint;
    v_lease interval;
    v_outcome text;
    r record;
    v_last record;
    v_rule record;
BEGIN
    IF p_how IN ('wait', 'all') THEN
        PERFORM pg_advisory_xact_lock('sqllock_locks'::regclass::integer, stripe)
        FROM (SELECT hashtext(name) & 4095 AS stripe FROM jsonb_to_recordset(p_requests) AS q (name text) ORDER BY 1) stripes;
    END IF;

    -- Names that have no row anywhere take one statement between them.
    IF p_how = 'new' THEN
        v_mine := ARRAY(
            SELECT pg_try_advisory_xact_lock('sqllock_locks'::regclass::integer, hashtext(name) & 4095)
                AND pg_try_advisory_xact_lock_shared('sqllock_rows'::regclass::integer, hashtext(name))
            FROM jsonb_to_recordset(p_requests) AS q (name text));
        WITH free AS (
            SELECT q.*, nextval('sqllock_tokens') AS position
            FROM ROWS FROM (jsonb_to_recordset(p_requests) AS (name text, id text, owner text, mode integer, lease bigint, fixed boolean))
                WITH ORDINALITY AS q (name, id, owner, mode, lease, fixed, i)
            WHERE v_mine[q.i]
                AND NOT EXISTS (SELECT FROM sqllock_locks l WHERE l.name = q.name OFFSET 0)
                AND NOT EXISTS (SELECT FROM sqllock_rows w WHERE w.name = q.name OFFSET 0)
        ), added AS (
            INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, since, expires_at, heartbeat, lease, bound, number)
            SELECT name, position, id, owner, mode, position, 'granted', now(), now() + lease * interval '1 microsecond',
                CASE WHEN fixed THEN NULL ELSE p_heartbeat END, lease * interval '1 microsecond', position, 0
            FROM free
        )
        SELECT coalesce(array_agg(i), '{}'), array_agg(json_build_object('i', i, 'outcome', 'holds', 'position', position))
        INTO v_added, v_answers FROM free;
        IF cardinality(v_added) = jsonb_array_length(p_requests) THEN
            RETURN array_to_json(v_answers);
        END IF;
    END IF;

    FOR r IN
        SELECT * FROM ROWS FROM (jsonb_to_recordset(p_requests) AS (name text, id text, owner text, mode integer, lease bigint, fixed boolean, state text))
            WITH ORDINALITY AS q (name, id, owner, mode, lease, fixed, state, i)
        WHERE q.i <> ALL (v_added)
    LOOP
        CONTINUE WHEN p_how = 'any' AND r.mode = 0 AND EXISTS (SELECT FROM sqllock_locks WHERE name = r.name);
        IF NOT pg_try_advisory_xact_lock('sqllock_locks'::regclass::integer, hashtext(r.name) & 4095) THEN
            v_answers := v_answers || json_build_object('i', r.i, 'outcome', 'passed');
            CONTINUE;
        END IF;

        -- A name has either requests or a row of sqllock_rows.
        v_outcome := NULL;
        v_unclaimed := pg_try_advisory_xact_lock_shared('sqllock_rows'::regclass::integer, hashtext(r.name));
        SELECT position, mode, bound, number INTO v_last FROM sqllock_locks WHERE name = r.name ORDER BY position DESC LIMIT 1;
        IF NOT v_unclaimed THEN
            v_outcome := 'row_locked';
        ELSIF NOT FOUND THEN
            IF EXISTS (SELECT FROM sqllock_rows WHERE name = r.name) THEN
                DELETE FROM sqllock_rows WHERE name = (SELECT name FROM sqllock_rows WHERE name = r.name FOR UPDATE SKIP LOCKED);
                v_outcome := CASE WHEN NOT FOUND THEN 'row_locked' END;
            END IF;
        END IF;

        -- The bound of the last row spares the scan every row that is long gone.
        SELECT * INTO v_rule FROM sqllock_rule_v1(r.name, r.mode,
            CASE WHEN v_last.mode = -1 AND r.mode <> -1 THEN 0 ELSE v_last.bound END, v_last.position + 1);
        v_outcome := coalesce(v_outcome, CASE WHEN v_rule.holds THEN 'holds' WHEN r.state IS NULL THEN 'busy' ELSE 'waits' END);

        IF v_outcome IN ('holds', 'waits') THEN
            IF p_how <> 'all' OR v_position IS NULL THEN
                v_position := nextval('sqllock_tokens');
            END IF;
            IF v_position <= v_last.position THEN
                RAISE 'sqllock: the sequence sqllock_tokens is behind the table; set it above every token in sqllock_locks';
            END IF;
            v_lease := CASE WHEN v_rule.holds THEN r.lease ELSE least(r.lease, 3000000) END * interval '1 microsecond';
            INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, since, expires_at, heartbeat, lease, bound, number)
            VALUES (r.name, v_position, r.id, r.owner, r.mode, v_position, CASE WHEN v_rule.holds THEN 'granted' ELSE r.state END,
                clock_timestamp(), clock_timestamp() + v_lease, CASE WHEN v_rule.holds AND r.fixed THEN NULL ELSE p_heartbeat END, v_lease,
                coalesce(v_rule.first, v_position), coalesce(v_last.number + 1, 0));
            v_waits := v_waits OR NOT v_rule.holds;
        ELSIF p_how = 'all' THEN
            DELETE FROM sqllock_locks l USING jsonb_to_recordset(p_requests) AS q (name text, id text)
            WHERE l.name = q.name AND l.position = v_position AND l.id = q.id;
            v_answers := '{}';
        END IF;
        v_answers := v_answers || json_build_object('i', r.i, 'outcome', v_outcome, 'position', v_position, 'first', v_rule.first,
            'last', v_last.position, 'ahead', v_last.number + 1 - v_rule.number, 'owner', v_rule.owner,
            'left', (date_part('epoch', v_rule.alive_until - clock_timestamp()) * 1000000)::bigint);
        EXIT WHEN p_how = 'any' AND v_outcome = 'holds' OR p_how = 'all' AND v_outcome NOT IN ('holds', 'waits');
    END LOOP;
    IF p_how = 'all' AND v_waits THEN -- then all of the set waits
        UPDATE sqllock_locks l SET state = 'waiting', heartbeat = p_heartbeat, lease = least(lease, '3 s'), expires_at = since + least(lease, '3 s')
        FROM jsonb_to_recordset(p_requests) AS q (name text, id text) WHERE l.name = q.name AND l.position = v_position AND l.id = q.id;
    END IF;
    RETURN array_to_json(v_answers);
END $$;

-- Applies the rule to waiting requests. Its answers say "look" for i. It has none
-- for a request that the row at its position "first" still keeps waiting.
CREATE OR REPLACE FUNCTION sqllock_look_v1(p_heartbeat bigint, p_rows jsonb) RETURNS json LANGUAGE plpgsql AS $$
BEGIN
    RETURN (
        SELECT json_agg(json_build_object('look', r.i,
            'outcome', CASE WHEN own.id IS NULL THEN 'gone' WHEN rule.holds THEN 'holds' ELSE 'waits' END,
            'token', own.token, 'first', rule.first, 'ahead', own.number - rule.number, 'owner', rule.owner,
            'left', (date_part('epoch', rule.alive_until - clock_timestamp()) * 1000000)::bigint))
        FROM ROWS FROM (jsonb_to_recordset(p_rows) AS (name text, position bigint, first bigint)) WITH ORDINALITY AS r (name, position, first, i)
        LEFT JOIN LATERAL (SELECT * FROM sqllock_locks l WHERE l.name = r.name AND l.position = r.position OFFSET 0) own
            ON own.heartbeat = p_heartbeat AND own.ended IS NULL,
        LATERAL sqllock_rule_v1(r.name, own.mode, greatest(own.bound, r.first), own.position) rule
        WHERE own.id IS NULL OR rule.holds OR rule.first IS DISTINCT FROM r.first OR rule.alive_until < clock_timestamp());
END $$;

-- Blocks for up to a second on the bell of a request ahead, p_skip rows further
-- on than the nearest, and then looks. With p_take the session first takes the
-- request's own bell, which its release drops. A bell decides nothing.
CREATE OR REPLACE FUNCTION sqllock_await_v1(p_heartbeat bigint, p_name text, p_position bigint, p_first bigint, p_skip integer, p_take boolean)
RETURNS json LANGUAGE plpgsql SET lock_timeout = '1s' AS $$
DECLARE
    v_bells integer := 'sqllock_heartbeats'::regclass::integer;
    v_ahead integer;
    v_rang boolean := false;
BEGIN
    IF p_take THEN
        PERFORM pg_advisory_lock(v_bells, p_position::bit(32)::integer);
    END IF;
    SELECT position::bit(32)::integer INTO v_ahead FROM sqllock_locks l
    WHERE name = p_name AND position >= p_first AND position < p_position ORDER BY l.position DESC OFFSET p_skip LIMIT 1;
    IF NOT pg_try_advisory_xact_lock_shared(v_bells, v_ahead) THEN
        BEGIN
            v_rang := pg_advisory_xact_lock_shared(v_bells, v_ahead) IS NOT NULL;
        EXCEPTION WHEN lock_not_available OR deadlock_detected THEN
        END;
    END IF;
    RETURN json_build_array(sqllock_look_v1(p_heartbeat, jsonb_build_array(jsonb_build_object('name', p_name, 'position', p_position))) -> 0,
        json_build_object('outcome', CASE WHEN v_rang THEN 'rang' END));
END $$;

-- Deletes requests, and answers only for those that met something else. A row
-- that a guard has locked stays ahead, marked as over, for sqllock_expire_v1.
-- p_why is released or forced. With p_orphans, only rows of the heartbeat count.
-- p_bell is the position of a bell that this session has, and drops at the commit.
-- Last it looks at p_looks, the caller's own waiters.
-- A release need not be durable: if a crash undoes it, others only wait.
CREATE OR REPLACE FUNCTION sqllock_release_v1(p_heartbeat bigint, p_why text, p_orphans boolean, p_rows jsonb, p_bell bigint, p_looks jsonb)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := CASE WHEN p_why = 'forced' THEN sqllock_begin_v1() ELSE set_config('synchronous_commit', 'off', true) END;
    v_deleted text[] := '{}';
    v_answers json[] := '{}';
    v_outcome text;
    r record;
    own sqllock_locks;
BEGIN
    IF p_bell <> 0 THEN
        PERFORM pg_advisory_xact_lock('sqllock_heartbeats'::regclass::integer, p_bell::bit(32)::integer),
            pg_advisory_unlock('sqllock_heartbeats'::regclass::integer, p_bell::bit(32)::integer);
    END IF;

    IF p_why = 'released' AND NOT p_orphans THEN
        WITH deleted AS (
            DELETE FROM sqllock_locks WHERE ctid = ANY (ARRAY(
                SELECT (SELECT ctid FROM sqllock_locks l
                    WHERE l.name = q.name AND l.position = q.position AND l.id = q.id AND l.ended IS NULL FOR UPDATE SKIP LOCKED)
                FROM jsonb_to_recordset(p_rows) AS q (name text, position bigint, id text)))
            RETURNING id
        )
        SELECT coalesce(array_agg(id), '{}') INTO v_deleted FROM deleted;
        IF cardinality(v_deleted) = jsonb_array_length(p_rows) THEN
            RETURN CASE WHEN p_looks IS NOT NULL THEN sqllock_look_v1(p_heartbeat, p_looks) END;
        END IF;
    END IF;

    FOR r IN
        SELECT * FROM ROWS FROM (jsonb_to_recordset(p_rows) AS (name text, position bigint, id text, token bigint))
            WITH ORDINALITY AS q (name, position, id, token, i)
        WHERE q.id IS NULL OR q.id <> ALL (v_deleted)
    LOOP
        -- A row is named by its id, or else by its position and perhaps its token.
        r.position := coalesce(r.position, (SELECT position FROM sqllock_locks WHERE name = r.name AND id = r.id));
        SELECT * INTO own FROM sqllock_locks WHERE name = r.name AND position = r.position FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND AND EXISTS (SELECT FROM sqllock_locks WHERE name = r.name AND position = r.position) THEN
            v_outcome := 'locked';
        ELSIF own.id IS NULL OR NOT coalesce(own.id = r.id, own.token = r.token, true) OR p_orphans AND own.heartbeat IS DISTINCT FROM p_heartbeat THEN
            v_outcome := coalesce((SELECT reason FROM sqllock_endings WHERE name = r.name AND token = r.token), 'gone');
        ELSE
            v_outcome := coalesce(nullif(own.ended, 'released'), 'done');
            IF p_why = 'forced' OR own.ended = 'revoked' THEN
                INSERT INTO sqllock_endings (name, token, owner, since, ended_at, reason, report)
                VALUES (own.name, own.token, own.owner, own.since, now(), replace(p_why, 'released', 'revoked'), 0) ON CONFLICT DO NOTHING;
            END IF;
            PERFORM FROM sqllock_locks WHERE name = own.name AND position = own.position FOR UPDATE SKIP LOCKED;
            IF FOUND THEN
                DELETE FROM sqllock_locks WHERE name = own.name AND position = own.position;
            ELSIF own.heartbeat IS NOT NULL OR own.expires_at > now() THEN
                UPDATE sqllock_locks SET heartbeat = NULL, expires_at = now(), ended = p_why WHERE name = own.name AND position = own.position;
            END IF;
        END IF;
        v_answers := v_answers || json_build_object('i', r.i, 'outcome', v_outcome);
    END LOOP;
    RETURN array_to_json(v_answers || ARRAY(SELECT json_array_elements(sqllock_look_v1(p_heartbeat, p_looks))));
END $$;

-- Runs in the application's transaction. It share-locks the rows, so that they
-- stay ahead until it ends, and checks that its snapshot is from after their
-- grant, so that it has every earlier holder's writes. It answers only for a
-- failure. With p_release, the commit is also the release where that is safe,
-- and the answer is "done". A p_tick is recorded for the first name.
CREATE OR REPLACE FUNCTION sqllock_guard_v1(p_rows jsonb, p_release boolean, p_tick bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_fresh boolean := current_setting('transaction_isolation') IN ('read committed', 'read uncommitted');
    v_outcome text;
    r record;
    own sqllock_locks;
BEGIN
    FOR r IN
        SELECT * FROM ROWS FROM (jsonb_to_recordset(p_rows) AS (name text, position bigint, id text, token bigint))
            WITH ORDINALITY AS q (name, position, id, token, i)
    LOOP
        IF NOT v_fresh THEN -- the lock would fail on a row that was resumed since the snapshot, as on one that is gone
            IF EXISTS (SELECT FROM sqllock_locks WHERE name = r.name AND position = r.position AND token < r.token) THEN
                RETURN json_build_array(json_build_object('i', r.i, 'outcome', 'stale'));
            END IF;
        END IF;
        SELECT * INTO own FROM sqllock_locks WHERE name = r.name AND position = r.position FOR KEY SHARE;
        IF own.id IS DISTINCT FROM r.id THEN
            v_outcome := coalesce((SELECT reason FROM sqllock_endings WHERE name = r.name AND token = r.token), 'gone');
            IF own.id IS NULL AND NOT v_fresh THEN
                -- Only the key can tell a row that is gone from one that is newer than the snapshot.
                BEGIN
                    INSERT INTO sqllock_locks (name, position, id, owner, mode, token, state, since, expires_at, lease, bound, number)
                    VALUES (r.name, r.position, '', '', 0, 0, '', now(), now(), '0', 0, 0) ON CONFLICT DO NOTHING;
                    RAISE no_data_found;
                EXCEPTION
                    WHEN serialization_failure THEN v_outcome := 'stale';
                    WHEN no_data_found THEN
                END;
            END IF;
        ELSIF own.ended IN ('forced', 'released') OR own.ended = 'revoked' AND p_release THEN
            v_outcome := own.ended;
        ELSIF own.state = 'waiting' OR own.state = 'eager' AND NOT (SELECT holds FROM sqllock_rule_v1(own.name, own.mode, own.bound, own.position)) THEN
            v_outcome := 'stale';
        END IF;
        IF v_outcome IS NOT NULL THEN
            RETURN json_build_array(json_build_object('i', r.i, 'outcome', v_outcome));
        END IF;
        -- By this, sqllock_expire_v1 finds the session of a guard that sticks. The rows
        -- of a set have one position, so a guard of all of them takes one key.
        PERFORM pg_advisory_xact_lock_shared(hashtextextended(
            concat('sqllock_locks'::regclass::oid, CASE WHEN jsonb_array_length(p_rows) = 1 THEN ' ' || own.name END), own.position));
    END LOOP;

    IF p_tick <> 0 THEN
        INSERT INTO sqllock_ticks AS t (name, tick) VALUES (p_rows -> 0 ->> 'name',
            timestamptz 'epoch' + p_tick / 1000000 * interval '1 second' + p_tick % 1000000 * interval '1 microsecond') -- exact in every year
        ON CONFLICT (name) DO UPDATE SET tick = greatest(t.tick, excluded.tick);
    END IF;
    IF (p_tick <> 0 OR p_release) AND current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;
    -- Under one snapshot, the deletion would fail after any edit of the row.
    IF p_release AND v_fresh THEN
        DELETE FROM sqllock_locks WHERE name = own.name AND position = own.position;
        RETURN '[{"outcome": "done"}]';
    END IF;
    RETURN NULL;
END $$;

-- Records a tick, if the row still stands.
CREATE OR REPLACE FUNCTION sqllock_tick_v1(p_rows jsonb, p_tick bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1();
BEGIN
    RETURN sqllock_guard_v1(p_rows, false, p_tick);
END $$;

-- One durable write renews every row of a heartbeat, and touches none of them.
-- p_life is the longest of their leases. It answers for the rows that are lost.
CREATE OR REPLACE FUNCTION sqllock_beat_v1(p_heartbeat bigint, p_life bigint, p_rows jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1();
BEGIN
    INSERT INTO sqllock_heartbeats AS h (id, beat_at, expires_at) VALUES (p_heartbeat, now(), now() + p_life * interval '1 microsecond')
    ON CONFLICT (id) DO UPDATE SET beat_at = greatest(h.beat_at, excluded.beat_at), expires_at = greatest(h.expires_at, excluded.expires_at);
    RETURN (
        SELECT json_agg(json_build_object('i', r.i, 'outcome',
            coalesce(own.ended, (SELECT reason FROM sqllock_endings e WHERE e.name = r.name AND e.token = r.token), 'gone')))
        FROM ROWS FROM (jsonb_to_recordset(p_rows) AS (name text, position bigint, id text, token bigint))
            WITH ORDINALITY AS r (name, position, id, token, i)
        LEFT JOIN LATERAL (SELECT * FROM sqllock_locks l WHERE l.name = r.name AND l.position = r.position OFFSET 0) own ON own.id = r.id
        WHERE own.id IS NULL OR own.ended IS NOT NULL);
END $$;

-- Changes rows that are alive, in a way that passes a guard. The action is:
--   confirm  a request that has seen itself hold gets its full lease
--   fix      the same, and no heartbeat renews it
--   extend   it lasts at least the span
--   keep     it lasts exactly the span, and counts as released
--   detach   it lasts exactly the span
--   revoke   its holder is told to stop
--   under    it says under which locks it waits
CREATE OR REPLACE FUNCTION sqllock_edit_v1(p_rows jsonb) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1();
    v_answers json[] := '{}';
    v_outcome text;
    v_span interval;
    r record;
    own sqllock_locks;
BEGIN
    FOR r IN
        SELECT * FROM ROWS FROM (jsonb_to_recordset(p_rows) AS (name text, position bigint, id text, token bigint, action text, span bigint, under text))
            WITH ORDINALITY AS q (name, position, id, token, action, span, under, i)
    LOOP
        v_span := r.span * interval '1 microsecond';
        SELECT * INTO own FROM sqllock_locks WHERE name = r.name AND position = r.position FOR NO KEY UPDATE SKIP LOCKED;
        IF NOT FOUND AND EXISTS (SELECT FROM sqllock_locks WHERE name = r.name AND position = r.position) THEN
            v_outcome := 'locked';
        ELSIF own.id IS NULL OR NOT coalesce(own.id = r.id, own.token = r.token, true) THEN
            v_outcome := coalesce((SELECT reason FROM sqllock_endings WHERE name = r.name AND token = r.token), 'gone');
        ELSIF own.ended = 'forced' OR own.ended = 'revoked' AND r.action <> 'revoke' OR own.ended = 'released' AND r.action NOT IN ('keep', 'revoke') THEN
            v_outcome := own.ended;
        ELSIF greatest(own.expires_at, (SELECT beat_at FROM sqllock_heartbeats WHERE id = own.heartbeat) + own.lease) < clock_timestamp() THEN
            v_outcome := 'expired';
        ELSIF r.action IN ('confirm', 'fix') AND own.state <> 'granted'
            AND NOT (SELECT holds FROM sqllock_rule_v1(own.name, own.mode, own.bound, own.position)) THEN
            v_outcome := 'waits'; -- a crash has undone a release
        ELSE
            v_outcome := 'done';
            IF r.action IN ('confirm', 'fix') THEN
                own.since := CASE WHEN own.state = 'granted' THEN own.since ELSE now() END;
                own.state := 'granted';
                own.lease := v_span;
                own.under := NULL;
            END IF;
            UPDATE sqllock_locks SET state = own.state, since = own.since, lease = own.lease, under = coalesce(r.under, own.under),
                expires_at = CASE WHEN r.action IN ('keep', 'detach') THEN now() + v_span ELSE greatest(expires_at, now() + v_span) END,
                heartbeat = CASE WHEN r.action IN ('fix', 'keep', 'detach') THEN NULL ELSE heartbeat END,
                ended = CASE r.action WHEN 'keep' THEN 'released' WHEN 'revoke' THEN 'revoked' END
            WHERE name = own.name AND position = own.position;
        END IF;
        v_answers := v_answers || json_build_object('i', r.i, 'outcome', v_outcome, 'token', own.token);
    END LOOP;
    RETURN array_to_json(v_answers);
END $$;

-- Gives a detached row a new id and token, once no guard has it locked. The rows
-- that wait behind it get new tokens too, so that tokens rise in the order of grants.
CREATE OR REPLACE FUNCTION sqllock_resume_v1(p_heartbeat bigint, p_name text, p_from text, p_id text, p_owner text, p_mode integer, p_lease bigint, p_fixed boolean)
RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1() || sqllock_raise_tokens_v1();
    v_lease interval := p_lease * interval '1 microsecond';
    v_position bigint;
    own sqllock_locks;
    behind sqllock_locks;
BEGIN
    PERFORM pg_advisory_xact_lock('sqllock_locks'::regclass::integer, hashtext(p_name) & 4095);
    SELECT position INTO v_position FROM sqllock_locks l
    WHERE name = p_name AND id IN (p_from, p_id) AND mode = p_mode AND ended IS NULL
        AND greatest(expires_at, (SELECT beat_at FROM sqllock_heartbeats h WHERE h.id = l.heartbeat) + lease) > clock_timestamp();
    IF NOT FOUND THEN
        RETURN '[{"outcome": "gone"}]';
    END IF;
    SELECT * INTO own FROM sqllock_locks WHERE name = p_name AND position = v_position AND ended IS NULL FOR UPDATE SKIP LOCKED;
    IF NOT FOUND THEN
        RETURN '[{"outcome": "locked"}]';
    END IF;

    IF own.id = p_from THEN
        own.token := nextval('sqllock_tokens');
        own.expires_at := NULL;
        FOR behind IN SELECT * FROM sqllock_locks WHERE name = p_name AND position > own.position AND state <> 'granted' ORDER BY position LOOP
            UPDATE sqllock_locks SET token = nextval('sqllock_tokens') WHERE name = p_name AND position = behind.position AND state <> 'granted';
        END LOOP;
    END IF;
    UPDATE sqllock_locks SET id = p_id, owner = p_owner, token = own.token, since = now(), lease = v_lease,
        expires_at = greatest(own.expires_at, now() + v_lease), heartbeat = CASE WHEN NOT p_fixed THEN p_heartbeat END
    WHERE name = p_name AND position = own.position;
    RETURN json_build_array(json_build_object('outcome', 'holds', 'position', own.position, 'token', own.token));
END $$;

-- Deletes the dead rows of some names, unless they are locked, and records the
-- holds among them as endings. now() is older than the snapshot, so a beat that
-- was answered before its deadline is seen. A guard that has outlived its lock
-- by a lease has its session ended.
CREATE OR REPLACE FUNCTION sqllock_expire_v1(p_names jsonb, p_report bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1();
    v_answers json[];
    v_outcome text;
    r record;
BEGIN
    WITH dead AS (
        SELECT own.* FROM jsonb_array_elements_text(p_names) AS q (name), LATERAL (
            SELECT l.ctid, greatest(l.expires_at, h.beat_at + l.lease) AS ended_at
            FROM sqllock_locks l LEFT JOIN sqllock_heartbeats h ON h.id = l.heartbeat
            WHERE l.name = q.name AND greatest(l.expires_at, h.beat_at + l.lease) < statement_timestamp()
            FOR UPDATE OF l SKIP LOCKED) own
    ), deleted AS (
        DELETE FROM sqllock_locks l USING dead WHERE l.ctid = dead.ctid
        RETURNING l.name, l.token, l.owner, l.since, dead.ended_at, l.ended,
            l.state = 'granted' OR l.state = 'eager' AND (SELECT holds FROM sqllock_rule_v1(l.name, l.mode, l.bound, l.position)) AS held
    ), recorded AS (
        INSERT INTO sqllock_endings (name, token, owner, since, ended_at, reason, report)
        SELECT name, token, owner, since, ended_at, coalesce(ended, 'expired'), p_report FROM deleted
        WHERE held AND coalesce(ended, 'revoked') = 'revoked' ON CONFLICT DO NOTHING
    )
    SELECT ARRAY[json_build_object('outcome', 'done', 'deleted', count(*), 'waiters', count(*) FILTER (WHERE NOT held))] INTO v_answers FROM deleted;

    FOR r IN
        SELECT q.i, q.name, own.* FROM jsonb_array_elements_text(p_names) WITH ORDINALITY AS q (name, i), LATERAL (
            SELECT l.position, greatest(l.expires_at, h.beat_at + l.lease) + l.lease < statement_timestamp() AS overdue
            FROM sqllock_locks l LEFT JOIN sqllock_heartbeats h ON h.id = l.heartbeat
            WHERE l.name = q.name AND greatest(l.expires_at, h.beat_at + l.lease) < statement_timestamp() AND l.state <> 'waiting' OFFSET 0) own
    LOOP
        v_outcome := 'locked';
        IF r.overdue THEN
            BEGIN
                SELECT CASE WHEN bool_and(pid IS NOT NULL AND pg_terminate_backend(pid) IS NOT NULL) THEN 'ended' WHEN count(*) > 0 THEN 'denied' ELSE 'locked' END
                INTO v_outcome FROM pg_catalog.pg_locks
                WHERE locktype = 'advisory' AND objsubid = 1 AND database = (SELECT oid FROM pg_catalog.pg_database WHERE datname = current_database())
                    AND (classid::bigint << 32 | objid::bigint) IN (hashtextextended('sqllock_locks'::regclass::oid::text, r.position),
                        hashtextextended(concat('sqllock_locks'::regclass::oid, ' ', r.name), r.position));
            EXCEPTION WHEN insufficient_privilege THEN
                v_outcome := 'denied';
            END;
        END IF;
        v_answers := v_answers || json_build_object('i', r.i, 'outcome', v_outcome);
    END LOOP;
    RETURN array_to_json(v_answers);
END $$;

-- One page of the reaper's other work. It marks with p_report the endings that
-- no reaper has reported, and deletes old endings and heartbeats.
CREATE OR REPLACE FUNCTION sqllock_tidy_v1(p_report bigint, p_keep bigint) RETURNS json LANGUAGE plpgsql AS $$
DECLARE
    v_begun text := sqllock_begin_v1();
    v_endings bigint;
    v_heartbeats bigint;
BEGIN
    DELETE FROM sqllock_endings WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sqllock_endings WHERE report <> 0 AND ended_at < now() - p_keep * interval '1 microsecond' LIMIT 1000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_endings = ROW_COUNT;
    UPDATE sqllock_endings SET report = p_report WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sqllock_endings WHERE report = 0 LIMIT 1000 FOR UPDATE SKIP LOCKED));
    DELETE FROM sqllock_heartbeats WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM sqllock_heartbeats WHERE expires_at < now() - interval '1 minute' LIMIT 1000 FOR UPDATE SKIP LOCKED));
    GET DIAGNOSTICS v_heartbeats = ROW_COUNT;
    RETURN json_build_array(json_build_object('outcome', 'done', 'deleted', v_endings + v_heartbeats));
END $$;

-- Takes a row lock in the caller's transaction, and answers held, created, busy or
-- queued. A row is created only while the name has no request, under a key that
-- keeps enqueues out until they can see it. Every holder writes the row, so that
-- a later one whose snapshot is older fails to serialize.
--
-- A transaction with one snapshot cannot see whether there is a request. It gets
-- stale if that snapshot has one, and unsure if any token is recent. With
-- p_vouched it will itself look on another connection, once it has the key.
CREATE OR REPLACE FUNCTION sqllock_lock_row_v1(p_name text, p_wait boolean, p_vouched boolean) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    v_fresh boolean := current_setting('transaction_isolation') = 'read committed';
    v_timeout text := current_setting('lock_timeout');
    v_outcome text;
    v_until timestamptz;
BEGIN
    LOOP
        IF p_wait THEN
            UPDATE sqllock_rows SET used_at = statement_timestamp() WHERE name = p_name;
        ELSE
            UPDATE sqllock_rows SET used_at = statement_timestamp()
            WHERE name = (SELECT name FROM sqllock_rows WHERE name = p_name FOR UPDATE SKIP LOCKED);
        END IF;
        IF FOUND THEN
            RETURN 'held';
        ELSIF NOT p_wait AND EXISTS (SELECT FROM sqllock_rows WHERE name = p_name) THEN
            RETURN 'busy';
        END IF;
        SELECT alive_until INTO v_until FROM sqllock_rule_v1(p_name, 0, 0, 9223372036854775807);
        IF v_until IS NOT NULL AND NOT v_fresh THEN
            RETURN 'stale';
        ELSIF v_until >= statement_timestamp() THEN
            RETURN 'queued';
        END IF;

        -- Leaving this block by an exception drops the key.
        BEGIN
            v_outcome := NULL;
            IF p_wait THEN
                PERFORM pg_advisory_xact_lock('sqllock_rows'::regclass::integer, hashtext(p_name));
            ELSIF NOT pg_try_advisory_xact_lock('sqllock_rows'::regclass::integer, hashtext(p_name)) THEN
                RETURN 'busy';
            END IF;
            IF v_until IS NOT NULL THEN
                PERFORM sqllock_expire_v1(jsonb_build_array(p_name), 0);
            END IF;
            IF EXISTS (SELECT FROM sqllock_locks WHERE name = p_name) THEN
                v_outcome := 'queued';
            -- No client counts an enqueue that has taken a minute.
            ELSIF NOT v_fresh AND NOT p_vouched AND pg_sequence_last_value('sqllock_tokens') > (date_part('epoch', now()) - 60) * 1000000 THEN
                v_outcome := 'unsure';
            ELSIF NOT EXISTS (SELECT FROM sqllock_rows WHERE name = p_name) THEN
                -- It waits only for the holder of a row that is newer than the snapshot.
                PERFORM set_config('lock_timeout', '200ms', true) WHERE NOT p_wait;
                INSERT INTO sqllock_rows (name, used_at) VALUES (p_name, statement_timestamp()) ON CONFLICT DO NOTHING;
                IF FOUND THEN
                    PERFORM set_config('lock_timeout', v_timeout, true);
                    RETURN 'created';
                END IF;
            END IF;
            RAISE no_data_found;
        EXCEPTION
            WHEN no_data_found THEN
            WHEN lock_not_available THEN
                IF p_wait THEN
                    RAISE;
                END IF;
                v_outcome := 'busy';
        END;
        IF v_outcome IS NOT NULL THEN
            RETURN v_outcome;
        END IF;
    END LOOP;
END $$;

-- The steps find the tables of their own schema, whatever the caller's search
-- path. They keep their plans, and one that was made for a nearly empty table
-- must not go on scanning it as it grows. For that, too, a join has OFFSET 0: it
-- leaves the planner only a look-up by the key.
DO $$
DECLARE
    step text;
BEGIN
    FOREACH step IN ARRAY ARRAY['enqueue', 'look', 'await', 'release', 'guard', 'tick', 'beat', 'edit', 'resume', 'expire', 'tidy', 'lock_row'] LOOP
        EXECUTE format('ALTER FUNCTION %1$I.sqllock_%2$s_v1 SET search_path = %1$I, pg_temp SET enable_seqscan = off SET enable_bitmapscan = off'
            ' SET enable_hashjoin = off SET enable_mergejoin = off SET plan_cache_mode = force_generic_plan SET jit = off', current_schema(), step);
    END LOOP;
END $$;
