use percent_encoding::{NON_ALPHANUMERIC, utf8_percent_encode};
use proptest::collection::vec;
use proptest::prelude::*;
use proptest::sample::select;

use super::*;
use crate::ErrorKind;
use crate::backend::zookeeper::options::{Acl, Auth, Dialect, Options};
use crate::driver::address::*;
use crate::driver::secret::Password;
use crate::model::seeded;

fn address(text: &str) -> Address {
    Address::parse(text).unwrap()
}

fn cluster(text: &str) -> Cluster {
    address(text).cluster_mut().unwrap().clone()
}

#[test]
fn directories_and_memory() {
    let forms = [
        ("/var/lock/app", "/var/lock/app"),
        ("./locks", "./locks"),
        ("../a b", "../a b"),
        (".", "."),
        ("file:///var/my%20locks/", "/var/my locks"),
        ("FILE://localhost/var", "/var"),
    ];
    for (text, directory) in forms {
        assert_eq!(address(text), Address::Local(Some(directory.into())));
    }
    assert_eq!(address("mem://test/"), Address::Memory("test".into()));
}

#[test]
fn zookeeper() {
    let plain = cluster("zk://h1,[::1]:2182/a/b");
    assert_eq!(plain.to_string(), "zk://h1:2181,[::1]:2182/a/b");
    assert_eq!((&*plain.root, &*plain.endpoints[1].host, plain.tls), ("/a/b", "::1", None));
    let usual = Options { dialect: Dialect::Curator, auth: Auth::Digest, acl: Acl::Open };
    assert!(matches!(address("zk://h"), Address::ZooKeeper(_, options) if options == usual));

    let secure =
        cluster("zks://me@h?dialect=kazoo&auth=sasl&acl=creator-read&password_env=PW&ca=/ca&cert=/c&key=/k");
    let chosen = Options { dialect: Dialect::Kazoo, auth: Auth::Sasl, acl: Acl::CreatorRead };
    assert!(matches!(address(&secure.to_string()), Address::ZooKeeper(_, options) if options == chosen));
    assert_eq!(secure.root, "");
    assert_eq!(
        (secure.user.as_deref(), secure.password),
        (Some("me"), Some(Password::Variable("PW".into())))
    );
    assert_eq!(
        secure.tls,
        Some(TlsFiles { ca: Some("/ca".into()), identity: Some(("/c".into(), "/k".into())) })
    );
}

#[test]
fn etcd() {
    let prefixes = [("h/root", "/root/"), ("h", "/"), ("h?prefix=", ""), ("h/?prefix=jobs%2F", "jobs/")];
    for (rest, prefix) in prefixes {
        assert!(
            matches!(address(&format!("etcd://{rest}")), Address::Etcd(_, options) if options.prefix == prefix)
        );
    }
    let secure = cluster("etcds://me:p%2Fw@h");
    assert_eq!(secure.to_string(), "etcds://me@h:2379");
    assert_eq!(secure.password, Some(Password::Given("p/w".into())));
    assert_eq!(secure.tls, Some(TlsFiles { ca: None, identity: None }));
    assert_eq!(cluster("etcd://me@h?password_file=/pw").password, Some(Password::File("/pw".into())));
}

#[test]
fn a_refusal_gives_advice() {
    let refusals = [
        (" ", "leave it out"),
        ("zk://h\u{1b}", "control character"),
        ("a:2181,b:2181/app", "for ZooKeeper, write zk://a:2181,b:2181/app"),
        ("a:2379", "for etcd, write etcd://a:2379"),
        ("a:9", "write zk://a:9 or etcd://a:9"),
        ("~/locks", "did not expand the ~"),
        ("locks", "write ./locks"),
        ("http://a:2379, http://b:2379", "write etcd://a:2379,b:2379"),
        ("https://a:2379", "write etcds://a:2379"),
        ("zookeeper://a/app", "write zk://a/app"),
        ("redis://a", "unknown scheme; use /directory"),
        ("file://var/lock", "three slashes"),
        ("file:///a?b=c", "as %3F"),
        ("file:///a%00", "not text"),
        ("mem://", "needs a name"),
        ("mem://a?b=c", "takes no options"),
        ("zk://", "a host is missing"),
        ("zk://a,,b", "a host is missing"),
        ("zk://a;b", "separate hosts with commas"),
        ("zk://::1", "as [::1]:PORT"),
        ("zk://a:0", "from 1 to 65535"),
        ("zk://a:65536", "from 1 to 65535"),
        ("zk://a,zk://b", "write the scheme once"),
        ("zk://me:p/w@a", "as %2F or %3F"),
        ("zk://a/b/../c", "in its root"),
        ("zk://a/%FF", "not text"),
        ("zk://a/zookeeper/b", "choose another root"),
        ("zk://a?kazoo", "NAME=VALUE"),
        ("zk://a?prefix=b", "unknown option \"prefix\"; the options are dialect"),
        ("zk://a?dialect=", "has no value"),
        ("zk://a?acl=open&acl=open", "given twice"),
        ("zk://a?dialect=go", "use one of curator, curator-rw, kazoo"),
        ("zk://a?auth=sasl", "auth needs a user"),
        ("zk://a?acl=creator", "needs a user or a client certificate"),
        ("zk://:pw@a", "a password needs a user"),
        ("zk://me:pw@a?password_env=PW", "keep one"),
        ("zks://a?cert=/c", "give both"),
        ("etcd://a?ca=/ca", "write etcds://"),
        ("etcd://a/b?prefix=c", "give only one"),
        ("zk://a/app,b/app", "hosts go before the root"),
        ("zk://a/app;b:2181/app", "hosts go before the root"),
        ("zk://a/app:2182", "hosts go before the root"),
        ("etcd://a/l,etcd://b/l", "hosts go before the root"),
        ("etcd://a?prefix=l/,b", "its prefix has a comma"),
        ("zk://a/app&dialect=kazoo", "the options begin with ?"),
        ("zk://a/app ?dialect=kazoo", "a space at an end"),
        ("zk://a/app # staging", "a comment"),
        ("zk://me:pw\r@a", "carriage return"),
        ("etcd://a?prefix=l\r&ca=/c", "carriage return"),
        ("mem://a\tb", "a tab"),
        ("\"zk://a\"", "in quotes"),
        ("etcd:/a:2379/l", "write etcd://a:2379/l"),
        ("ZK:a/app", "write zk://a/app"),
        ("zks//me:pw@a", "write zks://me:***@a"),
        ("file:/var/lock", "write file:///var/lock"),
        ("etcd:2379", "write etcd://etcd:2379"),
        ("zk/locks", "write ./zk/locks"),
    ];
    for (text, advice) in refusals {
        let error = Address::parse(text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(advice),
            "{text:?}: {error}"
        );
    }
}

#[test]
fn what_would_be_a_slip_can_be_escaped() {
    assert_eq!(address("file:///a%20/b%0D"), Address::Local(Some("/a /b\r".into())));
    assert_eq!(cluster("zk://h/a%2Cb%3A2181").root, "/a,b:2181");
    // These need no escape: spaces and colons inside a name, and a joiner in a script that uses it.
    for root in ["/my app/v:2", "/a#1", "/\u{645}\u{6cc}\u{200c}\u{631}\u{648}\u{62f}"] {
        assert_eq!(cluster(&format!("zk://h{root}")).root, root);
        assert_eq!(address(root), Address::Local(Some(root.into())));
    }
}

/// What follows the scheme and the login: often valid, often nearly so.
const REST: &str = concat!(
    r"(h|H-1:9|\[::1\]| h |a,b:2181|h:x|)",
    r"(/([ab/ é\u{a0}#]|%[24][05CF]|%3F|%E2%80%8B|%3A2181){0,5})?",
    r"(\?((dialect=kazoo|prefix=[a /]?|ca=/c|acl=creator|x=y|z)&?){0,2})?",
);

fn scheme() -> impl Strategy<Value = &'static str> {
    select(&["zk://", "zks://", "etcd://", "etcds://"][..])
}

fn any_start() -> impl Strategy<Value = &'static str> {
    prop_oneof![3 => scheme(), 1 => select(&["", " zk://", "http://", "zookeeper://", "file://", "x://", "zk:/"][..])]
}

/// All that a user could be shown.
fn shown(text: &str) -> String {
    match Address::parse(text) {
        Ok(Address::ZooKeeper(cluster, _) | Address::Etcd(cluster, _)) => format!("{cluster} {cluster:?}"),
        other => format!("{other:?}"),
    }
}

proptest! {
    #![proptest_config(seeded::cases(2000))]

    #[test]
    fn any_text_is_an_address_or_a_printable_error(start in any_start(), rest in r"(?s)([a1:/@?&=,%\[\] \n]|.){0,20}") {
        if let Err(error) = Address::parse(&format!("{start}{rest}")) {
            prop_assert!(!error.to_string().contains(char::is_control), "{error:?}");
        }
    }

    #[test]
    fn no_part_of_a_password_is_shown(start in any_start(), marks in vec("[:/@?&=,%# ]|://|%40|", 1..4), rest in REST) {
        let password = format!("QQ{}QQ", marks.join("QQ"));
        for text in [format!("{start}me:{password}@{rest}"), format!("{start}me@h?password={password}")] {
            prop_assert!(!shown(&text).to_uppercase().contains("QQ"), "{text} shows {}", shown(&text));
        }
    }

    #[test]
    fn an_escaped_password_is_kept_whole(scheme in scheme(), password in "\\PC*") {
        let text = format!("{scheme}me:{}@h", utf8_percent_encode(&password, NON_ALPHANUMERIC));
        prop_assert_eq!(cluster(&text).password, Some(Password::Given(password)));
    }

    #[test]
    fn the_shown_form_is_the_same_address(scheme in scheme(), user in "(me@|m%40e@| m e@)?", rest in REST) {
        if let Ok(Address::ZooKeeper(parsed, _) | Address::Etcd(parsed, _)) = Address::parse(&format!("{scheme}{user}{rest}")) {
            prop_assert_eq!(cluster(&parsed.to_string()), *parsed);
        }
    }

    #[test]
    fn an_unseen_character_changes_nothing_or_is_refused(
        text in select(&["/a/b", "./a", "file:///a/b", "mem://a/b", "zk://me:p@h,i:9/a/b?acl=open", "etcd://h?prefix=a/"][..]),
        unseen in select(&['\r', '\n', '\t', '\0', '\u{7f}', '\u{85}', '\u{ad}', '\u{200b}', '\u{200d}', '\u{202e}', '\u{2060}', '\u{feff}'][..]),
        at in any::<prop::sample::Index>(),
    ) {
        let (before, after) = text.split_at(at.index(text.len() + 1));
        if let Ok(parsed) = Address::parse(&format!("{before}{unseen}{after}")) {
            prop_assert_eq!(parsed, address(text));
        }
    }

    #[test]
    fn spellings_of_one_address_are_equal(scheme in scheme(), hosts in vec("[a-z][a-z0-9.-]{0,8}", 1..4), root in "(/[a-y]{1,5}){0,3}") {
        let plain = address(&format!("{scheme}{}{root}", hosts.join(",")));
        let port = if scheme.starts_with("zk") { ":2181" } else { ":2379" };
        let spellings = [
            format!("{scheme}{}{root}/", hosts.join(",")),
            format!("{}{}{root}", scheme.to_uppercase(), hosts.join(",").to_uppercase()),
            format!(" {scheme} {} {root}\n", hosts.join(" , ")),
            format!("{scheme}{}{port}{root}", hosts.join(&format!("{port},"))),
        ];
        for spelling in spellings {
            prop_assert_eq!(&address(&spelling), &plain);
        }
    }
}
