//! Brokers that are guarded, silent, gone or damaged. Each test brings its own.

use std::net::TcpListener;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use keyfold_broker::{Broker, Peer, Setup, free_port};
use keyfold_kafka::KafkaStore;
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Batch, COORDINATION_LOG, Error, LogStore, Settings, Writer};
use keyfold_runtime::CancelToken;

use crate::{assert_says, with_settings};

#[test]
fn a_broker_that_never_answers_is_an_error() {
    let silent = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = silent.local_addr().unwrap().to_string();
    let connected = KafkaStore::connect(&address, with_settings(&["socket.timeout.ms=500"]));
    assert!(matches!(&connected, Err(Error::Unavailable(_))));
    assert_says(connected, &address);
}

#[test]
fn a_bad_setting_is_named_without_its_value() {
    let unused = TcpListener::bind("127.0.0.1:0").unwrap();
    for name in ["sasl.pasword", "security.protocol", "linger.ms", "debug", "sasl.jaas.config"] {
        let options = with_settings(&[&format!("{name}=Hunter2,Hunter3")]);
        let message = KafkaStore::connect(&unused.local_addr().unwrap().to_string(), options).err().unwrap();
        assert!(
            message.to_string().contains(name) && !format!("{message:?}").contains("Hunter"),
            "{message}"
        );
    }
}

#[test]
fn tls_and_sasl_let_in_only_the_right_password_and_certificate() {
    let folder = tempfile::tempdir().unwrap();
    for arguments in
        ["-genkeypair -keyalg EC -dname CN=broker -ext SAN=ip:127.0.0.1", "-exportcert -rfc -file broker.pem"]
    {
        let mut keytool = Command::new("keytool");
        keytool.args(arguments.split(' ')).args(["-keystore", "broker.p12", "-storepass", "for-a-test"]);
        assert!(keytool.current_dir(&folder).output().unwrap().status.success());
    }
    let address = format!("127.0.0.1:{}", free_port().unwrap());
    let properties = format!(
        "ssl.keystore.location={}\nssl.keystore.password=for-a-test\nsasl.enabled.mechanisms=PLAIN\n\
         listener.name.sasl_ssl.plain.sasl.jaas.config=\
         org.apache.kafka.common.security.plain.PlainLoginModule required user_app=\"Hunter2\";",
        folder.path().join("broker.p12").display()
    );
    let listener = Some(format!("SASL_SSL://{address}"));
    let _broker = Broker::start(&Setup { listener, properties, ..Setup::default() }).unwrap();
    let trust = format!("ssl.ca.location={}", folder.path().join("broker.pem").display());
    let connect = |more: &[&str]| {
        let sasl = ["security.protocol=SASL_SSL", "sasl.mechanism=PLAIN", "sasl.username=app"];
        KafkaStore::connect(
            &address,
            with_settings(&[&sasl, &["socket.timeout.ms=60000"][..], more].concat()),
        )
    };

    let log = connect(&[&trust, "sasl.password=Hunter2"]).unwrap().create("t", &Settings::default()).unwrap();
    log.writer().unwrap().append(&batch("a=1")).unwrap();
    assert_eq!(Tail::read(&*log, None).unwrap().text(), "a=1");
    let refusal = connect(&[&trust, "sasl.password=Hunter3"]).err().unwrap().to_string();
    assert!(refusal.contains("Authentication failed") && !refusal.contains("Hunter"), "{refusal}");
    assert_says(connect(&["sasl.password=Hunter2"]), "certificate");
}

#[test]
fn damage_and_outages_are_errors_and_appends_say_what_is_known() {
    let mut broker = Broker::start(&Setup::default()).unwrap();
    // With so short a queue, a long batch is still on its way when the broker dies.
    let options = with_settings(&["message.timeout.ms=8000", "queue.buffering.max.messages=10"]);
    let store = KafkaStore::connect(&broker.address(), options).unwrap();

    let damaged = store.create("damaged", &Settings::default()).unwrap();
    let writer = damaged.writer().unwrap();
    ["a=first", "b=second", "c=third"].iter().for_each(|writes| _ = writer.append(&batch(writes)).unwrap());
    flip(&broker.data().join("damaged-0/00000000000000000000.log"), b"second");
    let failure = damaged.verify().unwrap_err();
    assert!(matches!(failure, Error::Damaged { offset: 1, .. }), "{failure}");

    let log = store.create("t", &Settings::default()).unwrap();
    let (writer, mut tail) = (log.writer().unwrap(), Tail::read(&*log, None).unwrap());
    let mut long = Batch::new();
    (0..100_000_u32).for_each(|key| _ = long.put(key.to_be_bytes(), ""));
    let cut_short = std::thread::scope(|scope| {
        let appending = scope.spawn(|| writer.append(&long));
        tail.run_until(|tail, _| !tail.commits.is_empty()).unwrap();
        broker.kill().unwrap();
        appending.join().unwrap()
    });
    assert!(matches!(cut_short, Err(AppendError::Unknown(_))), "{cut_short:?}");
    assert!(matches!(tail.run_until(|_, _| false), Err(Error::Unavailable(_))));
    assert!(matches!(tail.catch_up(), Err(Error::Unavailable(_))));
    assert!(matches!(log.follow(None, None), Err(Error::Unavailable(_))));
    assert!(matches!(writer.append(&batch("k=1")), Err(AppendError::Refused(Error::Unavailable(_)))));
}

fn flip(segment: &Path, marker: &[u8]) {
    let mut bytes = std::fs::read(segment).unwrap();
    let at = bytes.windows(marker.len()).position(|window| window == marker).unwrap();
    bytes[at] ^= 1;
    std::fs::write(segment, bytes).unwrap();
}

#[test]
fn readers_and_writers_outlive_the_loss_of_one_broker() {
    let first = Broker::start(&Setup::default()).unwrap();
    let mut second = first.add_node(2).unwrap();
    // Each client picks a broker at random to ask about topics, so some of these pick the one that dies.
    let connect =
        || KafkaStore::connect(&first.address(), with_settings(&["socket.timeout.ms=10000"])).unwrap();
    let stores = [(); 6].map(|()| connect());
    stores[0]
        .create("t", &Settings { partitions: Some(4), replicas: Some(2), ..Settings::default() })
        .unwrap();
    let logs = stores.map(|store| store.open("t").unwrap());
    let mut clients = logs.map(|log| (log.writer().unwrap(), Tail::read(&*log, None).unwrap()));
    let write = |writer: &dyn Writer| writer.append(&batch("a=1 b=1 c=1 d=1 e=1 f=1")).unwrap();
    clients.iter().for_each(|(writer, _)| _ = write(&**writer));
    second.kill().unwrap();
    std::thread::scope(|scope| {
        for (writer, _) in &clients {
            let writer = &**writer;
            scope.spawn(move || write(writer));
        }
    });
    for (_, tail) in &mut clients {
        assert!((0..10).any(|_| tail.catch_up().is_ok()));
        assert_eq!((tail.records().count(), tail.resets.len()), (72, 0));
    }
}

#[test]
fn callers_with_short_deadlines_outlive_the_loss_of_one_broker() {
    let first = Broker::start(&Setup::default()).unwrap();
    // No request times out by itself.
    let connect =
        || KafkaStore::connect(&first.address(), with_settings(&["socket.timeout.ms=300000"])).unwrap();
    connect().create("t", &Settings::default()).unwrap();
    let mut second = first.add_node(2).unwrap();
    // Each client picks a broker at random to ask about topics, so some of these pick the one that dies.
    let stores = [(); 10].map(|()| connect());
    stores.iter().for_each(|store| _ = store.open("t").unwrap());
    second.kill().unwrap();
    for store in &stores {
        let opens =
            |_| CancelToken::new().timeout(Duration::from_millis(500)).run(|| store.open("t")).is_ok();
        assert!((0..60).any(opens));
    }
}

#[test]
fn roles_are_kept_on_as_many_as_three_brokers_whatever_the_default() {
    let first = Broker::start(&Setup::default()).unwrap();
    let (peer, mut others) = (Peer::new(&first.address(), &[]), Vec::new());
    for (brokers, in_sync) in [(2, "1"), (3, "2")] {
        others.push(first.add_node(brokers).unwrap());
        let store =
            KafkaStore::connect(&first.address(), with_settings(&["socket.timeout.ms=30000"])).unwrap();
        let Settings { partitions, replicas, .. } = store.coordination_log().unwrap().settings();
        assert_eq!((partitions, replicas), (Some(16), Some(brokers)));
        assert_eq!(peer.setting(COORDINATION_LOG, "min.insync.replicas"), in_sync);
        store.remove(COORDINATION_LOG).unwrap();
    }
}
