//! Tells an address of PostgreSQL from others, in any of the forms that libpq and frameworks write.

/// Whose rules give the options their meaning.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Dialect {
    Libpq,
    SqlAlchemy,
    Jdbc,
}

#[derive(Clone, Copy)]
#[cfg_attr(not(feature = "postgres"), allow(dead_code))]
pub(super) enum Form<'a> {
    /// What follows the `://`.
    Url(Dialect, &'a str),
    /// What follows a `jdbc:postgresql:` that names no host.
    JdbcDatabase(&'a str),
    /// `host=db dbname=shop`.
    List(&'a str),
}

impl<'a> Form<'a> {
    pub(super) fn of(text: &'a str) -> Option<Self> {
        if is_list(text) {
            return Some(Self::List(text));
        }
        let (scheme, rest) = text.split_once(':')?;
        let scheme = scheme.to_ascii_lowercase();
        if scheme == "jdbc" {
            return Self::of_jdbc(rest);
        }
        let is_a_name = |driver: &str| {
            !driver.is_empty() && driver.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let dialect = match scheme.split_once('+') {
            None if ["postgres", "postgresql", "postgis", "psql", "pgsql", "ecto"].contains(&&*scheme) => {
                Dialect::Libpq
            }
            Some(("postgres" | "postgresql", driver)) if is_a_name(driver) => Dialect::SqlAlchemy,
            _ => return None,
        };
        Some(Self::Url(dialect, rest.strip_prefix("//")?))
    }

    fn of_jdbc(text: &'a str) -> Option<Self> {
        let (driver, rest) = text.split_once(':')?;
        let form =
            rest.strip_prefix("//").map_or(Self::JdbcDatabase(rest), |it| Self::Url(Dialect::Jdbc, it));
        driver.eq_ignore_ascii_case("postgresql").then_some(form)
    }
}

/// Whether it starts with what could be one of libpq's keywords.
pub(super) fn is_list(text: &str) -> bool {
    let Some((name, _)) = text.split_once('=') else { return false };
    let name = name.trim_ascii_end();
    !name.is_empty() && name.chars().all(|c| c.is_ascii_lowercase() || c == '_')
}
