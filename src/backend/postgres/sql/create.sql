-- fairlock's store, version 2. It needs no extension and no superuser. For each other role that takes locks:
--
--   GRANT USAGE ON SCHEMA @schema@ TO the_role;
--   GRANT SELECT, INSERT, UPDATE, DELETE ON ALL TABLES IN SCHEMA @schema@ TO the_role;
--   GRANT USAGE, UPDATE ON ALL SEQUENCES IN SCHEMA @schema@ TO the_role;
--   GRANT EXECUTE ON ALL ROUTINES IN SCHEMA @schema@ TO the_role;
--
-- If the database publishes all its tables, run this on every subscriber that it has first.

@begin@
DO $$ BEGIN
    PERFORM pg_advisory_xact_lock(hashtextextended('fairlock installs @schema@', 0));
    IF to_regnamespace('@schema@') IS NULL THEN
        CREATE SCHEMA @schema@;
    ELSIF EXISTS (SELECT FROM pg_class WHERE relnamespace = to_regnamespace('@schema@')) THEN
        RAISE 'the schema @schema@ already has tables' USING ERRCODE = 'duplicate_table';
    END IF;
END $$;

-- One row.
CREATE TABLE @schema@.store (
    version integer PRIMARY KEY,
    -- No session gets more. It bounds the leases that a standby or a copy has never heard of.
    longest_ttl interval NOT NULL DEFAULT '1 minute' CHECK (longest_ttl >= '100 ms'),
    -- The highest that this data has been on.
    timeline bigint NOT NULL,
    -- The era that began with the latest failover.
    lineage bigint NOT NULL DEFAULT 0
);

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

@routines@
CREATE TRIGGER tell BEFORE DELETE OR UPDATE OF data ON @schema@.tickets FOR EACH ROW EXECUTE FUNCTION @schema@.tell();

DO $$ BEGIN
    -- A subscriber is left without rows, which would collide with its publisher's. Its first use is then a failover.
    PERFORM FROM pg_subscription JOIN pg_database ON pg_database.oid = subdbid WHERE datname = current_database();
    IF NOT FOUND THEN PERFORM @schema@.begin_era(@schema@.replaces_a_store()); END IF;
END $$;
