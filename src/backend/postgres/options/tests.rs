use super::*;

fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<Options, String> {
    parse(text, &|name| {
        variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    })
}

#[test]
fn every_spelling_resolves_to_an_address_that_means_the_same() {
    for (text, shown) in [
        ("u@h", "u@h:5432/u"),
        ("u:sesame@H:1/d", "u@h:1/d"),
        ("u:@h:/d?", "u@h:5432/d"),
        ("u:se:sa@me@a:1,b,[::1]:3/d", "u@a:1,b:5432,[::1]:3/d"),
        ("u@/d", "u@%2Fvar%2Frun%2Fpostgresql:5432/d"),
        ("u@%2Ftmp%2FA:1/d", "u@%2Ftmp%2FA:1/d"),
        (
            "/?host=/tmp/A,b&port=7&user=me@corp&dbname=a%20b&password=sesame",
            "me%40corp@%2Ftmp%2FA:7,b:7/a%20b",
        ),
        ("u@a,b/d?port=7", "u@a:7,b:7/d"),
        ("u@h/d?hostaddr=10.0.0.1", "u@h:5432/d?hostaddr=10.0.0.1"),
        ("u@h/d?connect_timeout=3&keepalives=1&ssl=true", "u@h:5432/d?sslmode=require"),
        ("u@h/d?lock_schema=x&sslrootcert=/a/b", "u@h:5432/d?sslrootcert=/a/b&lock_schema=x"),
        ("u:sesame@h/d?listen=postgres://g:2", "u@h:5432/d?listen=postgres%3A//u%40g%3A2/d"),
        ("u@h/d?listen=postgres://v:sesame@g", "u@h:5432/d?listen=postgres%3A//v%40g%3A5432/d"),
    ] {
        let options = parse_with(text, &[]).unwrap_or_else(|why| panic!("{text}: {why}"));
        assert_eq!(options.server.shown, format!("postgres://{shown}"));
        assert!(!format!("{options:?}").contains("sesame"), "{options:?}");
        let again = parse_with(shown, &[]).unwrap();
        assert_eq!(
            (again.server.shown, again.server.members),
            (options.server.shown, options.server.members)
        );
    }
}

#[test]
fn variables_fill_in_only_what_the_address_leaves_out() {
    let variables =
        [("PGHOST", "v"), ("PGPORT", "9"), ("PGUSER", "w"), ("PGDATABASE", "e"), ("PGPASSWORD", "p")];
    let server = |text| parse_with(text, &variables).unwrap().server;
    assert_eq!(server("").shown, "postgres://w@v:9/e");
    assert_eq!(server("h").shown, "postgres://w@h:9/e");
    assert_eq!(server("a,b").shown, "postgres://w@a:5432,b:5432/e");
    assert_eq!(server("u@h:1/d").shown, "postgres://u@h:1/d");
    assert_eq!(server("").password, Some(Password::Given("p".into())));
    assert_eq!(server("u:own@h").password, Some(Password::Given("own".into())));
    assert_eq!(server("?password_file=f").password, Some(Password::File("f".into())));
    assert!(parse_with("h", &[("PGSERVICE", "prod")]).unwrap_err().contains("PGSERVICE"));
    assert!(parse_with("h", &[("PGSSLMODE", "on")]).unwrap_err().contains("verify-full"));
}

#[test]
fn the_listener_logs_in_as_the_address_does_unless_it_says_otherwise() {
    let listener = |text| {
        let mut options = parse_with(text, &[]).unwrap();
        options.set_password(Password::Given("set".into()));
        options.listen.unwrap()
    };
    let alike = listener("u:p@h:1/d?sslmode=require&listen=postgres://g");
    assert_eq!(alike.shown, "postgres://u@g:5432/d?sslmode=require");
    assert_eq!(alike.password, Some(Password::Given("set".into())));
    assert_eq!(listener("u:p@h/d?listen=postgres://v:own@g").password, Some(Password::Given("own".into())));
}

#[test]
fn a_slip_is_refused_with_its_cause_and_without_the_password() {
    for (text, cause) in [
        ("u:sesame/x@h/d", "%2F"),
        ("u:12?sesame@h/d", "%3F"),
        ("u:12?sesame=x@h/d", "%3F"),
        ("u:sesame", "port"),
        ("u:sesame\r@h", "carriage return"),
        ("h/d&password=sesame", "begin with ?"),
        ("h;password=sesame", "begin with ?"),
        ("h/d?password=x&sesame=y", "unknown option"),
        ("h/d?password=x&sesame", "NAME=VALUE"),
        ("u:sesame@h/d?password_file=f", "more than one way"),
        ("h/d?connect_timeout=10?lock_schema=locks", "joined by &"),
        ("h/d?application_name=a;password=sesame", "joined by &"),
        ("h/d?sslmode=require?password=sesame", "joined by &"),
        ("h/d # staging", "comment"),
        ("h/d?dbname=e", "dbname twice"),
        ("h/d?lock_schema=a&lock_schema=b", "schema twice"),
        ("h/d?lock_schema=", "no value"),
        ("h/d?shema=a", "\"shema\""),
        ("h/d?lock_schema=Locks", "a-z"),
        ("h/d?lock_schema=a%22%3Bdrop", "a-z"),
        (&format!("h/d?lock_schema={}", "a".repeat(64)), "63"),
        ("h/d?lock_schema=public", "of its own"),
        ("a,,b/d", "missing"),
        ("a b/d", "host name"),
        ("::1/d", "IPv6"),
        ("h:0/d", "port"),
        ("?host=a,b,c&port=1,2", "one for each"),
        ("h?hostaddr=name", "numeric"),
        ("h?sslcrl=f", "cannot honour"),
        ("h?service=prod", "cannot honour"),
        ("h?require_auth=md5", "cannot honour"),
        ("h?gssencmode=require", "gssencmode"),
        ("h?target_session_attrs=standby", "read-write"),
        ("h?ssl_min_protocol_version=TLSv1.3", "TLSv1.2"),
        ("h?sslrootcert=system&sslmode=require", "verify-full"),
        ("h?sslnegotiation=direct", "require"),
        ("h?listen=g:5432", "in listen"),
        ("h?listen=postgres://u:sesame@g:x", "in listen"),
    ] {
        let why = parse_with(text, &[]).expect_err(text);
        assert!(why.contains(cause), "{text}: {why}");
        let error = crate::backend::Address::parse(&format!("postgresql://{text}")).expect_err(text);
        assert!(text == "u:sesame" || !error.to_string().contains("sesame"), "{error}");
    }
}

#[test]
fn other_forms_of_address_are_met_with_advice() {
    for text in [
        "host=h password=sesame dbname=d",
        "host=h Password = 'ses@me sesame' dbname=d",
        "postgresql+psycopg2://u:sesame@h/d",
        "jdbc:postgresql://h/d?password=sesame",
        "u:sesame@h:5432/d",
        "u:password=sesame@h:5432/d",
        "postgres:/u:sesame@h/d",
    ] {
        let error = crate::backend::Address::parse(text).expect_err(text).to_string();
        assert!(error.contains("postgres://") && !error.contains("sesame"), "{error}");
    }
}
