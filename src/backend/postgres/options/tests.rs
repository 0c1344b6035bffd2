use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::backend::Address;
use crate::backend::form::Dialect;
use crate::model::seeded;

fn parse_form(form: Form<'_>, variables: &[(&str, &str)]) -> Result<Options, String> {
    parse(form, &|name| {
        variables.iter().find(|(known, _)| *known == name).map(|(_, value)| value.to_string())
    })
}

/// `text` is what follows `postgres://`.
fn parse_with(text: &str, variables: &[(&str, &str)]) -> Result<Options, String> {
    parse_form(Form::Url(Dialect::Libpq, text), variables)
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
        ("u:12?sesame@h/d", "u@h:5432/d"),
        ("u:a?sesame=b@h?dbname=d@e", "u@h:5432/d%40e"),
        ("h:1?user=me@corp", "me%40corp@h:1/me%40corp"),
        ("u@h:1/d?host=&port=&dbname=", "u@%2Fvar%2Frun%2Fpostgresql:5432/u"),
        ("u@h/d?sslmode=verify-full&ssl=true", "u@h:5432/d?sslmode=verify-full"),
        ("u@h/d?schema=Shop&options=endpoint=ep-1", "u@h:5432/d?options=endpoint%3Dep-1"),
        ("u@/d?host=/cloudsql/p:r:i", "u@%2Fcloudsql%2Fp%3Ar%3Ai:5432/d"),
        ("u:sesame@//cloudsql/p:r:i/d", "u@%2Fcloudsql%2Fp%3Ar%3Ai:5432/d"),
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
        ("h:5432?pasword=a@sesame", "%3F"),
        ("[::1]:1,b?pasword=a@sesame", "%3F"),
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
        ("h/d?options=-ca=b?lock_schema=locks", "joined by &"),
        ("h/d?dbname=postgres://u:sesame@h/d", "another address"),
        ("h/d?database=e", "\"database\""),
        ("h/d?host=a:1&host=b:2", "host name"),
        ("h/d?unix_sock=/cloudsql/p:r:i", ".s.PGSQL.PORT"),
        ("h/d?ssl=false&sslmode=require", "disagree"),
        ("h/d?ssl=maybe", "verify-full"),
        ("h/d?sslaccept=yes", "strict"),
        ("h/d?sslaccept=accept_invalid_certs&sslmode=verify-ca", "disagree"),
        ("h/d?sslaccept=strict&sslcert=a&sslrootcert=b", "keep one"),
        ("h/d?sslidentity=a.p12&sslpassword=sesame", "in PEM"),
        ("h/d?sslfactory=org.postgresql.ssl.NonValidatingFactory", "unknown option"),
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
        ("h?ssl_min_protocol_version=TLSv1.3&ssl_max_protocol_version=TLSv1.2", "above"),
        ("h?sslrootcert=system&sslmode=require", "verify-full"),
        ("h?sslnegotiation=direct", "require"),
        ("h?listen=g:5432", "in listen"),
        ("h?listen=postgres://u:sesame@g:x", "in listen"),
    ] {
        let why = parse_with(text, &[]).expect_err(text);
        assert!(why.contains(cause), "{text}: {why}");
        let error = Address::parse(&format!("postgresql://{text}")).expect_err(text);
        assert!(text == "u:sesame" || !error.to_string().contains("sesame"), "{error}");
    }
}

#[test]
fn prismas_schema_is_passed_on_unless_the_locks_have_their_own() {
    for (text, other) in [
        ("h?schema=public", Some("public")),
        ("h?schema=a&schema=Shop", Some("Shop")),
        ("h?schema=", None),
        ("h?schema=shop&lock_schema=locks", None),
    ] {
        assert_eq!(parse_with(text, &[]).unwrap().other_schema.as_deref(), other, "{text}");
    }
}

#[test]
fn every_form_resolves_to_libpqs_words() {
    let variables = [("PGUSER", "u"), ("PGHOST", "v"), ("PGPORT", "9"), ("PGDATABASE", "e")];
    for (text, shown) in [
        ("POSTGIS://h/d", "u@h:9/d"),
        ("ecto://h/d?socket=/run/.s.PGSQL.7", "u@%2Frun:7/d"),
        ("postgresql+psycopg_async://?host=a:1&host=b:2", "u@a:1,b:2/e"),
        ("postgresql+psycopg2://?host=a&host=b", "u@a:9,b:9/e"),
        ("postgresql+asyncpg://?host=/cloudsql/p:r:i/.s.PGSQL.7", "u@%2Fcloudsql%2Fp%3Ar%3Ai:7/e"),
        ("postgresql://h?sslaccept=strict&sslcert=ca", "u@h:9/e?sslmode=verify-full&sslrootcert=ca"),
        ("postgresql://h?sslaccept=accept_invalid_certs&sslmode=require", "u@h:9/e?sslmode=no-verify"),
        ("host=h listen='postgres://g:2'", "u@h:9/e?listen=postgres%3A//u%40g%3A2/e"),
        ("jdbc:postgresql:d", "u@localhost:5432/d"),
        ("jdbc:postgresql://a,b:2/?loadBalanceHosts=true", "u@a:5432,b:2/u?load_balance_hosts=random"),
        ("jdbc:postgresql://h/d?ApplicationName=my+app", "u@h:5432/d?application_name=my%20app"),
        ("jdbc:postgresql://h/d?ssl=true", "u@h:5432/d?sslmode=verify-full"),
        ("jdbc:postgresql://h/d?sslmode=REQUIRE&ssl=true", "u@h:5432/d?sslmode=require"),
        ("jdbc:postgresql://h/d?ssl=false&channelBinding=require", "u@h:5432/d?channel_binding=require"),
        (
            "jdbc:postgresql://h/d?sslmode=require&sslfactory=org.postgresql.ssl.DefaultJavaSSLFactory",
            "u@h:5432/d?sslmode=verify-full&sslrootcert=system",
        ),
    ] {
        let options = parse_form(Form::of(text).expect(text), &variables).expect(text);
        assert_eq!(options.server.shown, format!("postgres://{shown}"), "{text}");
    }
}

#[test]
fn a_slip_in_any_form_is_refused_with_its_cause_and_without_the_password() {
    for (text, cause) in [
        ("host=h Password = 'ses@me sesame' dbname=d", "\"Password\""),
        ("host=h password=open sesame=x", "after the password"),
        ("host=h;dbname=d;password=sesame", "with spaces"),
        ("host=h\u{a0} dbname=d", "no-break space"),
        ("host=h postgres://u:sesame@h/d?a=b", "NAME=VALUE"),
        ("Host=h;Pwd=sesame", "lower case"),
        ("DATABASE_URL=postgres://u:sesame@h/d", "address alone"),
        ("\"host=h pwd=sesame\"", "in quotes"),
        ("jdbc:postgresql:/h/d?password=sesame", "two slashes"),
        ("jdbc:postgresql://h/d;pwd=sesame", "begin with ?"),
        ("jdbc:postgresql://h/d?dbname=e&password=sesame", "before the ?"),
        ("jdbc:postgresql://h/d?targetServerType=secondary", "primary"),
        ("jdbc:postgresql://h/d?gssEncMode=require", "gssEncMode"),
        ("jdbc:postgresql://h/d?sslfactory=com.example.Own", "sslfactory"),
        ("jdbc:postgresql:///d?cloudSqlInstance=p:r:i&password=sesame", "host=/cloudsql/"),
        ("jdbc:mysql://u:sesame@h/d", "unknown scheme"),
        ("postgresql+psycopg2://u:sesame@h/d?pol=1", "\"postgresql+psycopg2://u:***@h/d?...\""),
        ("prisma+postgres://h/?api_key=sesame", "direct"),
        ("u:sesame@h:5432/d", "postgres://"),
        ("u:password=sesame@h:5432/d", "postgres://"),
        ("postgres:/u:sesame@h/d", "postgres://"),
    ] {
        let error = Address::parse(text).expect_err(text).to_string();
        assert!(error.contains(cause) && !error.contains("sesame"), "{text}: {error}");
    }
}

proptest! {
    #![proptest_config(seeded::cases(2000))]

    #[test]
    fn no_form_shows_a_part_of_a_password(marks in vec(r"[:/@?&=,%# '\\;+]|://|%40|", 1..4)) {
        let password = format!("QQ{}QQ", marks.join("QQ"));
        for text in [
            format!("postgresql://me:{password}@h/d"),
            format!("postgresql+psycopg://me:{password}@h"),
            format!("jdbc:postgresql://h/d?password={password}"),
            format!("host=h password={password} dbname=d"),
            format!("password='{password}' host=h"),
        ] {
            let shown = format!("{:?}", Address::parse(&text));
            prop_assert!(!shown.to_uppercase().contains("QQ"), "{text} shows {shown}");
        }
    }
}
