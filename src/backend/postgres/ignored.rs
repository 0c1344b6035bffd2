//! The options that only tune someone's client. None changes whom we reach, as whom, or how far we trust them.

/// The names are separated by white space.
const TUNING: [&str; 11] = [
    // libpq. fairlock has its own timers and heartbeats, text is always UTF-8, and GSSAPI is never used.
    "connect_timeout tcp_user_timeout keepalives keepalives_idle keepalives_interval keepalives_count
     client_encoding sslcompression sslkeylogfile krbsrvname gsslib gssdelegation max_protocol_version",
    // Settings of the server, which several drivers pass on.
    "search_path statement_timeout lock_timeout idle_in_transaction_session_timeout timezone TimeZone",
    // Prisma
    "connection_limit pool_timeout socket_timeout pgbouncer statement_cache_size max_connection_lifetime
     max_idle_connection_lifetime single_use_connections",
    // Rails and Sequel
    "pool encoding timeout checkout_timeout idle_timeout reaping_frequency reconnect prepared_statements
     statement_limit advisory_locks schema_search_path schema_order min_messages max_connections min_connections",
    // SQLAlchemy, psycopg and asyncpg
    "prepared_statement_cache_size async_fallback prepare_threshold command_timeout max_cached_statement_lifetime
     max_cacheable_statement_size min_size max_size max_overflow pool_recycle pool_pre_ping",
    // Django
    "conn_max_age conn_health_checks atomic_requests autocommit disable_server_side_cursors server_side_binding
     isolation_level CONN_MAX_AGE CONN_HEALTH_CHECKS ATOMIC_REQUESTS AUTOCOMMIT DISABLE_SERVER_SIDE_CURSORS",
    // Ecto
    "pool_size pool_count queue_target queue_interval idle_interval ownership_timeout prepare",
    // node-postgres, Postgres.js, and the addresses that Supabase and Vercel hand out
    "query_timeout connectionTimeoutMillis idleTimeoutMillis keepAlive max max_lifetime uselibpqcompat supa
     workaround",
    // pgx, lib/pq and sqlx
    "pool_max_conns pool_min_conns pool_min_idle_conns pool_max_conn_lifetime pool_max_conn_lifetime_jitter
     pool_max_conn_idle_time pool_health_check_period default_query_exec_mode statement_cache_capacity
     statement_cache_mode description_cache_capacity prefer_simple_protocol binary_parameters
     statement-cache-capacity",
    // Doctrine
    "serverVersion charset",
    // JDBC
    "currentSchema connectTimeout socketTimeout loginTimeout cancelSignalTimeout sslResponseTimeout
     gssResponseTimeout tcpKeepAlive tcpNoDelay sendBufferSize receiveBufferSize maxSendBufferSize maxResultBuffer
     prepareThreshold preparedStatementCacheQueries preparedStatementCacheSizeMiB preferQueryMode
     reWriteBatchedInserts defaultRowFetchSize adaptiveFetch adaptiveFetchMinimum adaptiveFetchMaximum
     binaryTransfer binaryTransferEnable binaryTransferDisable databaseMetadataCacheFields
     databaseMetadataCacheFieldsMiB autosave cleanupSavepoints stringtype unknownLength escapeSyntaxCallMode
     disableColumnSanitiser quoteReturningIdentifiers hideUnprivilegedObjects groupStartupParameters
     assumeMinServerVersion protocolVersion hostRecheckSeconds readOnly readOnlyMode allowEncodingChanges charSet
     characterEncoding useUnicode serverTimezone loggerLevel loggerFile logServerErrorDetail
     logUnclosedConnections kerberosServerName jaasApplicationName jaasLogin useSpnego",
];

pub(super) fn is_ignored(name: &str) -> bool {
    TUNING.iter().flat_map(|names| names.split_whitespace()).any(|known| known == name)
}
