//! The options that fairlock honours, by libpq's names and its own.

use std::collections::BTreeMap;

/// As in libpq, an empty value stands for the built-in default, whatever a variable says.
pub(super) type Keywords = BTreeMap<&'static str, String>;

/// Each with its variable.
pub(super) const HONOURED: [(&str, &str); 28] = [
    ("host", "PGHOST"),
    ("hostaddr", "PGHOSTADDR"),
    ("port", "PGPORT"),
    ("dbname", "PGDATABASE"),
    ("user", "PGUSER"),
    ("password", ""),
    ("passfile", "PGPASSFILE"),
    ("options", "PGOPTIONS"),
    ("application_name", "PGAPPNAME"),
    ("fallback_application_name", ""),
    ("target_session_attrs", "PGTARGETSESSIONATTRS"),
    ("load_balance_hosts", "PGLOADBALANCEHOSTS"),
    ("channel_binding", "PGCHANNELBINDING"),
    ("gssencmode", "PGGSSENCMODE"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslcertmode", "PGSSLCERTMODE"),
    ("sslsni", "PGSSLSNI"),
    ("sslnegotiation", "PGSSLNEGOTIATION"),
    ("ssl_min_protocol_version", "PGSSLMINPROTOCOLVERSION"),
    ("ssl_max_protocol_version", "PGSSLMAXPROTOCOLVERSION"),
    ("password_file", ""),
    ("password_env", ""),
    ("schema", ""),
    ("lock_schema", ""),
    ("listen", ""),
];

pub(super) fn honoured(name: &str) -> Option<&'static str> {
    HONOURED.iter().map(|&(key, _)| key).find(|&key| key == name)
}
