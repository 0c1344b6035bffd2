use proptest::collection::vec;
use proptest::prelude::*;

use super::*;
use crate::ErrorKind;
use crate::model::seeded;

fn name(text: &str) -> Name {
    Name::parse(text).unwrap()
}

#[test]
fn similar_names_are_different_locks() {
    let names =
        ["a", "ab", "A", "a/b", "a ", "a.", "...", "déploiement", "部署", "lock-123", "job-0000000001"];
    for text in names {
        assert_eq!(name(text).as_str(), text);
    }
}

#[test]
fn the_longest_segment_and_name_are_taken() {
    assert_eq!(name(&"é".repeat(100)).as_str().len(), 200);
    assert_eq!(name(&format!("/{}xxxx/", "abc/".repeat(255))).as_str().len(), 1024);
}

#[test]
fn a_refusal_gives_its_reason() {
    let refusals = [
        ("", "it is empty"),
        ("/", "it is empty"),
        ("a//b", "remove the doubled slash"),
        ("a//", "remove the doubled slash"),
        ("./a", r#"a "." segment"#),
        ("a/..", r#"a ".." segment"#),
        ("a\nb", "control character U+000A"),
        ("a\u{9f}", "control character U+009F"),
        ("\u{e000}", "forbids the character U+E000"),
        ("🔒", "forbids the character U+1F512"),
        ("x-lock-0000000001/a", "ends like a ZooKeeper ticket"),
        ("__READ__0000000001", "ends like a ZooKeeper ticket"),
        (&"x".repeat(201), "shorten it to 200"),
        (&format!("{}xxxxx", "abc/".repeat(255)), "shorten it to 1024"),
    ];
    for (text, reason) in refusals {
        let error = Name::parse(text).unwrap_err();
        assert!(
            error.kind() == ErrorKind::InvalidInput && error.to_string().contains(reason),
            "{text:?}: {error}"
        );
    }
}

/// ZooKeeper's own rule, on the UTF-16 units that it sees.
fn zookeeper_forbids(unit: u16) -> bool {
    matches!(unit, 0..=0x1f | 0x7f..=0x9f | 0xd800..=0xf8ff | 0xfff0..)
}

proptest! {
    #![proptest_config(seeded::cases(2000))]

    #[test]
    fn any_text_is_a_safe_path_or_a_printable_error(text in "(?s)([a/.é ]|lock-|[0-9]{5}|.){0,12}") {
        match Name::parse(&text) {
            Ok(parsed) => {
                prop_assert!(parsed.as_str().split('/').all(|segment| !["", ".", ".."].contains(&segment)));
                prop_assert!(!parsed.as_str().encode_utf16().any(zookeeper_forbids));
                prop_assert_eq!(parsed.as_str(), text.trim_matches('/'));
                prop_assert_eq!(name(&parsed.to_string()), parsed);
            }
            Err(error) => prop_assert!(!error.to_string().contains(char::is_control)),
        }
    }

    #[test]
    fn a_slash_at_either_end_changes_nothing(segments in vec("[a-zA-Z0-9 %?*é語-]{1,9}", 1..5)) {
        let plain = segments.join("/");
        for spelling in [format!("/{plain}"), format!("{plain}/"), format!("/{plain}/")] {
            prop_assert_eq!(name(&spelling), name(&plain));
        }
    }

    #[test]
    fn no_segment_passes_for_a_ticket(ticket in "[a-zé_-]{0,8}(lock-|read-|write-|__r?lock__|__READ__|__WRIT__)[0-9]{10}") {
        for text in [format!("{ticket}/a"), format!("a/{ticket}")] {
            prop_assert!(Name::parse(&text).is_err());
        }
    }
}
