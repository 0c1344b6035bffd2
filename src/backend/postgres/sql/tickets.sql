-- For your own transactions. It fails unless the grant holds, and then keeps the lock from passing on until the
-- transaction ends.
CREATE OR REPLACE FUNCTION @schema@.check_grant(name text, fence bigint) RETURNS void
LANGUAGE plpgsql SECURITY DEFINER SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    _name text := trim(BOTH '/' FROM name);
    _mode text;
BEGIN
    SELECT t.mode INTO _mode FROM @schema@.tickets t JOIN @schema@.sessions s ON s.id = t.session
    WHERE t.name = _name AND t.number = fence AND NOT t.is_leaving AND s.expires > clock_timestamp()
    FOR KEY SHARE OF t;
    IF NOT FOUND THEN
        RAISE 'the grant of "%" with the fence % no longer holds', name, fence USING ERRCODE = 'FL000',
            HINT = 'A lock that is kept elsewhere never holds here. `fairlock status` shows the address in use.';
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

CREATE OR REPLACE FUNCTION @schema@.conflict(_one text, _other text) RETURNS boolean LANGUAGE sql IMMUTABLE AS $$
    SELECT NOT (_one = 'shared' AND _other = 'shared'
        OR (_one = 'pool' OR _one LIKE 'slots-%') AND (_other = 'pool' OR _other LIKE 'slots-%'))
$$;

-- Tells a ticket's watchers of any change, and its owner of one that it did not make.
CREATE OR REPLACE FUNCTION @schema@.tell() RETURNS trigger LANGUAGE plpgsql AS $$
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

CREATE OR REPLACE FUNCTION @schema@.check_session(_session bigint) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM FROM @schema@.sessions WHERE id = _session AND expires > '-infinity';
    IF NOT FOUND THEN RAISE 'the session has expired' USING ERRCODE = 'FL002'; END IF;
END $$;

-- Ends the sessions that have expired, but for the caller's. It waits for no row: a ticket that check_grant has
-- locked stays, and so does its session's row, for a later call.
--
-- On a copy it spares them until the wait starts. A holder may be renewing its session on the original, and the waiter
-- behind it would find the way free when it moves here.
CREATE OR REPLACE PROCEDURE @schema@.reap(_caller bigint) LANGUAGE plpgsql AS $$
DECLARE
    _dead bigint[] := ARRAY(SELECT id FROM @schema@.sessions
        WHERE expires < (SELECT clock_timestamp()) AND id <> _caller
            AND (expires = '-infinity' OR NOT EXISTS (SELECT FROM @schema@.sessions WHERE id < 0 AND expires = 'infinity'))
        FOR UPDATE SKIP LOCKED);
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

-- The tickets of a copy that a caller who only looks does not see.
CREATE OR REPLACE FUNCTION @schema@.hidden_from(_caller bigint) RETURNS SETOF bigint LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF EXISTS (SELECT FROM @schema@.tickets WHERE session = _caller) THEN RETURN; END IF;
    RETURN QUERY @hidden@;
END $$;

-- Gives 'deleted', 'missing', or 'pinned' while check_grant has locked it. No later check passes then.
CREATE OR REPLACE FUNCTION @schema@.delete_ticket(_session bigint, _request bigint) RETURNS text LANGUAGE plpgsql AS $$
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
CREATE OR REPLACE FUNCTION @schema@.watch(_session bigint, _name text, _number bigint) RETURNS boolean LANGUAGE plpgsql AS $$
BEGIN
    UPDATE @schema@.tickets SET watchers = ARRAY(SELECT id FROM @schema@.sessions WHERE id = ANY (watchers)) || _session
    WHERE name = _name AND number = _number AND _session <> ALL (watchers);
    RETURN FOUND;
END $$;

CREATE OR REPLACE FUNCTION @schema@.millis_until(_time timestamptz) RETURNS bigint LANGUAGE sql AS $$
    SELECT ceil(date_part('epoch', greatest(_time, now()) - clock_timestamp()) * 1000)::bigint
$$;
