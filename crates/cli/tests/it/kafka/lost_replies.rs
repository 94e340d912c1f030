//! What a caller is told when the broker does as asked, and its reply is lost.

use std::time::Duration;

use keyfold::{Candidate, ErrorKind, Settings};
use keyfold_broker::{Peer, Proxy, Request, shared_address};

use super::{Topic, open, rows, wait_until};

#[track_caller]
fn assert_in_doubt<T: std::fmt::Debug>(outcome: keyfold::Result<T>) {
    let error = outcome.unwrap_err();
    assert_eq!(error.kind(), ErrorKind::UnknownOutcome, "{error}");
    assert!(!error.to_string().contains("refused"), "{error}");
}

#[test]
fn a_commit_that_is_retried_after_a_takeover_is_not_called_refused() {
    let (topic, proxy) = (Topic::new(1, &[]), Proxy::start(&shared_address()));
    // With so long a lease, no renewal is committed during the test.
    let candidate = Candidate::new(&topic.name, "a").lease(Duration::from_secs(600));
    let leader = open(&proxy.address()).elector(&candidate).unwrap().acquire().unwrap();
    let table = leader.table(&topic.name).unwrap();
    let take_over = || Peer::fence(&topic.name);
    let outcome = proxy.losing_reply(Request::EndTxn, || table.put("k", "1"), take_over);
    assert_eq!(rows(&topic.fold()), "k=1");
    assert_in_doubt(outcome);
    assert!(!leader.is_leading());
    assert_eq!(table.put("k", "2").unwrap_err().kind(), ErrorKind::Fenced);
}

#[test]
fn a_create_or_drop_that_is_not_answered_is_in_doubt() {
    let (topic, proxy) = (Topic::unmade(), Proxy::start(&shared_address()));
    let store = open(&proxy.address());
    let exists = || open(&shared_address()).table_names().unwrap().contains(&topic.name);
    let create = || store.create(&topic.name, &Settings::default());
    assert_in_doubt(proxy.losing_reply(Request::CreateTopics, create, || wait_until(exists)));
    let gone = || wait_until(|| !exists());
    assert_in_doubt(proxy.losing_reply(Request::DeleteTopics, || store.drop_table(&topic.name), gone));
}
