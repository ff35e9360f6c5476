-- The tables are those of the SQLite store, with a domain in each row. Times are microseconds since
-- 1970. A later format only adds, and gives a changed function a new name, so that nodes of the
-- release before go on working.

CREATE TABLE tidegate.domains (
    id integer GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name text NOT NULL UNIQUE,
    identity text NOT NULL,
    folded bigint NOT NULL DEFAULT 0
);

-- One entry for each turn. The last is never trimmed, and says where the domain stands.
CREATE TABLE tidegate.journal (
    domain integer NOT NULL,
    turn bigint NOT NULL,
    last_run bigint NOT NULL,
    wall bigint NOT NULL,
    steady bigint NOT NULL,
    id bigint NOT NULL,
    timeline bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (domain, turn)
) WITH (toast_tuple_target = 8160);
ALTER TABLE tidegate.journal ALTER body SET STORAGE EXTERNAL;

CREATE VIEW tidegate.head AS
SELECT domains.id AS domain, identity, folded, last.* FROM tidegate.domains, LATERAL (
    SELECT turn, last_run, wall, steady, journal.id, timeline FROM tidegate.journal
    WHERE domain = domains.id ORDER BY turn DESC LIMIT 1
) last;

CREATE TABLE tidegate.nodes (
    domain integer NOT NULL,
    id bigint NOT NULL,
    beats bigint NOT NULL,
    seen_at bigint NOT NULL,
    turn bigint NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (domain, id)
);

-- What tidegate.submit has left for the nodes.
CREATE TABLE tidegate.submissions (
    domain integer NOT NULL,
    id bigint GENERATED ALWAYS AS IDENTITY,
    job text NOT NULL,
    key text,
    priority bigint,
    at bigint,
    idempotency_key text,
    submitter text NOT NULL,
    input text NOT NULL,
    trace text,
    PRIMARY KEY (domain, id)
);

CREATE TABLE tidegate.records (
    domain integer NOT NULL,
    kind text COLLATE "C" NOT NULL,
    name text COLLATE "C" NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (domain, kind, name)
);

CREATE TABLE tidegate.runs (
    domain integer NOT NULL,
    id bigint NOT NULL,
    priority bigint NOT NULL,
    cost bigint NOT NULL,
    position bigint NOT NULL,
    expires_at bigint,
    not_before bigint NOT NULL,
    submitted_at bigint NOT NULL,
    scheduled_at bigint NOT NULL,
    job text NOT NULL,
    key text NOT NULL,
    submitter text NOT NULL,
    idempotency_key text,
    trace text,
    input text NOT NULL,
    PRIMARY KEY (domain, id)
) WITH (vacuum_truncate = off);

-- The default method takes longer over a large input than all the rest of its submission.
DO $$ BEGIN
    EXECUTE 'ALTER TABLE tidegate.runs ALTER input SET COMPRESSION lz4';
EXCEPTION WHEN feature_not_supported OR syntax_error THEN NULL;
END $$;

CREATE TABLE tidegate.starts (
    domain integer NOT NULL,
    turn bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (domain, turn)
) WITH (toast_tuple_target = 8160);
ALTER TABLE tidegate.starts ALTER body SET STORAGE EXTERNAL;

CREATE TABLE tidegate.blocks (
    domain integer NOT NULL,
    block bigint NOT NULL,
    open bigint NOT NULL,
    body bytea NOT NULL,
    PRIMARY KEY (domain, block)
) WITH (toast_tuple_target = 8160, vacuum_truncate = off);
ALTER TABLE tidegate.blocks ALTER body SET STORAGE EXTERNAL;
CREATE INDEX ON tidegate.blocks (domain, block) WHERE open > 0;

CREATE TABLE tidegate.attempts (
    domain integer NOT NULL,
    run bigint NOT NULL,
    number bigint NOT NULL,
    started_at bigint NOT NULL,
    ended_at bigint NOT NULL,
    node text NOT NULL,
    worker text,
    outcome text NOT NULL,
    message text,
    output text,
    PRIMARY KEY (domain, run, number)
);

CREATE TABLE tidegate.endings (
    domain integer NOT NULL,
    state text COLLATE "C" NOT NULL,
    block bigint NOT NULL,
    jobs bigint NOT NULL,
    oldest bigint NOT NULL,
    PRIMARY KEY (domain, state, block)
);
-- With the state as a column, the planner could take such an index for the primary key.
CREATE INDEX ON tidegate.endings (oldest, domain) WHERE state = 'succeeded';
CREATE INDEX ON tidegate.endings (oldest, domain) WHERE state = 'failed';
CREATE INDEX ON tidegate.endings (oldest, domain) WHERE state = 'cancelled';
CREATE INDEX ON tidegate.endings (oldest, domain) WHERE state = 'expired';

-- A row updated in every turn would grow ever slower while some old snapshot keeps its versions.
CREATE TABLE tidegate.tallies (
    domain integer NOT NULL,
    turn bigint NOT NULL,
    first_run bigint NOT NULL,
    last_run bigint NOT NULL,
    body bytea NOT NULL,
    changes bytea NOT NULL,
    PRIMARY KEY (domain, turn)
) WITH (toast_tuple_target = 8160, vacuum_truncate = off);
ALTER TABLE tidegate.tallies ALTER body SET STORAGE EXTERNAL, ALTER changes SET STORAGE EXTERNAL;

CREATE TABLE tidegate.rollups (
    domain integer NOT NULL,
    grain bigint NOT NULL,
    at bigint NOT NULL,
    runs bigint NOT NULL,
    tried bigint NOT NULL,
    waited_ms bigint NOT NULL,
    longest_wait_ms bigint NOT NULL,
    ran_us bigint NOT NULL,
    longest_run_us bigint NOT NULL,
    last_at bigint NOT NULL,
    job text COLLATE "C" NOT NULL,
    submitter text COLLATE "C" NOT NULL,
    assignment text COLLATE "C" NOT NULL,
    state text COLLATE "C" NOT NULL,
    PRIMARY KEY (domain, grain, at, job, submitter, assignment, state)
) WITH (fillfactor = 80);

CREATE TABLE tidegate.key_filters (
    domain integer NOT NULL,
    segment bigint NOT NULL,
    bits bytea NOT NULL,
    PRIMARY KEY (domain, segment)
) WITH (toast_tuple_target = 8160);
ALTER TABLE tidegate.key_filters ALTER bits SET STORAGE PLAIN;

-- Changes to the counts, summed now and then.
CREATE TABLE tidegate.totals (domain integer NOT NULL, job text NOT NULL, state text NOT NULL, count bigint NOT NULL);

CREATE TABLE tidegate.idempotency (
    domain integer NOT NULL,
    job text COLLATE "C" NOT NULL,
    key text COLLATE "C" NOT NULL,
    run bigint NOT NULL,
    PRIMARY KEY (domain, job, key)
);

CREATE TABLE tidegate.logs (
    domain integer NOT NULL,
    run bigint NOT NULL,
    attempt bigint NOT NULL,
    start bigint NOT NULL,
    bytes bytea NOT NULL,
    PRIMARY KEY (domain, run, attempt, start)
);

CREATE TABLE tidegate.events (
    domain integer NOT NULL,
    id bigint NOT NULL,
    at bigint NOT NULL,
    type text NOT NULL,
    subject text NOT NULL,
    body text NOT NULL,
    PRIMARY KEY (domain, id)
);

-- At its usual pace, autovacuum frees less than a busy domain writes, and these would grow without end.
ALTER TABLE tidegate.runs SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE tidegate.journal SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE tidegate.starts SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE tidegate.tallies SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE tidegate.blocks SET (autovacuum_vacuum_cost_delay = 0);
ALTER TABLE tidegate.attempts SET (autovacuum_vacuum_cost_delay = 0);

CREATE FUNCTION tidegate.micros(at timestamptz) RETURNS bigint LANGUAGE sql STABLE
AS $$ SELECT (extract(epoch FROM at) * 1000000)::bigint $$;

CREATE FUNCTION tidegate.timeline() RETURNS bigint LANGUAGE sql
AS $$ SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint $$;

-- Takes the domain's lock until the transaction ends. A queue's tables swing between empty and huge
-- faster than their statistics, so only index plans are allowed.
CREATE FUNCTION tidegate.lock(d integer) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM set_config('lock_timeout', '1s', true), set_config('jit', 'off', true),
        set_config('plan_cache_mode', 'force_generic_plan', true), set_config('enable_seqscan', 'off', true),
        set_config('enable_bitmapscan', 'off', true), set_config('enable_hashjoin', 'off', true),
        set_config('enable_mergejoin', 'off', true),
        CASE WHEN current_setting('synchronous_commit') <> 'remote_apply'
            THEN set_config('synchronous_commit', 'on', true) END,
        pg_advisory_xact_lock(1416193125, d);
END $$;

-- The clock, then the entries from one turn on.
CREATE FUNCTION tidegate.news(d integer, since bigint, most bigint)
RETURNS TABLE (turn bigint, last_run bigint, wall bigint, steady bigint, id bigint, timeline bigint, body bytea)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
BEGIN
    wall := tidegate.micros(clock_timestamp());
    timeline := tidegate.timeline();
    RETURN NEXT;
    RETURN QUERY SELECT j.turn, j.last_run, j.wall, j.steady, j.id, j.timeline, CASE WHEN j.turn > since THEN j.body END
    FROM tidegate.journal j WHERE j.domain = d AND j.turn >= since ORDER BY j.turn LIMIT most;
END $$;

-- The lock has a statement of its own, so that the next one's snapshot has its last holder's commit.
CREATE FUNCTION tidegate.begin_turn(d integer, since bigint, most bigint)
RETURNS TABLE (turn bigint, last_run bigint, wall bigint, steady bigint, id bigint, timeline bigint, body bytea)
LANGUAGE plpgsql AS $$
BEGIN
    PERFORM tidegate.lock(d);
    RETURN QUERY SELECT * FROM tidegate.news(d, since, most);
END $$;

-- `OFFSET 0` keeps a lateral subquery from being flattened, and so makes it one index search a row.
CREATE FUNCTION tidegate.find_identities(d integer, jobs text[], keys text[])
RETURNS TABLE (run bigint, job text, key text) LANGUAGE plpgsql AS $$
BEGIN
    RETURN QUERY SELECT i.run, w.job, w.key FROM unnest(jobs, keys) w (job, key),
    LATERAL (SELECT i.run FROM tidegate.idempotency i WHERE (i.domain, i.job, i.key) = (d, w.job, w.key) OFFSET 0) i;
END $$;

-- An array with one item stands for a column that is the same in every row, as most are.
CREATE FUNCTION tidegate.add_runs(
    d integer, now bigint, first bigint, priorities bigint[], costs bigint[], positions bigint[], expiries bigint[],
    not_befores bigint[], scheduled bigint[], jobs text[], keys text[], submitters text[], identities text[], traces text[],
    inputs text[]
) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    priority bigint := priorities[1];
    cost bigint := costs[1];
    place bigint := positions[1];
    expiry bigint := CASE cardinality(expiries) WHEN 1 THEN expiries[1] END;
    soonest bigint := not_befores[1];
    due bigint := scheduled[1];
    one_job text := jobs[1];
    one_key text := keys[1];
    submitter text := submitters[1];
BEGIN
    INSERT INTO tidegate.runs SELECT d, id, coalesce(a, priority), coalesce(b, cost), coalesce(c, place), coalesce(e, expiry),
        coalesce(f, soonest), now, coalesce(g, due), coalesce(h, one_job), coalesce(i, one_key), coalesce(j, submitter), k, l, m
    FROM (
        SELECT generate_series(first, first + cardinality(inputs) - 1), unnest(priorities), unnest(costs), unnest(positions),
            unnest(expiries), unnest(not_befores), unnest(scheduled), unnest(jobs), unnest(keys), unnest(submitters),
            unnest(identities), unnest(traces), unnest(inputs)
    ) w (id, a, b, c, e, f, g, h, i, j, k, l, m);
    IF cardinality(identities) > 0 THEN
        INSERT INTO tidegate.idempotency SELECT d, coalesce(job, one_job), key, first + n - 1
        FROM unnest(jobs, identities) WITH ORDINALITY w (job, key, n) WHERE key IS NOT NULL
        ON CONFLICT (domain, job, key) DO UPDATE SET run = excluded.run;
    END IF;
END $$;

CREATE FUNCTION tidegate.put_records(d integer, kinds text[], names text[], bodies text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    FOR i IN 1 .. cardinality(kinds) LOOP
        IF bodies[i] IS NULL THEN
            DELETE FROM tidegate.records WHERE (domain, kind, name) = (d, kinds[i], names[i]);
        ELSE
            INSERT INTO tidegate.records VALUES (d, kinds[i], names[i], bodies[i])
            ON CONFLICT (domain, kind, name) DO UPDATE SET body = excluded.body;
        END IF;
    END LOOP;
END $$;

-- Gives what the turn's starts need of the runs in some ranges. One row of arrays costs less than a row
-- for each. Large inputs are left out of it, and follow as rows, since an array is copied and has a limit.
CREATE FUNCTION tidegate.end_turn(
    d integer, number bigint, last_run bigint, wall bigint, steady bigint, id bigint, timeline bigint, entry bytea,
    started bytea, closed bigint[], hint text, first_changed bigint, last_changed bigint, tally bytea, changes bytea,
    firsts bigint[], lasts bigint[]
) RETURNS TABLE (scheduled bigint[], inputs text[], traces text[], large text) LANGUAGE plpgsql AS $$
BEGIN
    IF cardinality(firsts) > 0 THEN
        SELECT array_agg(r.scheduled_at), array_agg(CASE WHEN octet_length(r.input) <= 1500 THEN r.input END), array_agg(r.trace)
        INTO scheduled, inputs, traces
        FROM unnest(firsts, lasts) w (first, last), LATERAL (
            SELECT r.scheduled_at, r.input, r.trace FROM tidegate.runs r
            WHERE r.domain = d AND r.id BETWEEN w.first AND w.last ORDER BY r.id OFFSET 0
        ) r;
        RETURN NEXT;
        IF array_position(inputs, NULL) IS NOT NULL THEN
            RETURN QUERY SELECT NULL::bigint[], NULL::text[], NULL::text[], r.input FROM unnest(firsts, lasts) w (first, last), LATERAL (
                SELECT r.input FROM tidegate.runs r
                WHERE r.domain = d AND r.id BETWEEN w.first AND w.last AND octet_length(r.input) > 1500 ORDER BY r.id OFFSET 0
            ) r;
        END IF;
    END IF;
    INSERT INTO tidegate.journal VALUES (d, number, last_run, wall, steady, id, timeline, entry);
    IF length(started) > 0 THEN
        INSERT INTO tidegate.starts VALUES (d, number, started);
    END IF;
    IF tally IS NOT NULL THEN
        INSERT INTO tidegate.tallies VALUES (d, number, first_changed, last_changed, tally, changes);
    END IF;
    IF cardinality(closed) > 0 THEN
        DELETE FROM tidegate.starts WHERE domain = d AND turn = ANY (closed);
    END IF;
    IF hint IS NOT NULL THEN
        PERFORM pg_notify('tidegate_' || d, hint);
    END IF;
END $$;

-- A node's look at its domain, which takes no lock. With `presence`, it is a heartbeat too, and
-- lists every node. A heartbeat needs no fsync: after a crash, nobody has been watching.
CREATE FUNCTION tidegate.pulse(d integer, node bigint, has bigint, presence text)
RETURNS TABLE (id bigint, beats bigint, age bigint, body text)
LANGUAGE plpgsql SET enable_seqscan = off SET enable_bitmapscan = off SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    now bigint := tidegate.micros(clock_timestamp());
BEGIN
    RETURN QUERY SELECT (SELECT max(turn) FROM tidegate.journal WHERE domain = d),
        (EXISTS (SELECT FROM tidegate.submissions WHERE domain = d))::integer::bigint, 0::bigint, '';
    IF presence IS NOT NULL THEN
        PERFORM set_config('synchronous_commit', 'off', true);
        INSERT INTO tidegate.nodes AS n VALUES (d, node, 1, now, has, presence)
        ON CONFLICT (domain, id) DO UPDATE SET beats = n.beats + 1, seen_at = now, turn = has, body = presence;
        RETURN QUERY SELECT n.id, n.beats, now - n.seen_at, n.body FROM tidegate.nodes n WHERE n.domain = d;
    END IF;
END $$;

-- Submits a run when the caller's transaction commits. It sends no NOTIFY, which would make the
-- callers' commits queue for one lock.
CREATE FUNCTION tidegate.submit(
    job text, input text DEFAULT '{}', key text DEFAULT NULL, priority integer DEFAULT NULL, at timestamptz DEFAULT NULL,
    idempotency_key text DEFAULT NULL, domain text DEFAULT 'default', traceparent text DEFAULT NULL
) RETURNS void LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
BEGIN
    INSERT INTO tidegate.submissions (domain, job, key, priority, at, idempotency_key, submitter, input, trace)
    SELECT d.id, submit.job, submit.key, submit.priority, tidegate.micros(submit.at), submit.idempotency_key, session_user,
        coalesce(submit.input, 'null'), left(submit.traceparent, 200)
    FROM tidegate.domains d WHERE d.name = submit.domain;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no Tidegate domain %', submit.domain USING HINT = 'Start a node in it first.';
    END IF;
END $$;

CREATE FUNCTION tidegate.submit(
    job text, input jsonb, key text DEFAULT NULL, priority integer DEFAULT NULL, at timestamptz DEFAULT NULL,
    idempotency_key text DEFAULT NULL, domain text DEFAULT 'default', traceparent text DEFAULT NULL
) RETURNS void LANGUAGE sql AS $$
    SELECT tidegate.submit(job, input::text, key, priority, at, idempotency_key, domain, traceparent) $$;

CREATE FUNCTION tidegate.submit(
    job text, input json, key text DEFAULT NULL, priority integer DEFAULT NULL, at timestamptz DEFAULT NULL,
    idempotency_key text DEFAULT NULL, domain text DEFAULT 'default', traceparent text DEFAULT NULL
) RETURNS void LANGUAGE sql AS $$
    SELECT tidegate.submit(job, input::text, key, priority, at, idempotency_key, domain, traceparent) $$;

-- It runs with its owner's rights, so nobody has it until it is granted.
REVOKE ALL ON FUNCTION tidegate.submit(text, text, text, integer, timestamptz, text, text, text) FROM PUBLIC;
