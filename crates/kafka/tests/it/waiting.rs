//! Calls that wait for brokers: they say so, can be interrupted, and fail together in an outage.

use std::sync::{Arc, mpsc};
use std::time::{Duration, Instant};

use keyfold_broker::{Proxy, Request, shared_address, unique_name};
use keyfold_kafka::{KafkaOptions, KafkaStore};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Error, Log, LogStore, Receipt, Settings, Step};
use keyfold_runtime::CancelToken;

use crate::{assert_says, connect, with_settings};

const LONG: Duration = Duration::from_secs(60);

/// A new topic, reached through a proxy.
fn behind_proxy(options: KafkaOptions) -> (Proxy, KafkaStore, Arc<dyn Log>) {
    let proxy = Proxy::start(&shared_address());
    let store = KafkaStore::connect(&proxy.address(), options).unwrap();
    let log = store.create(&unique_name("log"), &Settings::default()).unwrap();
    (proxy, store, log)
}

#[test]
fn every_call_says_what_it_waits_for_and_can_be_cancelled() {
    let (mut options, (report, reports)) = (with_settings(&["socket.timeout.ms=60000"]), mpsc::channel());
    options.on_wait = Some(Arc::new(move |awaited| _ = report.send(awaited.to_owned())));
    let (proxy, store, log) = behind_proxy(options);
    let fence = store.acquire(&unique_name("role"), LONG).unwrap();
    let writers = [log.writer().unwrap(), fence.writer(&*log).unwrap()];
    let append = |at: usize| match writers[at].append(&batch("never=1")) {
        Err(AppendError::Refused(error)) => Some(error),
        other => panic!("{other:?}"),
    };
    let calls: [(&str, &dyn Fn() -> Option<Error>); 9] = [
        ("connect", &|| KafkaStore::connect(&proxy.address(), KafkaOptions::default()).err()),
        ("list the topics", &|| store.list().err()),
        ("describe the topic", &|| store.open(log.name()).err()),
        ("create the topic", &|| store.create(&unique_name("log"), &Settings::default()).err()),
        ("delete the topic", &|| store.remove(log.name()).err()),
        ("take the role", &|| store.acquire(&unique_name("role"), LONG).err()),
        ("reach the topic", &|| log.follow(None, None).err()),
        ("reach the topic", &|| append(0)),
        ("reach the topic", &|| append(1)),
    ];
    let mut tail = Tail::read(&*log, None).unwrap();
    proxy.while_silent(|| {
        reports.try_iter().for_each(drop);
        tail.follower.catch_up().unwrap();
        tail.run_until(|_, _| reports.try_recv().is_ok_and(|awaited| awaited.contains(log.name()))).unwrap();
        for (action, call) in calls {
            let error = CancelToken::new().timeout(Duration::from_millis(50)).run(call).unwrap();
            assert!(matches!(error, Error::Interrupted(_)), "{error}");
            assert_says(
                Err::<(), _>(error),
                &format!("waiting for Kafka at {}, to {action}", proxy.address()),
            );
        }
        reports.try_iter().for_each(drop);
        let token = CancelToken::new();
        std::thread::scope(|scope| {
            let listing = scope.spawn(|| token.run(|| store.list()));
            assert!(reports.recv_timeout(LONG).unwrap().ends_with("to list the topics"));
            token.cancel();
            assert_says(listing.join().unwrap(), "cancelled");
        });
    });
    writers.iter().for_each(|writer| _ = writer.append(&batch("k=1")).unwrap());
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "k=1 k=1");

    reports.try_iter().for_each(drop);
    log.report_wait(Some(12), "writing a checkpoint".into());
    assert_eq!(reports.try_recv().unwrap(), "process 12, which is writing a checkpoint");
}

#[test]
fn in_an_outage_calls_fail_together_and_a_follower_never_blocks() {
    let (proxy, store, log) = behind_proxy(with_settings(&["socket.timeout.ms=4000"]));
    let mut tail = Tail::read(&*log, None).unwrap();
    let mut dropped = Tail::read(&*log, None).unwrap();
    proxy.while_silent(|| {
        tail.follower.catch_up().unwrap();
        assert_eq!([tail.step().unwrap(), dropped.step().unwrap()], [Step::Idle, Step::Idle]);
        drop(dropped);
        assert!(matches!(tail.run_until(|_, _| false), Err(Error::Unavailable(_))));
        assert!(tail.follower.waiting_for().unwrap().ends_with("where no broker answers"));

        // One after another, these would take 144 s if each made its own attempt.
        let started = Instant::now();
        for _ in 0..12 {
            for error in [store.open(log.name()).err(), store.list().err(), tail.catch_up().err()] {
                assert!(matches!(error, Some(Error::Unavailable(_))), "{error:?}");
            }
        }
        assert!(started.elapsed() < Duration::from_secs(20));
    });
    connect(KafkaOptions::default())
        .open(log.name())
        .unwrap()
        .writer()
        .unwrap()
        .append(&batch("a=1"))
        .unwrap();
    let recovered = Instant::now();
    while tail.catch_up().is_err() {
        assert!(recovered.elapsed() < LONG);
        std::thread::sleep(Duration::from_millis(10));
    }
    assert_eq!((tail.text().as_str(), tail.follower.waiting_for()), ("a=1", None));
}

/// Cancels `append` once the broker has handled its `request`, and lets no answer through until it has returned.
fn assert_in_doubt(
    proxy: &Proxy,
    request: Request,
    append: impl FnOnce() -> Result<Receipt, AppendError> + Send,
) {
    let (token, (done, outcome)) = (CancelToken::new(), mpsc::channel());
    let call = || done.send(token.run(append)).unwrap();
    proxy.losing_reply(request, call, || {
        token.cancel();
        let outcome = outcome.recv_timeout(LONG).unwrap();
        assert!(matches!(outcome, Err(AppendError::Unknown(Error::Interrupted(_)))), "{outcome:?}");
    });
}

#[test]
fn an_append_that_is_interrupted_once_sent_is_of_unknown_outcome() {
    let (proxy, _, log) = behind_proxy(KafkaOptions::default());
    let writer = log.writer().unwrap();
    assert_in_doubt(&proxy, Request::Produce, || writer.append(&batch("a=1")));
    writer.append(&batch("a=2")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1 a=2");
}

#[test]
fn a_leader_goes_on_after_an_interrupted_write_or_commit() {
    let (proxy, store, log) = behind_proxy(KafkaOptions::default());
    let fence = store.acquire(&unique_name("role"), LONG).unwrap();
    let writer = fence.writer(&*log).unwrap();
    assert_in_doubt(&proxy, Request::Produce, || writer.append(&batch("aborted=1")));
    writer.append(&batch("a=1")).unwrap();
    assert_in_doubt(&proxy, Request::EndTxn, || writer.append(&batch("committed=1")));
    writer.append(&batch("b=1")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1 committed=1 b=1");
}
