//! A broker that asks for SASL and checks rights.

use keyfold::{Candidate, ErrorKind, OpenOptions, Result, Settings, Store};
use keyfold_broker::{Broker, Peer, Proxy, Request, Setup, free_port, java};

use super::{rows, wait_until};

const PROPERTIES: &str = "authorizer.class.name=org.apache.kafka.metadata.authorizer.StandardAuthorizer
super.users=User:ANONYMOUS
sasl.enabled.mechanisms=PLAIN
listener.name.sasl_plaintext.plain.sasl.jaas.config=\
org.apache.kafka.common.security.plain.PlainLoginModule required user_app=\"Hunter2\";";

/// A broker whose topics `t` and `u` hold `a=1`, and the address at which the user `app` has no rights yet.
fn guarded_broker() -> (Broker, String) {
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let listener = Some(format!("SASL_PLAINTEXT://{address}"));
    let broker =
        Broker::start(&Setup { listener, properties: PROPERTIES.into(), ..Setup::default() }).unwrap();
    let peer = Peer::new(&broker.address(), &[]);
    for topic in ["t", "u"] {
        peer.create(topic, 1, &[]);
        peer.put(topic, "a", "1");
    }
    (broker, address)
}

fn add_rule(broker: &Broker, effect: &str, rule: &str) {
    let mut acls = java("org.apache.kafka.tools.AclCommand").unwrap();
    acls.args([
        "--bootstrap-server",
        &broker.address(),
        "--add",
        &format!("--{effect}-principal"),
        "User:app",
    ]);
    assert!(acls.args(rule.split(' ')).output().unwrap().status.success());
}

fn log_in(address: &str, password: &str) -> Result<Store> {
    let mut options = OpenOptions::default();
    options.kafka.cache = None;
    for setting in ["security.protocol=SASL_PLAINTEXT", "sasl.mechanism=PLAIN", "sasl.username=app"] {
        options.kafka.client.assign(setting)?;
    }
    options.kafka.client.set("sasl.password", password)?;
    options.open(format!("kafka://{address}"))
}

#[track_caller]
fn assert_denied<T>(outcome: Result<T>, words: &str) {
    let error = outcome.err().expect("an error");
    assert!(error.kind() == ErrorKind::Denied && error.to_string().contains(words), "{error:?}");
}

#[test]
fn a_refusal_names_the_right_or_the_setting_that_is_missing() {
    let (broker, address) = guarded_broker();
    let allow = |rule| add_rule(&broker, "allow", rule);
    let without_sasl = keyfold::open(format!("kafka://{address}")).err().unwrap().to_string();
    assert!(without_sasl.contains("SASL") && without_sasl.contains("security.protocol"), "{without_sasl}");
    assert_denied(log_in(&address, "Hunter3"), "Authentication failed");

    let store = log_in(&address, "Hunter2").unwrap();
    let get = |name| store.table(name)?.get("a");
    assert_denied(get("t"), "Describe and DescribeConfigs");

    allow("--topic * --operation Describe --operation DescribeConfigs");
    allow("--topic t --topic __coordination_state --operation Read");
    wait_until(|| get("t").is_ok());
    let table = store.table("t").unwrap();
    let lead = || store.elector(&Candidate::new("role", "a"))?.acquire();
    assert_denied(get("u"), "Read on the topic");
    assert_denied(table.put("b", "2"), "Write on the topic");
    assert_denied(store.create("new", &Settings::default()), "Create on the topic");
    assert_denied(store.drop_table("t"), "Delete on the topic");
    assert_denied(lead(), "Create on the topic");

    // With the right to write any topic, a producer is given an id, and fails later.
    allow("--topic __coordination_state --operation Create --operation Write");
    assert_denied(table.put("b", "2"), "Write on the topic");
    assert_denied(lead(), "Write on the transactional id");

    allow("--transactional-id role --operation Write");
    let fenced = lead().unwrap().table("t").unwrap();
    assert_denied(fenced.put("b", "2"), "Write on the topic");

    allow("--topic t --operation Write");
    wait_until(|| table.put("b", "2").is_ok());
    fenced.put("c", "3").unwrap();
    assert_eq!(rows(&table), "a=1 b=2 c=3");
}

#[test]
fn a_reader_needs_no_right_to_the_catalogue_and_a_writer_does() {
    let (broker, address) = guarded_broker();
    add_rule(&broker, "allow", "--topic t --operation All");
    let table = || log_in(&address, "Hunter2")?.table("t");
    wait_until(|| table().and_then(|table| table.get("a")).is_ok());
    super::open(&broker.address()).table("t").unwrap().create_index("by_n", ["n"]).unwrap();
    assert_eq!((rows(&table().unwrap()), table().unwrap().info().unwrap().rows), ("a=1".into(), 1));
    assert_denied(table().unwrap().put("b", "2"), "Grant Read, Describe and DescribeConfigs");

    add_rule(&broker, "allow", "--topic __catalogue --operation Describe --operation DescribeConfigs");
    assert_eq!(rows(&table().unwrap()), "a=1");
    assert_denied(table().unwrap().put("b", "2"), "cannot read the catalogue");

    add_rule(&broker, "allow", "--topic __catalogue --operation Read");
    wait_until(|| table().unwrap().put("b", "2").is_ok());
    assert_denied(table().unwrap().drop_index("by_n"), "__catalogue");
}

#[test]
fn a_stored_record_whose_retry_is_denied_is_in_doubt() {
    let (broker, address) = guarded_broker();
    add_rule(&broker, "allow", "--topic * --operation All");
    let proxy = Proxy::start(&address);
    let table = log_in(&proxy.address(), "Hunter2").unwrap().table("t").unwrap();
    let revoke = || add_rule(&broker, "deny", "--topic t --operation Write");
    let error = proxy.losing_reply(Request::Produce, || table.put("b", "2"), revoke).unwrap_err();
    assert_eq!(rows(&super::open(&broker.address()).table("t").unwrap()), "a=1 b=2");
    assert_eq!(error.kind(), ErrorKind::UnknownOutcome, "{error}");
}
