//! The client's side of DIGEST-MD5 (RFC 2831), with authentication only.

use std::borrow::Cow;

use md5::{Digest, Md5};

/// Fixed in ZooKeeper, whatever the runtime's name.
const URI: &str = "zookeeper/zk-sasl-md5";

/// The response to `challenge`, and what a server that knows the password then replies.
pub(super) fn respond(challenge: &str, user: &str, password: &str) -> Option<(String, String)> {
    respond_with(challenge, user, password, &uuid::Uuid::new_v4().simple().to_string(), URI)
}

fn respond_with(
    challenge: &str,
    user: &str,
    password: &str,
    cnonce: &str,
    uri: &str,
) -> Option<(String, String)> {
    // ZooKeeper's realm and nonce have no comma, quote or backslash.
    let field =
        |name: &str| challenge.split(',').find_map(|field| Some(field.strip_prefix(name)?.trim_matches('"')));
    let (realm, nonce) = (field("realm=")?, field("nonce=")?);
    let secret = Md5::digest([user, realm, password].map(latin1_if_it_fits).join(&b':'));
    let key = hex(&[&secret[..], format!(":{nonce}:{cnonce}").as_bytes()].concat());
    let sign = |method: &str| {
        let target = hex(format!("{method}:{uri}").as_bytes());
        hex(format!("{key}:{nonce}:00000001:{cnonce}:auth:{target}").as_bytes())
    };
    let user = user.replace('\\', r"\\").replace('"', r#"\""#);
    let response = format!(
        "charset=utf-8,username=\"{user}\",realm=\"{realm}\",nonce=\"{nonce}\",nc=00000001,\
         cnonce=\"{cnonce}\",digest-uri=\"{uri}\",response={},qop=auth",
        sign("AUTHENTICATE")
    );
    Some((response, format!("rspauth={}", sign(""))))
}

fn latin1_if_it_fits(text: &str) -> Cow<'_, [u8]> {
    let narrow: Result<Vec<_>, _> = text.chars().map(u8::try_from).collect();
    narrow.map_or(text.as_bytes().into(), Cow::Owned)
}

/// The MD5 of `bytes`, as text.
fn hex(bytes: &[u8]) -> String {
    format!("{:032x}", u128::from_be_bytes(Md5::digest(bytes).into()))
}

#[cfg(test)]
mod tests {
    #[test]
    fn the_example_of_the_rfc_comes_out() {
        let challenge = r#"realm="elwood.innosoft.com",nonce="OA6MG9tEQGm2hh",qop="auth",charset=utf-8"#;
        let (response, proof) =
            super::respond_with(challenge, "chris", "secret", "OA6MHXh6VqTrRk", "imap/elwood.innosoft.com")
                .unwrap();
        assert!(response.contains(",response=d388dad90d4bbd760a152321f2143af7,"), "{response}");
        assert_eq!(proof, "rspauth=ea40f60335c427b5527b84dbabcdfffd");
        assert_eq!(super::respond("", "chris", "secret"), None);
    }
}
