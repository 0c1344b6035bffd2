//! What an address of PostgreSQL means.

use std::fmt;
use std::net::{IpAddr, Ipv6Addr};
use std::path::PathBuf;

use rustls::SupportedProtocolVersion;
use rustls::version::{TLS12, TLS13};
use tokio_postgres::config::ChannelBinding;

use super::honoured::Keywords;
use super::keywords::{self, Variables, escape};
use super::schema::Schema;
use super::verifier::Scrutiny;
use crate::backend::form::Form;
use crate::driver::address::{Endpoint, choose};
use crate::driver::input_file::InputFile;
use crate::driver::secret::Password;
use crate::runtime::os;

const DEFAULT_PORT: u16 = 5432;
/// Where each system's usual libpq looks.
const DEFAULT_HOST: &str = cfg_select! {
    windows => "localhost",
    target_os = "macos" => "/tmp",
    _ => "/var/run/postgresql",
};
/// The variable that names the user's directory, and where libpq has its passwords and certificates in that.
const HOME: &str = if cfg!(windows) { "APPDATA" } else { "HOME" };
const PASSFILE: &str = if cfg!(windows) { r"postgresql\pgpass.conf" } else { ".pgpass" };
const CERTIFICATES: &str = if cfg!(windows) { "postgresql" } else { ".postgresql" };
const PASSWORDS: [&str; 3] = ["password", "password_file", "password_env"];

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Options {
    pub(crate) schema: Schema,
    /// The application's own schema, where the address names one and none for the locks. 0.1.0 kept its locks there.
    pub(crate) other_schema: Option<String>,
    pub(super) server: Server,
    /// A way round a pooler, for wake-ups.
    pub(super) listen: Option<Server>,
}

/// Where to connect, and as whom.
#[derive(Clone, Debug, PartialEq)]
pub(super) struct Server {
    /// The address with its defaults filled in, and without any password.
    pub(super) shown: String,
    pub(super) members: Vec<Member>,
    pub(super) spreads: bool,
    pub(super) user: String,
    pub(super) database: String,
    pub(super) password: Option<Password>,
    pub(super) passfile: Option<InputFile>,
    pub(super) settings: Option<String>,
    pub(super) application: String,
    pub(super) tls: Tls,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Member {
    /// A host that starts with a slash is the directory of a Unix socket.
    pub(super) endpoint: Endpoint,
    /// What its certificate and the password file call it.
    pub(super) name: String,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) struct Tls {
    /// Whether to encrypt, in the order of trying.
    pub(super) ways: &'static [bool],
    pub(super) scrutiny: Scrutiny,
    pub(super) roots: Option<InputFile>,
    pub(super) cert: Option<InputFile>,
    pub(super) key: Option<InputFile>,
    pub(super) uses_system_roots: bool,
    /// Otherwise a file of roots makes every mode check the signer.
    pub(super) ignores_roots: bool,
    pub(super) versions: Vec<&'static SupportedProtocolVersion>,
    pub(super) shows_cert: bool,
    /// Where libpq looks for the files that are not named.
    pub(super) directory: Option<PathBuf>,
    pub(super) sends_name: bool,
    pub(super) binding: ChannelBinding,
}

pub(in crate::backend) fn parse(form: Form<'_>, variables: Variables<'_>) -> Result<Options, String> {
    let mut given = keywords::parse(form)?;
    keywords::add_variables(&mut given, variables)?;
    let schema = Schema::parse(given.get("lock_schema").map_or("fairlock", String::as_str))?;
    let mut other_schema = given.remove("schema");
    other_schema.take_if(|name| name.is_empty() || name == "fairlock" || given.contains_key("lock_schema"));
    let listen = given.remove("listen").map(|url| parse_listen(&url, &given, variables));
    let listen = listen.transpose().map_err(|why| format!("in listen, {why}"))?;
    given.extend(listen.iter().map(|listen| ("listen", listen.shown.clone())));
    Ok(Options { schema, other_schema, server: Server::new(given, variables)?, listen })
}

/// What it leaves out is as in the `outer` address, but for hosts and ports.
fn parse_listen(url: &str, outer: &Keywords, variables: Variables<'_>) -> Result<Server, String> {
    let form = Form::of(url).ok_or("write an address, as in listen=postgres://HOST:PORT")?;
    let mut given = keywords::parse(form)?;
    given.retain(|&key, value| key != "schema" && !value.is_empty());
    if given.contains_key("lock_schema") || given.contains_key("listen") {
        return Err("lock_schema and listen have no meaning; remove them".into());
    }
    let has_password = PASSWORDS.iter().any(|key| given.contains_key(key));
    for (&key, value) in outer {
        if !(["host", "hostaddr", "port", "lock_schema"].contains(&key)
            || has_password && PASSWORDS.contains(&key))
        {
            given.entry(key).or_insert(value.clone());
        }
    }
    Server::new(given, variables)
}

impl Options {
    /// Replaces any password that the address gives.
    pub(crate) fn set_password(&mut self, password: Password) {
        if let Some(listen) = self.listen.as_mut().filter(|listen| listen.password == self.server.password) {
            listen.password = Some(password.clone());
        }
        self.server.password = Some(password);
    }
}

impl Server {
    fn new(mut given: Keywords, variables: Variables<'_>) -> Result<Self, String> {
        let has_empty_password = given.get("password").is_some_and(String::is_empty);
        given.retain(|_, value| !value.is_empty());
        let members = members(&mut given)?;
        let user = given.remove("user").unwrap_or_else(os::user_name);
        let database = given.remove("dbname").unwrap_or(user.clone());
        if PASSWORDS.iter().filter(|key| given.contains_key(*key)).count() > 1 {
            return Err("it gives the password in more than one way; keep one".into());
        }
        let password = (given.remove("password").map(Password::Given))
            .or(given.get("password_file").map(|path| Password::File(path.into())))
            .or(given.get("password_env").cloned().map(Password::Variable))
            .or(variables("PGPASSWORD")
                .filter(|text| !text.is_empty() && !has_empty_password)
                .map(Password::Given));
        let home = variables(HOME).map(PathBuf::from);
        let passfile =
            given.get("passfile").map(PathBuf::from).or(home.as_ref().map(|home| home.join(PASSFILE)));

        let hosts = Vec::from_iter(members.iter().map(|member| match member.name.parse::<Ipv6Addr>() {
            Ok(address) => format!("[{address}]:{}", member.endpoint.port),
            Err(_) => format!("{}:{}", escape(&member.name), member.endpoint.port),
        }));
        let mut shown = format!("postgres://{}@{}/{}", escape(&user), hosts.join(","), escape(&database));
        // The schema comes last, as the root does in other addresses.
        let (schema, others): (Vec<_>, _) = given.iter().partition(|(key, _)| **key == "lock_schema");
        for (index, (key, value)) in others.into_iter().chain(schema).enumerate() {
            let value = escape(value).replace("%2F", "/");
            shown += &format!("{}{key}={value}", if index == 0 { '?' } else { '&' });
        }

        let takes_a_primary = ["any", "read-write", "primary", "prefer-standby"];
        choose(&given, "target_session_attrs", &takes_a_primary.map(|kind| (kind, ())))?;
        choose(&given, "gssencmode", &[("prefer", ()), ("disable", ())])?;
        let application = given.get("application_name").or(given.get("fallback_application_name"));
        Ok(Self {
            shown,
            members,
            spreads: choose(&given, "load_balance_hosts", &[("disable", false), ("random", true)])?,
            user,
            database,
            password,
            passfile: passfile.map(InputFile::from),
            settings: given.get("options").cloned(),
            application: application.map_or("fairlock".into(), String::clone),
            tls: Tls::new(&given, home)?,
        })
    }
}

fn members(given: &mut Keywords) -> Result<Vec<Member>, String> {
    let list =
        |text: Option<String>| Vec::from_iter(text.iter().flat_map(|text| text.split(',')).map(String::from));
    let (hosts, ports) = (list(given.remove("host")), list(given.remove("port")));
    let addresses = list(given.get("hostaddr").cloned());
    let count = hosts.len().max(addresses.len()).max(1);
    if ![0, count].contains(&hosts.len()) || ![0, count].contains(&addresses.len()) {
        return Err("host and hostaddr must list as many servers".into());
    }
    if ![0, 1, count].contains(&ports.len()) {
        return Err("give one port, or one for each host".into());
    }
    let member = |index: usize| {
        let port = match ports.get(index).or(ports.first()).filter(|port| !port.is_empty()) {
            None => DEFAULT_PORT,
            Some(port) => {
                port.parse().ok().filter(|&port| port != 0).ok_or("a port is not a number from 1 to 65535")?
            }
        };
        let address = addresses.get(index);
        let name = match hosts.get(index).or(address).map_or(DEFAULT_HOST, String::as_str) {
            "" => return Err("a host is missing; remove the spare comma".into()),
            path if path.starts_with('/') => path.into(),
            host if host.parse::<Ipv6Addr>().is_ok() => host.into(),
            host => Endpoint::check_name(host)?,
        };
        if address.is_some_and(|address| address.parse::<IpAddr>().is_err()) {
            return Err("hostaddr takes numeric addresses; write a name as host".into());
        }
        Ok(Member { endpoint: Endpoint { host: address.unwrap_or(&name).clone(), port }, name })
    };
    (0..count).map(member).collect()
}

impl Member {
    pub(super) fn socket(&self) -> Option<PathBuf> {
        let Endpoint { host, port } = &self.endpoint;
        host.starts_with('/').then(|| PathBuf::from(host).join(format!(".s.PGSQL.{port}")))
    }

    pub(super) fn is_default_socket(&self) -> bool {
        self.name == DEFAULT_HOST
    }
}

impl fmt::Display for Member {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.socket() {
            Some(path) => path.display().fmt(f),
            None => self.endpoint.fmt(f),
        }
    }
}

impl Tls {
    fn new(given: &Keywords, home: Option<PathBuf>) -> Result<Self, String> {
        let mut modes: [(_, (&[bool], _)); 7] = [
            ("prefer", (&[true, false], Scrutiny::Nothing)),
            ("disable", (&[false], Scrutiny::Nothing)),
            ("allow", (&[false, true], Scrutiny::Nothing)),
            ("require", (&[true], Scrutiny::Nothing)),
            ("no-verify", (&[true], Scrutiny::Nothing)),
            ("verify-ca", (&[true], Scrutiny::Signer)),
            ("verify-full", (&[true], Scrutiny::SignerAndName)),
        ];
        let uses_system_roots = given.get("sslrootcert").is_some_and(|file| file == "system");
        modes.rotate_right(usize::from(uses_system_roots));
        let (ways, scrutiny) = choose(given, "sslmode", &modes)?;
        if uses_system_roots && scrutiny != Scrutiny::SignerAndName {
            return Err("sslrootcert=system needs sslmode=verify-full".into());
        }
        // A server that takes TLS at once also takes it after asking.
        if choose(given, "sslnegotiation", &[("postgres", false), ("direct", true)])? && ways != [true] {
            return Err("sslnegotiation=direct needs sslmode=require or stronger".into());
        }
        let bindings = [
            ("prefer", ChannelBinding::Prefer),
            ("disable", ChannelBinding::Disable),
            ("require", ChannelBinding::Require),
        ];
        let file = |key: &str| given.get(key).map(InputFile::from);
        Ok(Self {
            ways,
            scrutiny,
            roots: file("sslrootcert").filter(|_| !uses_system_roots),
            cert: file("sslcert"),
            key: file("sslkey"),
            uses_system_roots,
            ignores_roots: given.get("sslmode").is_some_and(|mode| mode == "no-verify"),
            versions: tls_versions(given)?,
            shows_cert: choose(given, "sslcertmode", &[("allow", true), ("disable", false)])?,
            directory: home.map(|home| home.join(CERTIFICATES)),
            sends_name: choose(given, "sslsni", &[("1", true), ("0", false)])?,
            binding: choose(given, "channel_binding", &bindings)?,
        })
    }
}

/// None older than 1.2 is ever used.
fn tls_versions(given: &Keywords) -> Result<Vec<&'static SupportedProtocolVersion>, String> {
    let minima = [("TLSv1.2", true), ("TLSv1.3", false), ("TLSv1.1", true), ("TLSv1", true)];
    let mut versions = Vec::new();
    if choose(given, "ssl_max_protocol_version", &[("TLSv1.3", true), ("TLSv1.2", false)])? {
        versions.push(&TLS13);
    }
    if choose(given, "ssl_min_protocol_version", &minima)? {
        versions.push(&TLS12);
    }
    if versions.is_empty() {
        return Err("ssl_min_protocol_version is above ssl_max_protocol_version".into());
    }
    Ok(versions)
}

#[cfg(test)]
mod tests;
