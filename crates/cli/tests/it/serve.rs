//! `keyfold serve`, and commands that go through it.

use std::fs::Permissions;
use std::io::Write;
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Command;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::derived::{note_with, start_job};
use crate::harness::{Cli, Running};

const READ: &str = "the-token-for-reading";
const WRITE: &str = "the-token-for-writing";

/// The server, and its address.
fn serve(command: Command) -> (Running, String) {
    serve_on(command, "0")
}

fn serve_on(mut command: Command, port: &str) -> (Running, String) {
    command.args(["--listen", port]);
    let server = Running::start(command);
    let address = server.event()["address"].as_str().unwrap().into();
    (server, address)
}

/// The tests of these modules take their store from the environment where they can.
#[test]
fn every_table_command_works_through_a_server() {
    let cli = Cli::on_directory();
    let (_server, address) = serve(cli.command(&["serve", "--writable"]));
    let mut tests = Command::new(std::env::current_exe().unwrap());
    tests.args([
        "tables::",
        "watch::",
        "import::",
        "nightly_file::",
        "group::",
        "filters::",
        "events::",
        "derived::",
        "sql::",
        "--skip",
        "kafka::",
    ]);
    let output = tests.env("KEYFOLD_TEST_STORE", &address).output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stdout));
    assert!(cli.json(&["tables"]).len() > 3, "they did use the server");
}

#[test]
fn conditions_history_and_expiry_work_through_a_server() {
    let cli = Cli::on_directory();
    let (_server, address) = serve(cli.command(&["serve", "--writable"]));
    let remote = |args: &[&'static str]| [&["--store", &address[..]], args].concat();
    cli.ok(&remote(&["put", "flags", "beta", "off", "--if-absent"]));
    cli.fails(1, &remote(&["put", "flags", "beta", "on", "--if-absent"]));
    cli.ok(&["put", "flags", "beta", "on", "--if-version", "0"]);
    for read in [&["history", "flags", "beta"][..], &["get", "flags", "beta", "--meta"]] {
        assert_eq!(cli.ok(&remote(read)), cli.ok(read));
    }

    cli.ok(&remote(&["create", "devices", "--ttl", "3s"]));
    let watch = cli.start(&remote(&["watch", "devices"]));
    watch.batch();
    cli.ok(&remote(&["put", "devices", "a", "up"]));
    assert_eq!(watch.changes().len(), 1);
    assert_eq!(watch.changes(), [json!({"event": "remove", "key": "a", "old": "up", "cause": "expired"})]);

    assert_eq!(cli.ok(&remote(&["roles"])), "");
    for local_only in [&["elect", "r", "--member", "m"][..], &["serve", "--listen", "0"]] {
        assert!(cli.fails(2, &remote(local_only)).contains("through a server"));
    }
}

#[test]
fn a_watch_moves_to_another_server_when_one_is_terminated() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    let [(mut first, one), (_second, other)] = [(); 2].map(|()| serve(cli.command(&["serve"])));
    let watch = cli.start(&["watch", "t", "--store", &format!("{one},{other}")]);
    assert_eq!(watch.batch().0.len(), 1);
    kill_process(Pid::from_child(&first.child), Signal::TERM).unwrap();
    assert!(first.child.wait().unwrap().success());
    cli.ok(&["put", "t", "b", "2"]);
    let changes = watch.changes();
    assert!(changes.len() == 1 && changes[0]["key"] == "b", "{changes:?}");
}

#[test]
fn tokens_come_from_files_and_the_environment() {
    let cli = Cli::on_directory();
    std::fs::write(cli.folder().join("write.token"), format!("{WRITE}\n")).unwrap();
    let mut command = cli.command(&["serve", "--writable", "--write-token-file", "write.token"]);
    command.env("KEYFOLD_READ_TOKEN", READ);
    let (_server, address) = serve(command);

    assert!(cli.fails(2, &["tables", "--store", &address]).contains("--token-file"));
    cli.ok(&["put", "t", "k", "1", "--store", &address, "--token-file", "write.token"]);
    let as_reader =
        |args: &[&str]| cli.command(args).args(["--store", &address]).env("KEYFOLD_TOKEN", READ).output();
    assert_eq!(as_reader(&["get", "t", "k"]).unwrap().stdout, b"1\n");
    let refused = as_reader(&["delete", "t", "k"]).unwrap();
    assert_eq!(refused.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&refused.stderr).contains("--token-file"), "{refused:?}");
}

#[test]
fn a_mass_removal_through_a_server_asks_for_yes() {
    let cli = Cli::on_directory();
    let (_server, address) = serve(cli.command(&["serve", "--writable"]));
    let import = |input, more: &[&str]| {
        cli.pipe(input, &[&["import", "t", "-", "--replace", "--store", &address], more].concat())
    };
    assert_eq!(import("id\na\nb\nc\n", &["--key", "id"]).code, Some(0));
    let events =
        concat!(r#"{"event":"insert","key":"a","value":1}"#, "\n", r#"{"event":"ready","position":""}"#);
    for refused in [import("id\na\n", &["--key", "id"]), import(events, &[])] {
        assert!(
            refused.stderr.contains("remove 2 of 3 rows. Nothing was written; confirm with --yes if"),
            "{refused:?}"
        );
    }
    assert_eq!(cli.json(&["scan", "t"]).len(), 3);
}

#[test]
fn an_address_that_others_can_reach_needs_tokens_and_tls() {
    // No machine has this address, so nothing could listen on it even if the check were missing.
    for flag in ["--listen", "--http"] {
        let refusal = Cli::on_directory().fails(2, &["serve", flag, "192.0.2.1:0"]);
        assert!(refusal.contains("--read-token-file") && refusal.contains("--tls-cert"), "{refusal}");
    }
}

#[test]
fn a_table_that_cannot_be_read_does_not_hide_the_others_from_http() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "bad", "1", "not an event"]);
    cli.ok(&["put", "good", r#"{"id":1}"#, r#"{"op":"c","before":null,"after":{"id":1}}"#]);
    let server = cli.start(&["serve", "--envelope", "debezium", "--listen", "0", "--http", "0"]);
    let answer = http_get(server.event()["http"].as_str().unwrap(), "/tables");
    assert!(answer.starts_with("HTTP/1.0 200"), "{answer}");
    assert!(answer.contains(r#"{"table":"bad","error":"cannot read"#), "{answer}");
    assert!(answer.contains(r#"{"table":"good","rows":1,"#), "{answer}");
}

fn http_get(url: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(url.strip_prefix("http://").unwrap()).unwrap();
    write!(socket, "GET {path} HTTP/1.0\r\n\r\n").unwrap();
    std::io::read_to_string(socket).unwrap()
}

#[test]
#[ignore = "needs root, to run commands as other users, and curl"]
fn as_root_a_server_with_no_token_admits_only_its_own_user_and_root() {
    const OWNER: u32 = 61_001;
    const STRANGER: u32 = 61_002;
    let cli = Cli::on_directory();
    // The others may not be able to reach the build's folder.
    let binary = cli.folder().join("keyfold");
    std::fs::copy(env!("CARGO_BIN_EXE_keyfold"), &binary).unwrap();
    std::fs::set_permissions(cli.folder(), Permissions::from_mode(0o777)).unwrap();
    let command = |user, program: &Path, args: &[&str]| {
        let mut command = Command::new(program);
        command.args(args).current_dir(cli.folder()).env_remove("KEYFOLD_STORE").uid(user).gid(user);
        command
    };
    assert!(command(OWNER, &binary, &["put", "t", "k", "secret"]).status().unwrap().success());

    for (flags, admits_strangers) in [(&[][..], false), (&["--allow-local-users"], true)] {
        let serve = [&["serve", "--listen", "0", "--http", "0"], flags].concat();
        let server = Running::start(command(OWNER, &binary, &serve));
        let listening = server.event();
        let [address, http] = ["address", "http"].map(|name| listening[name].as_str().unwrap());
        for (user, is_admitted) in [(0, true), (OWNER, true), (STRANGER, admits_strangers)] {
            let get = command(user, &binary, &["get", "t", "k", "--store", address]);
            let curl = command(user, "curl".as_ref(), &["-s", &format!("{http}/tables/t/rows/k")]);
            for output in [get, curl].map(|mut client| client.output().unwrap()) {
                let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
                assert!(
                    said.contains(if is_admitted { "secret" } else { "allow all local users" }),
                    "{user}: {said}"
                );
            }
        }
    }
}

#[test]
fn a_derived_table_outlasts_a_restart_of_its_server() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "source", "a", r#"{"id":"a"}"#]);
    let (server, address) = serve(cli.command(&["serve", "--writable"]));
    let job =
        start_job(&cli, &["SELECT id FROM source", "--into", "copy", "--key", "id", "--store", &address]);
    note_with(&job, "1 added");
    drop(server);
    cli.ok(&["put", "source", "b", r#"{"id":"b"}"#]);
    let _server = serve_on(cli.command(&["serve", "--writable"]), address.rsplit(':').next().unwrap());
    note_with(&job, "1 added, 0 changed, 0 removed, 1 unchanged");
}
