-- The requests. Each takes the caller's era and session first. A join and a release make up every grant, so they check
-- the era within a statement of their own.

CREATE OR REPLACE PROCEDURE @schema@.open_session(INOUT _era bigint, _session bigint, INOUT _version bigint, INOUT _ttl_ms bigint,
    INOUT _lineage bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    IF (SELECT max(version) FROM @schema@.store) > 2 THEN
        SELECT max(version) INTO _version FROM @schema@.store;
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

CREATE OR REPLACE PROCEDURE @schema@.resume_session(INOUT _era bigint, _session bigint, INOUT _lineage bigint DEFAULT NULL,
    INOUT _requests bigint[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.find_era(_era);
    IF EXISTS (SELECT FROM @schema@.tickets WHERE session = _session) THEN CALL @schema@.start_waiting(_era); END IF;
    SELECT lineage INTO STRICT _lineage FROM @schema@.store;
    IF EXISTS (SELECT FROM @schema@.sessions WHERE id = _session AND expires > '-infinity') THEN
        _requests := ARRAY(SELECT request FROM @schema@.tickets WHERE session = _session ORDER BY request);
    END IF;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.renew_session(_era bigint, _session bigint) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    UPDATE @schema@.sessions SET expires = greatest(expires, clock_timestamp() + ttl)
    WHERE id = _session AND expires > '-infinity';
    IF NOT FOUND THEN RAISE 'the session has expired' USING ERRCODE = 'FL002'; END IF;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.end_session(_era bigint, _session bigint, INOUT _is_gone boolean DEFAULT NULL)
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
CREATE OR REPLACE PROCEDURE @schema@.join_queue(_era bigint, _session bigint, _name text, _request bigint, _mode text,
    _data bytea, _watches boolean, INOUT _number bigint DEFAULT NULL, INOUT _ahead bigint DEFAULT NULL,
    INOUT _ahead_mode text DEFAULT NULL, INOUT _expiry_ms bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _owner bigint;
    _barrier bigint;
    _barrier_ends timestamptz;
    _ text;
BEGIN
    IF current_setting('fairlock.is_set_up', true) IS DISTINCT FROM 'on' THEN CALL @schema@.enter(NULL); END IF;
    -- Held until the commit can be seen, so that whoever sees a ticket of this name sees all with lower numbers.
    _ := pg_advisory_xact_lock('@schema@.tickets'::regclass::integer, hashtext(_name));
    SELECT (SELECT min(id) FROM @schema@.sessions WHERE id < 0) INTO _barrier FROM @schema@.sessions
    WHERE id = _session AND expires > '-infinity' AND settled < _request FOR SHARE;
    IF NOT FOUND THEN
        COMMIT;
        CALL @schema@.enter(_era);
        PERFORM @schema@.check_session(_session);
        RETURN;
    END IF;
    IF _barrier IS NOT NULL THEN
        SELECT expires INTO _barrier_ends FROM @schema@.sessions WHERE id = _barrier FOR KEY SHARE;
        IF _barrier_ends = 'infinity' THEN
            COMMIT;
            CALL @schema@.start_waiting(_era);
            RAISE 'the store has been moved or restored' USING ERRCODE = 'FL001';
        END IF;
        INSERT INTO @schema@.tickets
        SELECT _name, number, _barrier, number, 'exclusive', convert_to(json_build_object('fairlock', 1,
            'label', 'leases from before the failover',
            'until_ms', (extract(epoch FROM _barrier_ends) * 1000)::bigint)::text, 'UTF8')
        FROM nextval('@schema@.numbers') number
        WHERE _barrier_ends > clock_timestamp()
            AND NOT EXISTS (SELECT FROM @schema@.tickets WHERE name = _name AND session = _barrier);
    END IF;
    SELECT number, mode, session INTO _ahead, _ahead_mode, _owner FROM @schema@.present_era() era
    LEFT JOIN (SELECT * FROM @schema@.tickets WHERE name = _name ORDER BY number DESC LIMIT 1) ahead ON true
    WHERE era = _era;
    IF NOT FOUND THEN RAISE 'the server has restarted, or another has taken over' USING ERRCODE = 'FL001'; END IF;
    _number := nextval('@schema@.numbers');
    -- A restore sets the sequence apart from the tables, and may be the last to do so.
    IF _number <= greatest(_era, _ahead) THEN
        DELETE FROM @schema@.records WHERE @is_note@;
        COMMIT;
        RAISE 'the sequence of numbers has been set back' USING ERRCODE = 'FL001';
    END IF;
    INSERT INTO @schema@.tickets VALUES (_name, _number, _session, _request, _mode, _data);
    IF _watches AND _owner <> _session AND @schema@.conflict(_ahead_mode, _mode) THEN
        -- Where another watches it already, the caller sets its watch when it looks.
        UPDATE @schema@.tickets SET watchers = ARRAY[_session] WHERE name = _name AND number = _ahead AND watchers = '{}'
        RETURNING @schema@.millis_until((SELECT expires FROM @schema@.sessions WHERE id = _owner)) INTO _expiry_ms;
    END IF;
    COMMIT;
END $$;

-- Gives the number that a join has made. If there is none, there never will be.
CREATE OR REPLACE PROCEDURE @schema@.settle_join(_era bigint, _session bigint, _request bigint, INOUT _number bigint DEFAULT NULL)
LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    UPDATE @schema@.sessions SET settled = greatest(settled, _request) WHERE id = _session;
    PERFORM @schema@.check_session(_session);
    SELECT number INTO _number FROM @schema@.tickets WHERE session = _session AND request = _request;
    COMMIT;
END $$;

-- It does not wait for the disk. A ticket that a crash brings back only delays others, until its owner sees it.
CREATE OR REPLACE PROCEDURE @schema@.release_ticket(_era bigint, _session bigint, _request bigint, _clears boolean,
    INOUT _outcome text DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _ text;
BEGIN
    IF current_setting('fairlock.is_set_up', true) IS DISTINCT FROM 'on' THEN CALL @schema@.enter(NULL); END IF;
    _ := set_config('fairlock.own_act', CASE WHEN _clears THEN 'cleared' ELSE 'gone' END, true)
        || set_config('synchronous_commit', 'off', true);
    -- Nearly always, nobody else has locked the row and the era is the same.
    DELETE FROM @schema@.tickets WHERE ctid = (
        SELECT ctid FROM @schema@.tickets WHERE session = _session AND request = _request FOR UPDATE SKIP LOCKED)
        AND _era = (SELECT era FROM @schema@.present_era() era);
    IF FOUND THEN
        _outcome := 'deleted';
    ELSE
        PERFORM @schema@.check_era(_era);
        _outcome := @schema@.delete_ticket(_session, _request);
        IF _outcome = 'missing' THEN PERFORM @schema@.check_session(_session); END IF;
    END IF;
    COMMIT;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.remove_ticket(_era bigint, _session bigint, _name text, _number bigint,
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
CREATE OR REPLACE PROCEDURE @schema@.rewrite_ticket(_era bigint, _session bigint, _name text, _number bigint, _is_own boolean,
    _old bytea, INOUT _data bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    IF _is_own THEN SET LOCAL fairlock.own_act = 'changed'; END IF;
    UPDATE @schema@.tickets SET data = _data WHERE name = _name AND number = _number AND data = _old;
    IF NOT FOUND THEN SELECT data INTO _data FROM @schema@.tickets WHERE name = _name AND number = _number; END IF;
    COMMIT;
END $$;

-- Hands a ticket of the caller's, if its data is still _old, to the session 1, which is nobody's and never expires.
CREATE OR REPLACE PROCEDURE @schema@.reserve_ticket(_era bigint, _session bigint, _request bigint, _old bytea,
    _new bytea) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    INSERT INTO @schema@.sessions (id, ttl, expires) VALUES (1, '100 ms', '9999-12-31') ON CONFLICT DO NOTHING;
    SET LOCAL fairlock.own_act = 'changed';
    UPDATE @schema@.tickets SET session = 1, request = number, data = _new
    WHERE session = _session AND request = _request AND data = _old;
    COMMIT;
END $$;

-- The caller's tickets, with the data of those that others have written, and null for those that are leaving.
CREATE OR REPLACE PROCEDURE @schema@.read_own(_era bigint, _session bigint, INOUT _requests bigint[] DEFAULT NULL,
    INOUT _datas bytea[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    SELECT array_agg(request), array_agg(CASE WHEN is_leaving THEN NULL WHEN is_marked THEN data ELSE '' END)
    INTO _requests, _datas FROM @schema@.tickets WHERE session = _session;
    PERFORM @schema@.check_session(_session);
END $$;

-- The queues whose names lie in a range.
CREATE OR REPLACE PROCEDURE @schema@.read_queues(_era bigint, _session bigint, _first text, _last text, _with_data boolean,
    INOUT _names text[] DEFAULT NULL, INOUT _numbers bigint[] DEFAULT NULL, INOUT _modes text[] DEFAULT NULL,
    INOUT _datas bytea[] DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    CALL @schema@.reap(_session);
    SELECT array_agg(name) FILTER (WHERE _with_data), array_agg(number), array_agg(mode),
        array_agg(data) FILTER (WHERE _with_data)
    INTO _names, _numbers, _modes, _datas FROM @schema@.tickets
    WHERE name BETWEEN _first AND coalesce(_last, (SELECT max(name) FROM @schema@.tickets))
        AND number NOT IN (SELECT * FROM @schema@.hidden_from(_session));
END $$;

-- Those of some tickets that stand, the time until one may expire, and how far back the first is.
-- Past ten, that counts only tickets that need a turn of their own before it: no holders who share, and no other list.
CREATE OR REPLACE PROCEDURE @schema@.read_tickets(_era bigint, _session bigint, _name text, _watches boolean,
    INOUT _numbers bigint[], INOUT _datas bytea[] DEFAULT NULL, INOUT _expiry_ms bigint DEFAULT NULL,
    INOUT _depth bigint DEFAULT NULL) LANGUAGE plpgsql AS $$
DECLARE
    _asked bigint[] := _numbers;
    _mode text;
    _draw bytea;
BEGIN
    CALL @schema@.enter(_era);
    IF _watches THEN
        PERFORM @schema@.watch(_session, _name, number) FROM unnest(_asked) number;
        SET LOCAL synchronous_commit = off;
        COMMIT;
        CALL @schema@.enter(_era);
    END IF;
    FOR _round IN 1..2 LOOP
        SELECT array_agg(number), array_agg(data),
            @schema@.millis_until(min((SELECT expires FROM @schema@.sessions WHERE id = session)))
        INTO _numbers, _datas, _expiry_ms FROM @schema@.tickets WHERE name = _name AND number = ANY (_asked)
            AND number NOT IN (SELECT * FROM @schema@.hidden_from(_session));
        EXIT WHEN _numbers IS NULL OR _expiry_ms > 0 OR _round = 2;
        CALL @schema@.reap(_session);
    END LOOP;
    SELECT count(*) INTO _depth FROM (SELECT FROM @schema@.tickets
        WHERE name = _name AND number <= _asked[1] ORDER BY number DESC LIMIT 10) ahead;
    IF _watches OR _depth < 10 OR cardinality(_asked) > 1 THEN RETURN; END IF;
    -- The data of a pool ticket that waits ends with its list, its take and an empty claim.
    SELECT mode, substring(data FROM greatest(position('"pool":' IN data), position('"slots":' IN data)))
    INTO _mode, _draw FROM @schema@.tickets WHERE name = _name AND number = _asked[1];
    SELECT greatest(count(*), 10) INTO _depth FROM (SELECT mode, data FROM @schema@.tickets
        WHERE name = _name AND number <= _asked[1] ORDER BY number DESC LIMIT 400) ahead
    WHERE CASE WHEN mode = 'exclusive' THEN true
        WHEN mode = 'shared' OR mode <> _mode OR length(data) > 2000 THEN false
        WHEN mode = 'pool' THEN position(_draw IN data) > 0
        ELSE position('"slot":' IN data) = 0 END;
END $$;

CREATE OR REPLACE PROCEDURE @schema@.read_record(_era bigint, _session bigint, _name text, INOUT _version bigint DEFAULT NULL,
    INOUT _data bytea DEFAULT NULL) LANGUAGE plpgsql AS $$
BEGIN
    CALL @schema@.enter(_era);
    SELECT version, data INTO _version, _data FROM @schema@.records WHERE name = _name;
END $$;

-- Writes if the record is still at _version, and any ticket _number stands. No data deletes it.
CREATE OR REPLACE PROCEDURE @schema@.write_record(_era bigint, _session bigint, _name text, _number bigint, _version bigint,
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
