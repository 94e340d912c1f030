//! The catalogue on Kafka, where nothing can shut out a topic's writers.

use keyfold::table::IndexState;

use super::{Topic, wait_until};

#[test]
fn a_process_that_has_a_topic_open_takes_up_changes_to_the_catalogue() {
    let topic = Topic::new(2, &[("cleanup.policy", "compact")]);
    let (table, name) = (topic.fold(), &*topic.name);
    table.put("a", r#"{"n":1}"#).unwrap();
    topic.cli.ok(&["index", "create", name, "by_n", "n"]);
    let live = table.live().unwrap();
    wait_until(|| live.indexes().unwrap().iter().any(|index| index.state == IndexState::Ready));

    topic.cli.ok(&["alter", name, "--column", "n integer"]);
    assert!(table.put("b", "text").unwrap_err().to_string().contains("not a JSON object"));
    assert!(topic.cli.fails(2, &["alter", name, "--ttl", "1h"]).contains("conditional writes"));
    topic.cli.ok(&["alter", name, "--keep-history", "2d"]);
    for setting in ["min.compaction.lag.ms", "delete.retention.ms"] {
        assert_eq!(topic.peer.setting(name, setting), "172800000");
    }
}

#[test]
fn a_declaration_is_withdrawn_from_the_catalogue_if_a_misfit_lands_meanwhile() {
    let topic = Topic::new(1, &[("cleanup.policy", "compact")]);
    let table = topic.fold();
    table.put("a", r#"{"n":1}"#).unwrap();
    let other = topic.fold();
    let (declared, written) = std::thread::scope(|scope| {
        let declaring = scope.spawn(|| topic.cli.run(&["alter", &topic.name, "--column", "n integer"]));
        // Another program obeys no declaration, so only the second check of the rows can find its record.
        wait_until(|| other.definition().unwrap().schema.is_some());
        topic.put("b", "text");
        (declaring.join().unwrap(), table.definition().unwrap())
    });
    assert_eq!(declared.code == Some(0), written.schema.is_some(), "{declared:?}");
    assert!(declared.code == Some(0) || declared.stderr.contains(r#"row "b""#), "{declared:?}");
}
