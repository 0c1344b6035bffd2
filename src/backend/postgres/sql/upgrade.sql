-- Takes fairlock's store from version 1 to 2. Clients may hold and wait meanwhile, and rights stay as they are.
-- No table changes its columns, so logical subscribers need nothing. It can be run again.

@begin@
DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('fairlock installs @schema@', 0));
    IF (SELECT max(version) FROM @schema@.store) > 2 THEN
        RAISE 'the schema @schema@ has a later version; upgrade fairlock to use it';
    END IF;
    PERFORM set_config('fairlock.was_upgraded', (@is_upgraded@)::text, true);
    -- What is new belongs to the owner of the rest, who can then make the next upgrade.
    PERFORM set_config('role', pg_get_userbyid(proowner), true) FROM pg_proc WHERE oid = '@schema@.enter'::regproc;
    -- In the order in which requests take them. Neither waits for a dump or for check_grant.
    SET LOCAL lock_timeout = '2s';
    PERFORM FROM @schema@.store FOR UPDATE;
    LOCK TABLE @schema@.sessions IN EXCLUSIVE MODE;
END $$;

@routines@
DO $$
DECLARE
    _role text;
    _key record;
    _database oid := (SELECT oid FROM pg_database WHERE datname = current_database());
    _is_original boolean;
    _is_in_use boolean;
    _is_unused boolean;
BEGIN
    IF current_setting('fairlock.was_upgraded')::boolean THEN RETURN; END IF;
    FOR _role IN SELECT CASE grantee WHEN 0 THEN 'PUBLIC' ELSE grantee::regrole::text END
        FROM pg_proc, aclexplode(coalesce(proacl, acldefault('f', proowner)))
        WHERE oid = '@schema@.enter'::regproc
    LOOP
        EXECUTE 'GRANT EXECUTE ON ROUTINE @schema@.set_up, @schema@.site, @schema@.present_era, @schema@.is_whole,
            @schema@.begin_era, @schema@.check_era, @schema@.start_waiting, @schema@.reserve_ticket,
            @schema@.hidden_from TO ' || _role;
    END LOOP;
    -- Version 1 did not note where it was. But it made its foreign key after the database and before its routines,
    -- which neither a copy of the database nor a restore does.
    SELECT oid, xmin INTO _key FROM pg_constraint WHERE conrelid = '@schema@.tickets'::regclass AND contype = 'f';
    _is_original := _key.oid BETWEEN _database AND '@schema@.enter'::regproc::oid
        AND NOT EXISTS (SELECT FROM pg_subscription WHERE subdbid = _database);
    -- A crash, a promotion or emptied tables leave no era.
    _is_in_use := EXISTS (SELECT FROM @schema@.store, @schema@.era);
    _is_unused := EXISTS (SELECT FROM @schema@.store, @schema@.numbers
        WHERE store.xmin = _key.xmin AND NOT is_called AND timeline = @schema@.timeline());
    PERFORM @schema@.begin_era(NOT (_is_original AND (_is_in_use OR _is_unused)) OR @schema@.replaces_a_store());
END $$;
