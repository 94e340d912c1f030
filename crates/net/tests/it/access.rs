//! Tokens, TLS and the read-only default.

use std::path::Path;

use keyfold_log::Settings;
use keyfold_net::{Client, ClientOptions, ServerOptions, TlsIdentity};
use keyfold_rows::Filter;
use keyfold_table::{ErrorKind, ReplaceOptions, Result, Rows};

use crate::harness::{PATIENCE, Scene, connect, writable};
use crate::raw::Raw;

pub(crate) const READ: &str = "the-token-for-reading";
pub(crate) const WRITE: &str = "the-token-for-writing";

pub(crate) fn with_tokens() -> ServerOptions {
    ServerOptions { read_token: READ.parse().ok(), write_token: WRITE.parse().ok(), ..writable() }
}

/// Writes `NAME.pem` and `NAME.key`, which are good for `host`.
pub(crate) fn certify(folder: &Path, name: &str, host: &str) -> TlsIdentity {
    let made = rcgen::generate_simple_self_signed([host.to_owned()]).unwrap();
    let [chain, key] = ["pem", "key"].map(|extension| folder.join(name).with_extension(extension));
    std::fs::write(&chain, made.cert.pem()).unwrap();
    std::fs::write(&key, made.signing_key.serialize_pem()).unwrap();
    TlsIdentity::from_pem_files(chain, key).unwrap()
}

fn with_token(url: &str, token: &str) -> Result<Client> {
    Client::connect_blocking(url, &ClientOptions { token: token.parse().ok(), ..ClientOptions::default() })
}

fn assert_cannot_write(client: &Client, advice: &str) {
    let table = client.table("t").unwrap();
    let refusals = [
        table.put("k", "1").wait().err(),
        table.put("k", vec![0; 17 << 20]).wait().err(),
        table.replace(Rows::from_pairs([("k", "1")]), ReplaceOptions::default()).wait().err(),
        table.expire().wait().err(),
        table.compact().wait().err(),
        client.create("u", &Settings::default()).wait().err(),
        client.drop_table("t").wait().err(),
    ];
    for refusal in refusals.map(Option::unwrap) {
        assert!(refusal.kind() == ErrorKind::Denied && refusal.to_string().contains(advice), "{refusal}");
    }
    assert_eq!(table.get("k").wait(), Ok(None));
}

#[test]
fn a_server_is_read_only_unless_told_otherwise() {
    let scene = Scene::with(ServerOptions { listen: writable().listen, ..ServerOptions::default() });
    assert_cannot_write(&connect(&scene.server.url()), "start it as writable");
}

#[test]
fn reading_and_writing_have_separate_tokens() {
    let scene = Scene::with(with_tokens());
    let url = scene.server.url();
    for stranger in ["", "a-token-of-another-server"] {
        assert_eq!(with_token(&url, stranger).unwrap_err().kind(), ErrorKind::Denied);
    }
    assert_cannot_write(&with_token(&url, READ).unwrap(), "write token");
    let table = with_token(&url, WRITE).unwrap().store().table("t").unwrap();
    table.put("k", "1").unwrap();
    assert_eq!(table.get("k").unwrap().unwrap(), "1");
}

#[test]
fn nothing_is_served_before_a_good_hello() {
    let scene = Scene::with(with_tokens());
    let hellos: [(u8, &[u8], _); 4] = [
        (0x06, b"", ErrorKind::Invalid),
        (0x01, b"keyfold\x01\x00", ErrorKind::Denied),
        (0x01, b"keyfold\x02 from the future", ErrorKind::Unsupported),
        (0x01, &[0; 2000], ErrorKind::Invalid),
    ];
    for (kind, body, refusal) in hellos {
        let mut raw = Raw::connect(scene.server.address());
        raw.send(kind, 0, body);
        raw.send(0x06, 1, b"");
        assert_eq!(raw.failure().0, refusal);
        raw.expect_end();
    }
    assert_eq!(scene.server.stats().requests, 0);
}

#[test]
fn a_client_whose_token_is_withdrawn_is_told() {
    let (scene, strict) = (Scene::new(), Scene::with(with_tokens()));
    let cache = scene.remote().cache(Filter::all()).wait().unwrap();
    scene.relay.switch(Some(strict.server.address()));
    assert_eq!(cache.until(|_| false).wait_timeout(PATIENCE).unwrap_err().kind(), ErrorKind::Denied);
}

#[test]
fn no_table_name_leaves_the_store() {
    let scene = Scene::new();
    let mut raw = Raw::admitted(scene.server.address());
    for name in ["..", "../t", "/t", "a\0b", ""] {
        for (kind, rest) in [(0x10, &b"k"[..]), (0x12, b"\0\x02k\x021"), (0x1c, b"\0\0\0\0"), (0x1d, b"")] {
            raw.send(kind, 1, &[&[name.len() as u8], name.as_bytes(), rest].concat());
            assert!(raw.failure().1.contains("is not a table name"));
        }
    }
}

#[test]
fn a_client_verifies_the_certificate_and_its_name() {
    let folder = tempfile::tempdir().unwrap();
    let serve = |name, host| {
        Scene::with(ServerOptions { tls: Some(certify(folder.path(), name, host)), ..writable() })
    };
    let (right, misnamed) = (serve("right", "127.0.0.1"), serve("misnamed", "example.com"));
    let trusting = |url: &str, authority: Option<&str>| {
        let ca_file = authority.map(|name| folder.path().join(name));
        Client::connect_blocking(url, &ClientOptions { ca_file, ..ClientOptions::default() })
    };
    let table = trusting(&right.server.url(), Some("right.pem")).unwrap().store().table("t").unwrap();
    table.put("k", vec![7; 3 << 20]).unwrap();
    assert!(table.get("k").unwrap().unwrap() == vec![7; 3 << 20]);

    for (scene, authority) in
        [(&right, None), (&right, Some("misnamed.pem")), (&misnamed, Some("misnamed.pem"))]
    {
        let refusal = trusting(&scene.server.url(), authority).unwrap_err();
        assert!(
            refusal.kind() == ErrorKind::Denied && refusal.to_string().contains("ClientOptions::ca_file"),
            "{refusal}"
        );
    }
    let in_the_clear = trusting(&format!("tcp://{}", right.server.address()), None).unwrap_err();
    assert!(in_the_clear.to_string().contains("tls://"), "{in_the_clear}");
    let plain = Scene::new();
    let needless = trusting(&format!("tls://{}", plain.server.address()), Some("right.pem")).unwrap_err();
    assert!(needless.to_string().contains("tcp://"), "{needless}");
    assert!(
        TlsIdentity::from_pem_files(folder.path().join("right.pem"), folder.path().join("misnamed.key"))
            .is_err()
    );
}
