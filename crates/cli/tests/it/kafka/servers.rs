//! Servers over a topic.

use keyfold::Batch;
use keyfold_broker::free_port;

use super::{Topic, first_rows, wait_until};

#[test]
fn killing_a_server_moves_its_clients_with_no_snapshot_and_no_lost_change() {
    let topic = Topic::new(3, &[]);
    let (table, mut still) = (topic.fold(), Batch::new());
    (0..100).for_each(|number| _ = still.put(format!("still/{number}"), "1"));
    (0..10).for_each(|number| _ = still.put(format!("doomed/{number}"), "1"));
    table.write(&still).unwrap();
    let ports = [(); 2].map(|()| free_port().unwrap().to_string());
    let serve = |port: &str| {
        let server = topic.cli.start(&["serve", "--listen", port, "--cache", port]);
        assert_eq!(server.event()["event"], "listening");
        server
    };
    // The second starts late, so the client is sure to be on the first.
    let mut first = Some(serve(&ports[0]));
    let both = format!("tcp://127.0.0.1:{},127.0.0.1:{}", ports[0], ports[1]);
    let watch = topic.cli.start(&["watch", &topic.name, "--store", &both]);
    let mut cache = first_rows(&watch);
    let _second = serve(&ports[1]);

    for number in 0..200 {
        let mut batch = Batch::new();
        batch.put(format!("new/{number}"), "1").put("counter", number.to_string());
        if number % 20 == 0 {
            batch.delete(format!("doomed/{}", number / 20));
        }
        table.write(&batch).unwrap();
        first.take_if(|_| number == 100);
    }

    let rows = topic.cli.json(&["scan", &topic.name]);
    let wanted = rows.iter().map(|row| (row["key"].to_string(), row["value"].clone())).collect();
    assert_eq!(rows.len(), 301);
    while cache != wanted {
        for event in watch.batch().0 {
            let key = event["key"].to_string();
            assert!(event["event"] != "reset" && !key.contains("still"), "a new snapshot: {event}");
            match event.get("value") {
                Some(value) => cache.insert(key, value.clone()),
                None => cache.remove(&key),
            };
        }
    }
}

#[test]
fn a_server_deletes_a_topic_only_if_it_was_started_for_that() {
    let topic = Topic::new(1, &[]);
    topic.put("a", "1");
    let drop_through = |flags: &[&str]| {
        let server = topic.cli.start(&[&["serve", "--writable", "--listen", "0"], flags].concat());
        topic.cli.run(&["drop", &topic.name, "--yes", "--store", server.event()["address"].as_str().unwrap()])
    };
    let refused = drop_through(&[]);
    assert!(refused.code == Some(2) && refused.stderr.contains("allows dropping topics"), "{refused:?}");
    assert_eq!(topic.scan(&[]), "a=1");
    assert_eq!(drop_through(&["--allow-drop-topics"]).code, Some(0));
    wait_until(|| topic.cli.run(&["scan", &topic.name]).stderr.contains("there is no table"));
}

#[test]
fn a_condition_that_kafka_refuses_makes_no_topic() {
    let topic = Topic::unmade();
    assert!(topic.cli.fails(2, &["put", &topic.name, "a", "1", "--if-absent"]).contains("fenced writer"));
    assert!(topic.cli.fails(2, &["scan", &topic.name]).contains("there is no table"));
}
