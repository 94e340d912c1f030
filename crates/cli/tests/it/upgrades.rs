//! A store of format version 1 is upgraded only by a write that stores something.

use std::fs;
use std::path::PathBuf;
use std::process::Command;

use keyfold::{Commit, Condition, ErrorKind, Server, ServerOptions};

use crate::harness::Cli;

const VERSION_1: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/../../xtask/checks/fixtures/version-1");

/// Its table `stock` has four rows, one of which is not a JSON object.
fn old_store() -> (Cli, PathBuf) {
    let cli = Cli::on_directory();
    let store = cli.folder().join("keyfold-data");
    assert!(Command::new("cp").arg("-R").arg(VERSION_1).arg(&store).status().unwrap().success());
    fs::write(cli.folder().join("same.jsonl"), cli.ok(&["scan", "stock"])).unwrap();
    fs::write(cli.folder().join("other.jsonl"), r#"{"key":"new","value":"1"}"#).unwrap();
    fs::write(cli.folder().join("empty.csv"), "id\n").unwrap();
    (cli, store)
}

fn is_upgraded(store: &std::path::Path) -> bool {
    fs::read(store.join("keyfold-store")).unwrap() != fs::read(format!("{VERSION_1}/keyfold-store")).unwrap()
}

fn words(command: &str) -> Vec<&str> {
    command.split(',').collect()
}

#[test]
fn a_command_that_stores_nothing_upgrades_nothing() {
    let (cli, store) = old_store();
    let options =
        ServerOptions { listen: "127.0.0.1:0".parse().unwrap(), writable: true, ..Default::default() };
    let server = Server::start(keyfold::open(&store).unwrap(), options).unwrap();
    for address in ["keyfold-data", &format!("tcp://{}", server.address())] {
        for (code, command) in [
            (1, "put,stock,k,v,--if-version,99"),
            (1, "put,missing,k,v,--if-version,99"),
            (1, "delete,stock,k,--if-version,99"),
            (0, "import,stock,empty.csv,--key,id"),
            (2, "import,stock,empty.csv,--key,id,--replace"),
            (0, "import,stock,same.jsonl,--format,rows,--replace"),
            (2, "import,stock,other.jsonl,--format,rows,--replace"),
            (2, "alter,stock,--column,n integer"),
            (2, "alter,stock,--add-column,n integer"),
            (0, "alter,stock,--no-columns"),
            (0, "alter,stock,--ttl,none"),
            (0, "alter,flags,--keep-history,7d"),
            (2, "create,stock,--column,n integer"),
            (2, "create,u,--column,n integer,--partitions,2"),
            (2, "index,drop,stock,missing"),
            (2, "drop,missing,--yes"),
            (2, "expire,stock"),
        ] {
            cli.fails(code, &[&["--store", address], &words(command)[..]].concat());
            assert!(!is_upgraded(&store), "{command} at {address}");
        }
    }
}

#[test]
fn a_command_that_stores_something_upgrades_and_takes_effect() {
    for (command, rows) in [
        ("put,stock,new,1,--if-absent", None),
        ("import,stock,other.jsonl,--format,rows,--replace,--yes", Some("1\n")),
        ("alter,stock,--ttl,1ms", Some("0\n")),
    ] {
        let (cli, store) = old_store();
        cli.ok(&words(command));
        assert!(is_upgraded(&store), "{command}");
        match rows {
            Some(rows) => assert_eq!(cli.ok(&["scan", "stock", "--count"]), rows),
            None => assert_eq!(cli.ok(&["get", "stock", "new"]), "1\n"),
        }
    }
}

#[test]
fn a_transaction_that_stores_nothing_upgrades_nothing() {
    let (_cli, path) = old_store();
    let store = keyfold::open(&path).unwrap();
    let mut commit = Commit::new();
    store.commit(commit.require("stock", Condition::absent("k"))).unwrap();
    commit.require("stock", Condition { key: b"j".into(), version: Some(99) });
    assert_eq!(store.commit(&commit).unwrap_err().kind(), ErrorKind::ConditionFailed);
    assert_eq!(store.commit(commit.put("stock", "k", "v")).unwrap_err().kind(), ErrorKind::ConditionFailed);
    assert!(!is_upgraded(&path));
    store.transaction(|tx| tx.put("stock", "k", "v")).unwrap();
    assert!(is_upgraded(&path));
}
