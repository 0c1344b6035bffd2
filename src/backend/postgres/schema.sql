-- fairlock's store, version 1. It needs no extension and no superuser. For each other role that takes locks:
--
--   GRANT USAGE ON SCHEMA @schema@ TO the_role;
--   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA @schema@ TO the_role;
--   GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA @schema@ TO the_role;

DO $$ BEGIN
    IF to_regnamespace('@schema@') IS NULL THEN
        CREATE SCHEMA @schema@;
    ELSIF EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('@schema@')) THEN
        RAISE 'the schema @schema@ already has tables' USING ERRCODE = 'duplicate_table';
    END IF;
END $$;

-- One row.
CREATE TABLE @schema@.store (
    version integer PRIMARY KEY,
    -- No session gets more. It bounds the leases that a promoted standby has never heard of.
    longest_ttl interval NOT NULL DEFAULT '1 minute' CHECK (longest_ttl >= '100 ms'),
    timeline bigint NOT NULL,
    -- The era that began with the latest change of timeline.
    lineage bigint NOT NULL DEFAULT 0
);

CREATE FUNCTION @schema@.timeline() RETURNS bigint LANGUAGE sql AS $$
    SELECT ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint
$$;

INSERT INTO @schema@.store (version, timeline) VALUES (1, @schema@.timeline());

-- An era is one run of one server. A crash or a promotion empties this table, and a restart outdates its row.
CREATE UNLOGGED TABLE @schema@.era (era bigint NOT NULL, server_started timestamptz NOT NULL);

-- Tickets' numbers, records' versions and eras. With a cache, they would not rise across connections.
CREATE SEQUENCE @schema@.numbers CACHE 1;

CREATE TABLE @schema@.sessions (
    id bigint PRIMARY KEY,
    ttl interval NOT NULL,
    -- Once it is -infinity, the session has ended for good.
    expires timestamptz NOT NULL,
    -- A join with this request number or a lower one comes too late.
    settled bigint NOT NULL DEFAULT 0
);

CREATE TABLE @schema@.tickets (
    name text COLLATE "C" NOT NULL,
    number bigint NOT NULL,
    session bigint NOT NULL REFERENCES @schema@.sessions ON DELETE CASCADE,
    request bigint NOT NULL,
    mode text NOT NULL,
    data bytea NOT NULL,
    -- Whether anyone but its owner has written the data.
    is_marked boolean NOT NULL DEFAULT false,
    -- Whether it would have been deleted, but for check_grant.
    is_leaving boolean NOT NULL DEFAULT false,
    watchers bigint[] NOT NULL DEFAULT '{}',
    PRIMARY KEY (name, number),
    UNIQUE (session, request)
);

CREATE TABLE @schema@.records (name text COLLATE "C" PRIMARY KEY, version bigint NOT NULL, data bytea NOT NULL);

-- For your own transactions. It fails unless the grant holds, and then keeps the lock from passing on until the
-- transaction ends.
CREATE FUNCTION @schema@.check_grant(name text, fence bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _name text := trim(BOTH '/' FROM name);
    _mode text;
BEGIN
    SELECT t.mode INTO _mode FROM @schema@.tickets t JOIN @schema@.sessions s ON s.id = t.session
    WHERE t.name = _name AND t.number = fence AND NOT t.is_leaving AND s.expires > clock_timestamp()
    FOR KEY SHARE OF t;
    IF NOT FOUND THEN
        RAISE 'the grant of "%" with the fence % no longer holds', name, fence USING ERRCODE = 'FL000';
    END IF;
    -- A client hands a lock from one of its tasks to the next while the delete is still on its way.
    FOR _ IN 1..200 LOOP
        PERFORM FROM @schema@.tickets t
        WHERE t.name = _name AND t.number < fence AND @schema@.conflict(t.mode, _mode) LIMIT 1;
        IF NOT FOUND THEN RETURN; END IF;
        EXIT WHEN current_setting('transaction_isolation') <> 'read committed';
        PERFORM pg_sleep(0.005);
    END LOOP;
    RAISE 'an earlier ticket for "%" still stands; try again', name USING ERRCODE = 'serialization_failure';
END $$;

CREATE FUNCTION @schema@.conflict(_one text, _other text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT (_one = 'shared' AND _other = 'shared'
        OR (_one = 'pool' OR _one LIKE 'slots-%') AND (_other = 'pool' OR _other LIKE 'slots-%'))
$$;

-- Tells a ticket's watchers of any change, and its owner of one that it did not make.
CREATE FUNCTION @schema@.tell() RETURNS trigger LANGUAGE plpgsql AS $$
DECLARE
    _own_act text := nullif(current_setting('fairlock.own_act', true), '');
    _watcher bigint;
BEGIN
    IF _own_act IS NULL THEN PERFORM pg_notify('fairlock_' || OLD.session, 'own'); END IF;
    FOREACH _watcher IN ARRAY OLD.watchers LOOP
        PERFORM pg_notify('fairlock_' || _watcher,
            coalesce(_own_act, CASE TG_OP WHEN 'DELETE' THEN 'gone' ELSE 'changed' END) || ' ' || OLD.number);
    END LOOP;
    IF TG_OP = 'DELETE' THEN RETURN OLD; END IF;
    NEW.is_marked := OLD.is_marked OR _own_act IS NULL;
    RETURN NEW;
END $$;
CREATE TRIGGER tell BEFORE DELETE OR UPDATE OF data ON @schema@.tickets FOR EACH ROW EXECUTE FUNCTION @schema@.tell();

-- Each request is a procedure that commits before it answers, so a client that falls silent holds no database lock.
-- This starts its transactions, whatever the defaults of the database and the role are. Given an era, it refuses a
-- client that has not seen the present one begin.
CREATE PROCEDURE @schema@.enter(_era bigint) LANGUAGE plpgsql AS $$
DECLARE
    _ text;
BEGIN
    IF current_setting('transaction_isolation') <> 'read committed' OR pg_is_in_recovery() THEN
        IF pg_is_in_recovery() THEN RAISE read_only_sql_transaction; END IF;
        COMMIT;
        SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
    END IF;
    -- Plans are kept, and one that was made for an empty table would read every dead row of a busy one.
    _ := concat(set_config('enable_seqscan', 'off', true), set_config('enable_bitmapscan', 'off', true),
        set_config('jit', 'off', true), set_config('lock_timeout', '2s', true),
        set_config('client_min_messages', 'warning', true),
        CASE WHEN current_setting('synchronous_commit') IN ('off', 'local')
            THEN set_config('synchronous_commit', 'on', true) END);
    PERFORM FROM @schema@.era WHERE era = _era AND server_started = pg_postmaster_start_time();
    IF NOT FOUND AND _era IS NOT NULL THEN
        RAISE 'the server has restarted, or another has taken over' USING ERRCODE = 'FL001';
    END IF;
END $$;

CREATE FUNCTION @schema@.check_session(_session bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.sessions WHERE id = _session AND expires > '-infinity';
    IF NOT FOUND THEN RAISE 'the session has expired' USING ERRCODE = 'FL002'; END IF;
END $$;

-- Gives the era, and begins one if there is none. Every session then gets its TTL afresh, and numbers leap past any
-- that were given and forgotten. After a change of timeline, a session that nobody renews stands for the holders
-- that this server never heard of.
CREATE PROCEDURE @schema@.find_era(INOUT _era bigint) LANGUAGE plpgsql AS $$
DECLARE
    _store record;
    _timeline bigint;
    _ttl interval;
BEGIN
    CALL @schema@.enter(NULL);
    SELECT era INTO _era FROM @schema@.era WHERE server_started = pg_postmaster_start_time();
    IF FOUND THEN RETURN; END IF;
    SELECT * INTO STRICT _store FROM @schema@.store FOR UPDATE;
    SELECT era INTO _era FROM @schema@.era WHERE server_started = pg_postmaster_start_time();
    IF NOT FOUND THEN
        _timeline := @schema@.timeline();
        -- The first term is past the tickets that a standby has missed, and the second past whole eras too: they
        -- began by the clock, and fewer than one number is given in a microsecond.
        _era := setval('@schema@.numbers', greatest(
            nextval('@schema@.numbers') + CASE WHEN _timeline = _store.timeline THEN 0 ELSE 100000000 END,
            (extract(epoch FROM clock_timestamp()) * 1000000)::bigint + _timeline * 100000000));
        UPDATE @schema@.sessions SET expires = greatest(expires, clock_timestamp() + ttl) WHERE expires > '-infinity';
        IF _timeline <> _store.timeline THEN
            SELECT greatest(max(ttl), _store.longest_ttl) INTO _ttl FROM @schema@.sessions;
            INSERT INTO @schema@.sessions VALUES (-_era, _ttl, clock_timestamp() + _ttl);
            _store.lineage := _era;
        END IF;
        UPDATE @schema@.store SET timeline = _timeline, lineage = _store.lineage WHERE version = _store.version;
        DELETE FROM @schema@.era WHERE true;
        INSERT INTO @schema@.era VALUES (_era, pg_postmaster_start_time());
    END IF;
    COMMIT;
    CALL @schema@.enter(NULL);
END $$;

-- Ends the sessions that have expired, but for the caller's. It waits for no row: a ticket that check_grant has
-- locked stays, and so does its session's row, for a later call.
CREATE PROCEDURE @schema@.reap(_caller bigint) LANGUAGE plpgsql AS $$
DECLARE
    _dead bigint[] := ARRAY(SELECT id FROM @schema@.sessions
        WHERE expires < (SELECT clock_timestamp()) AND id <> _caller FOR UPDATE SKIP LOCKED);
BEGIN
    IF _dead = '{}' THEN RETURN; END IF;
    UPDATE @schema@.sessions SET expires = '-infinity' WHERE id = ANY (_dead) AND expires > '-infinity';
    DELETE FROM @schema@.tickets WHERE (session, request) IN (
        SELECT session, request FROM @schema@.tickets WHERE session = ANY (_dead) FOR UPDATE SKIP LOCKED);
    DELETE FROM @schema@.sessions
    WHERE id = ANY (_dead) AND NOT EXISTS (SELECT FROM @schema@.tickets WHERE session = id);
    COMMIT;
    CALL @schema@.enter(NULL);
END $$;

-- Gives 'deleted', 'missing', or 'pinned' while check_grant has locked it. No later check passes then.
CREATE FUNCTION @schema@.delete_ticket(_session bigint, _request bigint) RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    -- This waits for our own writers, which are brief, and not for check_grant.
    PERFORM FROM @schema@.tickets WHERE session = _session AND request = _request FOR NO KEY UPDATE;
    IF NOT FOUND THEN RETURN 'missing'; END IF;
    DELETE FROM @schema@.tickets WHERE session = _session AND request = (
        SELECT request FROM @schema@.tickets WHERE session = _session AND request = _request FOR UPDATE SKIP LOCKED);
    IF FOUND THEN RETURN 'deleted'; END IF;
    UPDATE @schema@.tickets SET is_leaving = true WHERE session = _session AND request = _request AND NOT is_leaving;
    IF FOUND THEN PERFORM pg_notify('fairlock_' || _session, 'own'); END IF;
    RETURN 'pinned';
END $$;

-- Adds a watcher to a ticket, and drops those that are no more.
CREATE FUNCTION @schema@.watch(_session bigint, _name text, _number bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE @schema@.tickets SET watchers = ARRAY(SELECT id FROM @schema@.sessions WHERE id = ANY (watchers)) || _session
    WHERE name = _name AND number = _number AND _session <> ALL (watchers);
    RETURN FOUND;
END $$;

CREATE FUNCTION @schema@.millis_until(_time timestamptz) RETURNS bigint LANGUAGE sql AS $$
    SELECT ceil(date_part('epoch', greatest(_time, now()) - clock_timestamp()) * 1000)::bigint
$$;

-- The requests. Each takes the caller's era and session first.

CREATE PROCEDURE @schema@.open_session(INOUT _era bigint, _session bigint, INOUT _version bigint, INOUT _ttl_ms bigint,
    INOUT _lineage bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    IF _version < (SELECT version FROM @schema@.store) THEN
        SELECT version INTO _version FROM @schema@.store;
        RETURN;
    END IF;
    CALL @schema@.find_era(_era);
    CALL @schema@.reap(_session);
    SELECT lineage, least(_ttl_ms, floor(extract(epoch FROM longest_ttl) * 1000)) INTO STRICT _lineage, _ttl_ms
    FROM @schema@.store;
    INSERT INTO @schema@.sessions
    VALUES (_session, _ttl_ms * interval '1 ms', clock_timestamp() + _ttl_ms * interval '1 ms');
    -- Its first ticket makes it durable.
    SET LOCAL synchronous_commit = off;
    COMMIT;
END $$;

CREATE PROCEDURE @schema@.resume_session(INOUT _era bigint, _session bigint, INOUT _lineage bigint DEFAULT NULL,
    INOUT _requests bigint[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.find_era(_era);
    SELECT lineage INTO STRICT _lineage FROM @schema@.store;
    IF EXISTS (SELECT FROM @schema@.sessions WHERE id = _session AND expires > '-infinity') THEN
        _requests := ARRAY(SELECT request FROM @schema@.tickets WHERE session = _session ORDER BY request);
    END IF;
END $$;

CREATE PROCEDURE @schema@.renew_session(_era bigint, _session bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    UPDATE @schema@.sessions SET expires = greatest(expires, clock_timestamp() + ttl)
    WHERE id = _session AND expires > '-infinity';
    IF NOT FOUND THEN RAISE 'the session has expired' USING ERRCODE = 'FL002'; END IF;
    COMMIT;
END $$;

CREATE PROCEDURE @schema@.end_session(_era bigint, _session bigint, INOUT _is_gone boolean DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    UPDATE @schema@.sessions SET expires = '-infinity' WHERE id = _session;
    CALL @schema@.reap(0);
    _is_gone := NOT EXISTS (SELECT FROM @schema@.sessions WHERE id = _session);
    COMMIT;
END $$;

-- Gives no number if the request has been settled. Where the ticket ahead is now watched, it gives the time until
-- that may expire.
CREATE PROCEDURE @schema@.join_queue(_era bigint, _session bigint, _name text, _request bigint, _mode text,
    _data bytea, _watches boolean, INOUT _number bigint DEFAULT NULL, INOUT _ahead bigint DEFAULT NULL,
    INOUT _ahead_mode text DEFAULT NULL, INOUT _expiry_ms bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _owner bigint;
    _barrier bigint;
BEGIN
    CALL @schema@.enter(_era);
    -- Held until the commit can be seen, so that whoever sees a ticket of this name sees all with lower numbers.
    PERFORM pg_advisory_xact_lock('@schema@.tickets'::regclass::integer, hashtext(_name));
    PERFORM FROM @schema@.sessions WHERE id = _session AND expires > '-infinity' AND settled < _request FOR SHARE;
    IF NOT FOUND THEN
        COMMIT;
        PERFORM @schema@.check_session(_session);
        RETURN;
    END IF;
    SELECT id INTO _barrier FROM @schema@.sessions
    WHERE id = (SELECT -lineage FROM @schema@.store) AND expires > clock_timestamp() FOR KEY SHARE;
    IF FOUND THEN
        INSERT INTO @schema@.tickets
        SELECT _name, number, _barrier, number, 'exclusive', '{"fairlock":1,"label":"leases from before the failover"}'
        FROM nextval('@schema@.numbers') number
        WHERE NOT EXISTS (SELECT FROM @schema@.tickets WHERE name = _name AND session = _barrier);
    END IF;
    SELECT number, mode, session INTO _ahead, _ahead_mode, _owner FROM @schema@.tickets
    WHERE name = _name ORDER BY number DESC LIMIT 1;
    _number := nextval('@schema@.numbers');
    INSERT INTO @schema@.tickets VALUES (_name, _number, _session, _request, _mode, _data);
    IF _watches AND _owner <> _session AND @schema@.conflict(_ahead_mode, _mode) THEN
        IF @schema@.watch(_session, _name, _ahead) THEN
            SELECT @schema@.millis_until(expires) INTO _expiry_ms FROM @schema@.sessions WHERE id = _owner;
        END IF;
    END IF;
    COMMIT;
END $$;

-- Gives the number that a join has made. If there is none, there never will be.
CREATE PROCEDURE @schema@.settle_join(_era bigint, _session bigint, _request bigint, INOUT _number bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    UPDATE @schema@.sessions SET settled = greatest(settled, _request) WHERE id = _session;
    PERFORM @schema@.check_session(_session);
    SELECT number INTO _number FROM @schema@.tickets WHERE session = _session AND request = _request;
    COMMIT;
END $$;

-- It does not wait for the disk. A ticket that a crash brings back only delays others, until its owner sees it.
CREATE PROCEDURE @schema@.release_ticket(_era bigint, _session bigint, _request bigint, _clears boolean,
    INOUT _outcome text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _ text;
BEGIN
    CALL @schema@.enter(_era);
    _ := set_config('fairlock.own_act', CASE WHEN _clears THEN 'cleared' ELSE 'gone' END, true)
        || set_config('synchronous_commit', 'off', true);
    _outcome := @schema@.delete_ticket(_session, _request);
    IF _outcome = 'missing' THEN PERFORM @schema@.check_session(_session); END IF;
    COMMIT;
END $$;

CREATE PROCEDURE @schema@.remove_ticket(_era bigint, _session bigint, _name text, _number bigint,
    INOUT _outcome text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _ticket record;
BEGIN
    CALL @schema@.enter(_era);
    SELECT session, request INTO _ticket FROM @schema@.tickets WHERE name = _name AND number = _number;
    _outcome := @schema@.delete_ticket(_ticket.session, _ticket.request);
    COMMIT;
END $$;

-- Writes if the data is still _old, and gives the data as it then is.
CREATE PROCEDURE @schema@.rewrite_ticket(_era bigint, _session bigint, _name text, _number bigint, _is_own boolean,
    _old bytea, INOUT _data bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    IF _is_own THEN SET LOCAL fairlock.own_act = 'changed'; END IF;
    UPDATE @schema@.tickets SET data = _data WHERE name = _name AND number = _number AND data = _old;
    IF NOT FOUND THEN SELECT data INTO _data FROM @schema@.tickets WHERE name = _name AND number = _number; END IF;
    COMMIT;
END $$;

-- The caller's tickets, with the data of those that others have written, and null for those that are leaving.
CREATE PROCEDURE @schema@.read_own(_era bigint, _session bigint, INOUT _requests bigint[] DEFAULT NULL,
    INOUT _datas bytea[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    SELECT array_agg(request), array_agg(CASE WHEN is_leaving THEN NULL WHEN is_marked THEN data ELSE '' END)
    INTO _requests, _datas FROM @schema@.tickets WHERE session = _session;
    PERFORM @schema@.check_session(_session);
END $$;

-- The queues whose names lie in a range.
CREATE PROCEDURE @schema@.read_queues(_era bigint, _session bigint, _first text, _last text, _with_data boolean,
    INOUT _names text[] DEFAULT NULL, INOUT _numbers bigint[] DEFAULT NULL, INOUT _modes text[] DEFAULT NULL,
    INOUT _datas bytea[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    CALL @schema@.reap(_session);
    SELECT array_agg(name) FILTER (WHERE _with_data), array_agg(number), array_agg(mode),
        array_agg(data) FILTER (WHERE _with_data)
    INTO _names, _numbers, _modes, _datas FROM @schema@.tickets
    WHERE name BETWEEN _first AND coalesce(_last, (SELECT max(name) FROM @schema@.tickets));
END $$;

-- Those of some tickets that stand, the time until one may expire, and how far back the last is, up to ten.
CREATE PROCEDURE @schema@.read_tickets(_era bigint, _session bigint, _name text, _watches boolean,
    INOUT _numbers bigint[], INOUT _datas bytea[] DEFAULT NULL, INOUT _expiry_ms bigint DEFAULT NULL,
    INOUT _depth bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _asked bigint[] := _numbers;
BEGIN
    CALL @schema@.enter(_era);
    IF _watches THEN
        PERFORM @schema@.watch(_session, _name, number) FROM unnest(_asked) number;
        SET LOCAL synchronous_commit = off;
        COMMIT;
        CALL @schema@.enter(NULL);
    END IF;
    FOR _round IN 1..2 LOOP
        SELECT array_agg(number), array_agg(data),
            @schema@.millis_until(min((SELECT expires FROM @schema@.sessions WHERE id = session)))
        INTO _numbers, _datas, _expiry_ms FROM @schema@.tickets WHERE name = _name AND number = ANY (_asked);
        EXIT WHEN _numbers IS NULL OR _expiry_ms > 0 OR _round = 2;
        CALL @schema@.reap(_session);
    END LOOP;
    SELECT count(*) INTO _depth FROM (SELECT FROM @schema@.tickets
        WHERE name = _name AND number <= _asked[1] ORDER BY number DESC LIMIT 10) ahead;
END $$;

CREATE PROCEDURE @schema@.read_record(_era bigint, _session bigint, _name text, INOUT _version bigint DEFAULT NULL,
    INOUT _data bytea DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    SELECT version, data INTO _version, _data FROM @schema@.records WHERE name = _name;
END $$;

-- Writes if the record is still at _version, and any ticket _number stands. No data deletes it.
CREATE PROCEDURE @schema@.write_record(_era bigint, _session bigint, _name text, _number bigint, _version bigint,
    _data bytea, INOUT _is_written boolean DEFAULT false) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    PERFORM FROM @schema@.tickets WHERE name = _name AND number = _number FOR SHARE;
    IF _number IS NOT NULL AND NOT FOUND THEN RETURN; END IF;
    PERFORM @schema@.check_session(_session);
    IF _version IS NULL AND _data = '' THEN
        PERFORM WHERE NOT EXISTS (SELECT FROM @schema@.records WHERE name = _name);
    ELSIF _version IS NULL THEN
        INSERT INTO @schema@.records VALUES (_name, nextval('@schema@.numbers'), _data) ON CONFLICT DO NOTHING;
    ELSIF _data = '' THEN
        DELETE FROM @schema@.records WHERE name = _name AND version = _version;
    ELSE
        UPDATE @schema@.records SET version = nextval('@schema@.numbers'), data = _data
        WHERE name = _name AND version = _version;
    END IF;
    _is_written := FOUND;
    COMMIT;
END $$;
