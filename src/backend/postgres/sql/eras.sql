-- Null where the server does not tell.
CREATE OR REPLACE FUNCTION @schema@.timeline() RETURNS bigint LANGUAGE plpgsql AS $$
BEGIN
    RETURN ('x' || left(pg_walfile_name(pg_current_wal_lsn()), 8))::bit(32)::bigint;
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- Where the store is: in which cluster, on which timeline, and as which objects. Null where the server does not tell.
CREATE OR REPLACE FUNCTION @schema@.site() RETURNS text LANGUAGE plpgsql AS $$
BEGIN
    RETURN (pg_control_system()).system_identifier || '/' || @schema@.timeline() || '/' || concat_ws('/',
        (SELECT oid FROM pg_database WHERE datname = current_database()),
        '@schema@.sessions'::regclass::oid, '@schema@.tickets'::regclass::oid, '@schema@.numbers'::regclass::oid);
EXCEPTION WHEN OTHERS THEN
    RETURN NULL;
END $$;

-- Empty if none has begun on this server with these tables. Each era leaves a note among the records, whose version
-- is its number. Its words are the transaction that wrote it, which no copy of the row shares; the file of the
-- tickets; the site; and whether commits reached the disk. Any second note has come from elsewhere.
--
-- Lock the tickets first, or use them in the same statement. They can then not be truncated behind this check.
CREATE OR REPLACE FUNCTION @schema@.present_era() RETURNS SETOF bigint LANGUAGE sql STABLE AS $$
    SELECT max(version) FROM @schema@.records WHERE @is_note@
    HAVING bool_and(
        starts_with(encode(data, 'escape'), concat(xmin, ' ', pg_relation_filepath('@schema@.tickets'), ' '))
        AND ARRAY[xmin] = ARRAY(SELECT xmin FROM @schema@.era WHERE server_started = pg_postmaster_start_time()))
$$;

CREATE OR REPLACE FUNCTION @schema@.check_era(_era bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOCK TABLE @schema@.tickets IN ACCESS SHARE MODE;
    PERFORM FROM @schema@.present_era() era WHERE era = _era;
    IF NOT FOUND THEN RAISE 'the server has restarted, or another has taken over' USING ERRCODE = 'FL001'; END IF;
END $$;

-- Whether the store is known to have every commit of the last era.
CREATE OR REPLACE FUNCTION @schema@.is_whole() RETURNS boolean LANGUAGE sql AS $$
    SELECT coalesce(bool_and(words[1] = noted.xmin::text AND words[3] IS NOT DISTINCT FROM @schema@.site()
        -- Only a crash leaves no row.
        AND coalesce((SELECT bool_and(xmin = noted.xmin) FROM @schema@.era), words[4] = 'durable')), false)
    FROM @schema@.store, @schema@.records noted, string_to_array(encode(data, 'escape'), ' ') words
    WHERE @is_note@
$$;

-- Whether a client has been using a store of this name. A direct connection keeps a shared lock, which outlasts a
-- dropped schema. Behind a pooler, a client can only speak for itself.
CREATE OR REPLACE FUNCTION @schema@.replaces_a_store() RETURNS boolean LANGUAGE sql AS $$
    SELECT current_setting('fairlock.knew_a_store', true) IS NOT DISTINCT FROM 'on'
        OR NOT pg_try_advisory_xact_lock(hashtextextended('fairlock uses @schema@', 0))
$$;

-- Every session gets its TTL afresh, and numbers leap past any that were given and forgotten. After a failover, a
-- session that nobody renews stands for the holders that this store never heard of. Its time does not run yet.
CREATE OR REPLACE FUNCTION @schema@.begin_era(_is_failover boolean) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    _store record;
    _era bigint;
    _ttl interval;
    _is_durable boolean;
BEGIN
    -- A restore makes them last, and must not find rows of ours in its way.
    IF (SELECT count(*) FROM pg_constraint WHERE connamespace = '@schema@'::regnamespace AND contype IN ('p', 'u', 'f')) < 6
    THEN
        RAISE 'the tables lack their keys' USING ERRCODE = 'FL003';
    END IF;
    INSERT INTO @schema@.store (version, timeline) SELECT 2, 1 WHERE NOT EXISTS (SELECT FROM @schema@.store);
    UPDATE @schema@.store SET version = 2, timeline = greatest(timeline, @schema@.timeline()) WHERE true
    RETURNING * INTO STRICT _store;
    -- Fewer than one number is given in a microsecond, so the clock is past them all. A new timeline adds 100 s, for
    -- a standby whose clock is behind. The first term is for a clock that is further behind.
    _era := setval('@schema@.numbers', greatest(
        1000000 + greatest(nextval('@schema@.numbers'), _store.lineage, (SELECT max(number) FROM @schema@.tickets),
            (SELECT max(version) FROM @schema@.records WHERE @is_note@)),
        (extract(epoch FROM clock_timestamp()) * 1000000)::bigint + _store.timeline * 100000000));
    UPDATE @schema@.sessions SET expires = greatest(expires, clock_timestamp() + ttl) WHERE expires > '-infinity';
    IF _is_failover THEN
        SELECT greatest(max(ttl), _store.longest_ttl) INTO _ttl FROM @schema@.sessions;
        INSERT INTO @schema@.sessions VALUES (-_era, _ttl, 'infinity');
        UPDATE @schema@.store SET lineage = _era WHERE true;
    END IF;
    DELETE FROM @schema@.era WHERE true;
    INSERT INTO @schema@.era VALUES (_era, pg_postmaster_start_time());
    -- Neon keeps its log on other machines, and so runs without fsync.
    _is_durable := current_setting('fsync') = 'on' OR current_setting('neon.timeline_id', true) IS NOT NULL;
    DELETE FROM @schema@.records WHERE @is_note@;
    -- With the number in its name, it is not in the way of a dump that is being loaded.
    INSERT INTO @schema@.records
    VALUES ('//era/' || _era, _era, convert_to(concat_ws(' ', txid_current() % 4294967296,
        pg_relation_filepath('@schema@.tickets'), coalesce(@schema@.site(), 'unknown'),
        CASE WHEN _is_durable THEN 'durable' ELSE 'volatile' END), 'UTF8'));
    RETURN _era;
END $$;

-- TRUNCATE passes the tickets' own trigger by, and would look like a VACUUM FULL.
CREATE OR REPLACE FUNCTION @schema@.end_era() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    DELETE FROM @schema@.records WHERE @is_note@;
    PERFORM pg_notify('fairlock_' || id, 'own') FROM @schema@.sessions;
    RETURN NULL;
END $$;
DO $$ BEGIN
    CREATE TRIGGER end_era BEFORE TRUNCATE ON @schema@.tickets EXECUTE FUNCTION @schema@.end_era();
    ALTER TABLE @schema@.tickets ENABLE ALWAYS TRIGGER end_era;
EXCEPTION WHEN duplicate_object THEN
    -- The upgrade is being run again.
END $$;

-- What requests need, whatever the defaults of the database and the role are. A direct connection calls it once.
CREATE OR REPLACE FUNCTION @schema@.set_up(_is_local boolean) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    _commit text := current_setting('synchronous_commit');
    _ text;
BEGIN
    IF _commit IN ('off', 'local') THEN _commit := 'on'; END IF;
    -- Plans are kept, and one that was made for an empty table would read every dead row of a busy one.
    _ := concat(set_config('enable_seqscan', 'off', _is_local), set_config('enable_bitmapscan', 'off', _is_local),
        set_config('plan_cache_mode', 'force_generic_plan', _is_local), set_config('jit', 'off', _is_local),
        set_config('lock_timeout', '2s', _is_local), set_config('synchronous_commit', _commit, _is_local),
        set_config('client_min_messages', 'warning', _is_local));
    IF NOT _is_local THEN
        SET default_transaction_isolation = 'read committed';
        SET fairlock.is_set_up = on;
    END IF;
END $$;

-- Each request is a procedure that commits before it answers, so a client that falls silent holds no database lock.
-- This starts its transactions. Given an era, it refuses a client that has not seen the present one begin.
CREATE OR REPLACE PROCEDURE @schema@.enter(_era bigint) LANGUAGE plpgsql AS $$
-- Version 2. Clients read this line: a dump of version 1 replaces it, and leaves the new routines standing.
DECLARE
    _was_left_read_only boolean := false;
    _ text;
BEGIN
    IF current_setting('fairlock.is_set_up', true) IS DISTINCT FROM 'on' THEN
        IF pg_is_in_recovery() THEN RAISE read_only_sql_transaction; END IF;
        -- Another client of a pooler may have set it. An administrator's setting stands: it fences off an old primary.
        IF current_setting('transaction_read_only') = 'on' THEN
            SELECT reset_val = 'off' INTO _was_left_read_only FROM pg_settings
            WHERE name = 'default_transaction_read_only';
        END IF;
        IF _was_left_read_only THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED, READ WRITE;
        ELSIF current_setting('transaction_isolation') <> 'read committed' THEN
            COMMIT;
            SET TRANSACTION ISOLATION LEVEL READ COMMITTED;
        END IF;
        _ := @schema@.set_up(true);
    END IF;
    IF _era IS NOT NULL THEN _ := @schema@.check_era(_era); END IF;
END $$;

-- Gives the era, and begins one if there is none.
CREATE OR REPLACE PROCEDURE @schema@.find_era(INOUT _era bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(NULL);
    LOCK TABLE @schema@.tickets IN ACCESS SHARE MODE;
    SELECT era INTO _era FROM @schema@.present_era() era, @schema@.store;
    IF _era IS NOT NULL THEN RETURN; END IF;
    PERFORM pg_advisory_xact_lock('@schema@.store'::regclass::integer, 0);
    SELECT era INTO _era FROM @schema@.present_era() era, @schema@.store;
    IF _era IS NULL THEN _era := @schema@.begin_era(NOT @schema@.is_whole()); END IF;
    COMMIT;
    CALL @schema@.enter(NULL);
END $$;

-- A copy is often looked at long before the clients move to it. So the wait after a failover starts only when a
-- session joins here, or resumes with a ticket. Numbers leap again, past those given elsewhere meanwhile.
CREATE OR REPLACE PROCEDURE @schema@.start_waiting(INOUT _era bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.find_era(_era);
    IF NOT EXISTS (SELECT FROM @schema@.sessions WHERE id < 0 AND expires = 'infinity') THEN RETURN; END IF;
    LOCK TABLE @schema@.tickets IN ACCESS SHARE MODE;
    PERFORM pg_advisory_xact_lock('@schema@.store'::regclass::integer, 0);
    IF EXISTS (SELECT FROM @schema@.sessions WHERE id < 0 AND expires = 'infinity') THEN
        PERFORM @schema@.begin_era(true);
        UPDATE @schema@.sessions SET expires = clock_timestamp() + ttl WHERE id < 0 AND expires = 'infinity';
    END IF;
    COMMIT;
    CALL @schema@.find_era(_era);
END $$;
