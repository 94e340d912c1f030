//! `elect`, `roles` and `--role`, with real processes and signals, on any store that has fences.

use std::io::{Read, Write};
use std::process::Stdio;
use std::thread;
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Cli, PATIENCE, Running};

const KEYFOLD: &str = env!("CARGO_BIN_EXE_keyfold");
/// Ignores SIGTERM, as its child does, which adds to the file `beats` for as long as it lives.
const STUBBORN: &str = "trap '' TERM; (while echo >> beats; do sleep 0.02; done) & echo started; wait";
/// Says whether anything still adds to `beats`.
const LISTENER: &str =
    "n=$(wc -c < beats); sleep 0.5; [ $n = $(wc -c < beats) ] && echo alone || echo overlap";

fn elect(cli: &Cli, member: &str, lease: &str, script: Option<&str>) -> Running {
    let role = cli.name("role");
    let mut args = vec!["elect", &role, "--member", member, "--lease", lease];
    args.extend(script.into_iter().flat_map(|script| ["--", "sh", "-c", script]));
    cli.start(&args)
}

impl Running {
    pub(crate) fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.child), signal).unwrap();
    }

    /// Stops a leader just after a renewal. Frozen inside one, it would hold up the takeover on a directory.
    pub(crate) fn freeze(&self, cli: &Cli) {
        let deadline = || listed(cli).unwrap()["deadline"].as_i64().unwrap();
        let before = deadline();
        eventually(|| deadline() != before);
        thread::sleep(Duration::from_millis(100));
        self.signal(Signal::STOP);
    }

    /// The term that it comes to lead.
    #[track_caller]
    fn leads(&self) -> u64 {
        let event =
            std::iter::repeat_with(|| self.event()).find(|event| event["event"] != "waiting").unwrap();
        assert_eq!(event["event"], "leading");
        event["term"].as_u64().unwrap()
    }

    #[track_caller]
    fn waits_for(&self, leader: &str) {
        assert_eq!(self.event(), json!({"event": "waiting", "leader": leader}));
    }

    pub(crate) fn exit_code(&mut self) -> Option<i32> {
        eventually(|| self.child.try_wait().unwrap().is_some());
        self.child.wait().unwrap().code()
    }
}

#[track_caller]
pub(crate) fn eventually(mut is_so: impl FnMut() -> bool) {
    let start = Instant::now();
    while !is_so() {
        assert!(start.elapsed() < PATIENCE);
        thread::sleep(Duration::from_millis(20));
    }
}

/// The test's role as `roles` lists it, if it does.
fn listed(cli: &Cli) -> Option<serde_json::Value> {
    cli.json(&["roles"]).into_iter().find(|role| role["role"] == cli.name("role"))
}

fn has_roster(cli: &Cli, roster: &[&str]) -> bool {
    listed(cli).is_some_and(|role| role["roster"] == json!(roster))
}

#[test]
fn an_import_that_is_stopped_between_batches_and_replaced_writes_nothing_more() {
    let cli = Cli::on_any_store();
    let (role, table) = (cli.name("role"), cli.name("t"));
    let import = |member| {
        let fence = ["--role", &role, "--member", member, "--lease", "6s"];
        let mut command = cli.command(&["import", &table, "-", "--format", "jsonl", "--key", "k"]);
        command.args(fence).stdin(Stdio::piped()).stderr(Stdio::piped());
        Running::start(command)
    };
    let feed = |import: &mut Running, key: &str, by: &str| {
        writeln!(import.child.stdin.as_ref().unwrap(), "{}", json!({"k": key, "by": by})).unwrap();
    };
    let is_by = |key, by| cli.run(&["get", &table, key]).stdout.contains(&format!(r#""by":"{by}""#));

    let mut a = import("a");
    feed(&mut a, "shared", "a");
    eventually(|| is_by("shared", "a"));
    let mut b = import("b");
    feed(&mut b, "shared", "b");
    eventually(|| has_roster(&cli, &["a", "b"]));
    let c = elect(&cli, "c", "6s", None);
    c.waits_for("a");
    eventually(|| has_roster(&cli, &["a", "b", "c"]));

    a.freeze(&cli);
    c.waits_for("b");
    eventually(|| is_by("shared", "b"));

    feed(&mut a, "shared", "a");
    feed(&mut a, "late", "a");
    a.signal(Signal::CONT);
    assert_eq!(a.exit_code(), Some(2));
    let mut message = String::new();
    a.child.stderr.take().unwrap().read_to_string(&mut message).unwrap();
    assert!(message.contains(r#""a" lost its lease"#) && message.contains(&role), "{message}");

    drop(b.child.stdin.take());
    assert_eq!(b.exit_code(), Some(0));
    c.leads();
    let rows = cli.json(&["scan", &table]);
    assert_eq!(rows, [json!({"key": "shared", "value": {"k": "shared", "by": "b"}})]);
}

/// An import of standard input into the test's table, under its role.
fn feed(cli: &Cli, member: &str, options: &[&str]) -> Running {
    let (role, table) = (cli.name("role"), cli.name("t"));
    let mut command =
        cli.command(&["import", &table, "-", "--role", &role, "--member", member, "--lease", "6s"]);
    command.args(options).stdin(Stdio::piped()).stderr(Stdio::piped());
    Running::start(command)
}

impl Running {
    fn send(&self, text: impl AsRef<[u8]>) {
        self.child.stdin.as_ref().unwrap().write_all(text.as_ref()).unwrap();
    }

    /// Waits until it says that another member leads.
    fn stands_by(&mut self) {
        let bytes = std::iter::repeat_with(|| {
            let mut byte = [0];
            self.child.stderr.as_mut().unwrap().read_exact(&mut byte).unwrap();
            byte[0]
        });
        assert!(Vec::from_iter(bytes.take_while(|&byte| byte != b'\n')).starts_with(b"note: waiting"));
    }

    /// Ends its input, and gives its exit status and the rest of its standard error.
    fn finish(&mut self) -> (Option<i32>, String) {
        drop(self.child.stdin.take());
        (self.exit_code(), std::io::read_to_string(self.child.stderr.take().unwrap()).unwrap())
    }

    /// Sends `text`, and returns once it has been read: more blank lines follow than a pipe holds.
    fn send_until_read(&mut self, text: &str) {
        let (mut input, text) = (self.child.stdin.take().unwrap(), format!("{text}{}", "\n".repeat(4 << 20)));
        let sender = thread::spawn(move || input.write_all(text.as_bytes()).map(|()| input).unwrap());
        eventually(|| sender.is_finished());
        self.child.stdin = Some(sender.join().unwrap());
    }
}

#[test]
fn a_standby_takes_no_row_back_in_time_and_loses_none_of_the_gap() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    let has = |key, text| cli.run(&["get", &table, key]).stdout.contains(text);
    let mut a = feed(&cli, "a", &["--key", "k"]);
    a.send("{\"k\":\"start\"}\n");
    eventually(|| has("start", "start"));
    let mut b = feed(&cli, "b", &["--key", "k"]);
    b.stands_by();

    // Far more than a pipe holds. The standby gets one record more, and the start of another.
    let line = |n| format!("{}\n", json!({"k": "price", "n": n, "pad": "x".repeat(10_000)}));
    let both: String = (1..=300).map(line).collect();
    let (mut input, backlog) = (b.child.stdin.take().unwrap(), format!("{both}{}{{\"k\":", line(301)));
    let sender = thread::spawn(move || input.write_all(backlog.as_bytes()).map(|()| input).unwrap());
    a.send(both);
    eventually(|| has("price", r#""n":300"#));
    let watch = cli.start(&["watch", &table, "--key", "price", "--changes-only"]);
    watch.batch();
    a.child.kill().unwrap();

    assert_eq!(watch.changes()[0]["value"]["n"], 301);
    b.child.stdin = Some(sender.join().unwrap());
    b.send("\"end\"}\n");
    let (code, notes) = b.finish();
    assert!(code == Some(0) && notes.contains("from 302 records") && has("end", "end"), "{notes}");
}

#[test]
fn a_standby_undoes_no_write_that_is_newer_than_its_input_and_says_so() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    let leader = elect(&cli, "a", "6s", None);
    leader.leads();
    let mut lines = feed(&cli, "b", &["--key", "k"]);
    lines.stands_by();
    lines.send_until_read("{\"k\":\"x\"}\n{\"k\":\"y\"}\n");
    let mut csv = feed(&cli, "c", &["--key", "k"]);
    csv.stands_by();
    csv.send_until_read("k\nx\nz\n");
    cli.ok(&["put", &table, "x", "newer"]);
    leader.signal(Signal::TERM);

    // Either may lead first, and this one would keep the role until its input ends.
    drop(csv.child.stdin.take());
    let (code, notes) = lines.finish();
    assert!(code == Some(0) && notes.contains("has been written since: 1"), "{notes}");
    let (code, notes) = csv.finish();
    assert!(code == Some(2) && notes.contains("may be older than the table"), "{notes}");
    let rows = [json!({"key": "x", "value": "newer"}), json!({"key": "y", "value": {"k": "y"}})];
    assert_eq!(cli.json(&["scan", &table]), rows);
}

#[test]
fn a_standby_writes_the_net_change_of_the_events_that_came_meanwhile() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    let leader = elect(&cli, "a", "6s", None);
    leader.leads();
    let mut standby = feed(&cli, "b", &[]);
    standby.stands_by();
    cli.ok(&["put", &table, "gone", "1"]);
    let events = [
        json!({"event": "insert", "key": "gone", "value": "1"}),
        json!({"event": "insert", "key": "x", "value": "old"}),
        json!({"event": "ready", "position": "AQ"}),
        json!({"event": "remove", "key": "gone"}),
        json!({"event": "update", "key": "x", "value": "new"}),
        json!({"event": "commit", "position": "Ag"}),
    ];
    standby.send_until_read(&events.map(|event| format!("{event}\n")).concat());
    leader.signal(Signal::TERM);
    assert_eq!(standby.finish().0, Some(0));
    assert_eq!(cli.json(&["scan", &table]), [json!({"key": "x", "value": "new"})]);
    assert_eq!(cli.json(&["history", &table, "x"]).len(), 1);
}

const READY: &str = "{\"event\":\"ready\",\"position\":\"AQ\"}\n";
const INSERT: &str = "{\"event\":\"insert\",\"key\":\"x\",\"value\":\"old\"}\n";

#[test]
fn a_standby_brings_back_no_deleted_row() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    let leader = elect(&cli, "a", "6s", None);
    leader.leads();
    let mut standby = feed(&cli, "b", &["--key", "k"]);
    standby.stands_by();
    for job in ["1", "2", "3"] {
        let record = json!({"k": job}).to_string();
        standby.send_until_read(&record);
        cli.ok(&["put", &table, job, &record]);
        cli.ok(&["delete", &table, job]);
    }
    leader.signal(Signal::TERM);
    assert_eq!(standby.finish().0, Some(0));
    assert_eq!(cli.ok(&["scan", &table]), "");
}

#[test]
fn a_standby_whose_events_ended_writes_them_only_if_the_table_has_stood_still() {
    for is_written_since in [false, true] {
        let cli = Cli::on_any_store();
        let table = cli.name("t");
        cli.ok(&["put", &table, "x", "0"]);
        let leader = elect(&cli, "a", "6s", None);
        leader.leads();
        let mut standby = feed(&cli, "b", &[]);
        standby.stands_by();
        standby.send_until_read(&[INSERT, READY].concat());
        drop(standby.child.stdin.take());
        // Nothing tells when it has seen the end.
        for _ in 0..if is_written_since { 10 } else { 0 } {
            thread::sleep(Duration::from_millis(200));
            cli.ok(&["put", &table, "x", "new"]);
        }
        leader.signal(Signal::TERM);
        let (code, notes) = standby.finish();
        let expected = if is_written_since { (Some(2), "new\n") } else { (Some(0), "old\n") };
        assert_eq!((code, &*cli.ok(&["get", &table, "x"])), expected, "{notes}");
    }
}

#[test]
fn a_standby_that_replaces_takes_over_though_its_source_began_empty() {
    let cli = Cli::on_any_store();
    let table = cli.name("t");
    let leader = elect(&cli, "a", "6s", None);
    leader.leads();
    let mut standby = feed(&cli, "b", &["--replace"]);
    standby.stands_by();
    standby.send_until_read(&[READY, INSERT, &READY.replace("ready", "commit")].concat());
    cli.ok(&["put", &table, "x", "old"]);
    leader.signal(Signal::TERM);
    eventually(|| !has_roster(&cli, &["a", "b"]));
    let (code, notes) = standby.finish();
    assert_eq!(code, Some(0), "{notes}");
}

#[test]
fn elect_refuses_a_pipe_that_filled_while_another_member_led() {
    for (has_rival, early, expected) in [(true, "stale\n", 2), (true, "", 0), (false, "fresh\n", 0)] {
        let cli = Cli::on_any_store();
        let rival = has_rival.then(|| elect(&cli, "a", "6s", None));
        rival.iter().for_each(|rival| _ = rival.leads());
        let (input, mut feed) = std::io::pipe().unwrap();
        feed.write_all(early.as_bytes()).unwrap();
        let mut command = cli.command(&["elect", &cli.name("role"), "--member", "b", "--", "touch", "ran"]);
        command.stdin(input).stderr(Stdio::null());
        let mut member = Running::start(command);
        if let Some(rival) = &rival {
            member.waits_for("a");
            rival.signal(Signal::TERM);
        }
        assert_eq!((member.exit_code(), cli.folder().join("ran").exists()), (Some(expected), expected == 0));
    }
}

#[test]
fn with_no_other_member_a_pipe_is_imported_whole() {
    let cli = Cli::on_any_store();
    let mut import = feed(&cli, "a", &["--key", "k"]);
    import.send("{\"k\":1,\"n\":1}\n{\"k\":1,\"n\":2}\n");
    assert_eq!(import.finish().0, Some(0));
    assert_eq!(cli.json(&["history", &cli.name("t"), "1"]).len(), 2);
}

#[test]
fn sigterm_ends_the_command_first_and_then_hands_over_without_waiting_for_the_lease() {
    let cli = Cli::on_any_store();
    let slow_to_stop =
        "trap 'sleep 0.3; echo clean > note; exit 7' TERM; echo started; while :; do sleep 0.02; done";
    // A handover that waited for this lease would outlast the test's patience.
    let mut a = elect(&cli, "a", "10m", Some(slow_to_stop));
    let first_term = a.leads();
    assert_eq!(a.line(), "started");
    let mut b = elect(&cli, "b", "10m", Some("cat note"));
    b.waits_for("a");

    a.signal(Signal::TERM);
    assert!(b.leads() > first_term);
    assert_eq!(b.line(), "clean");
    assert_eq!((a.exit_code(), b.exit_code(), listed(&cli)), (Some(7), Some(0), None));
}

/// Starts a leader whose command will not stop, applies `end` to it, and lets a second member take over.
fn replace_a_stubborn_leader(end: impl Fn(&Running, &Cli)) -> (Cli, Running) {
    let cli = Cli::on_any_store();
    let a = elect(&cli, "a", "3s", Some(STUBBORN));
    a.leads();
    assert_eq!(a.line(), "started");
    let b = elect(&cli, "b", "3s", Some(LISTENER));
    b.waits_for("a");
    end(&a, &cli);
    b.leads();
    assert_eq!(b.line(), "alone");
    (cli, a)
}

#[test]
fn a_command_that_ignores_sigterm_is_gone_before_a_frozen_leader_is_replaced() {
    let (_cli, mut a) = replace_a_stubborn_leader(Running::freeze);
    a.signal(Signal::CONT);
    assert_eq!((a.event(), a.exit_code()), (json!({"event": "lost"}), Some(128 + 9)));
}

#[test]
fn a_command_does_not_outlive_a_leader_that_is_killed() {
    replace_a_stubborn_leader(|a, _| a.signal(Signal::KILL));
}

#[test]
fn a_command_that_ignores_sigterm_is_killed_before_its_leader_resigns() {
    assert_eq!(replace_a_stubborn_leader(|a, _| a.signal(Signal::TERM)).1.exit_code(), Some(128 + 9));
}

#[test]
fn a_command_does_not_outlive_its_watchdog() {
    let cli = Cli::on_any_store();
    let mut a = elect(&cli, "a", "30s", Some(&format!("echo $PPID; {STUBBORN}")));
    a.leads();
    let watchdog = Pid::from_raw(a.line().parse().unwrap()).unwrap();
    assert_eq!(a.line(), "started");
    let b = elect(&cli, "b", "30s", Some(LISTENER));
    b.waits_for("a");
    kill_process(watchdog, Signal::KILL).unwrap();
    b.leads();
    assert_eq!((b.line(), a.exit_code()), ("alone".into(), Some(128 + 9)));
}

#[test]
fn a_leader_that_was_frozen_reports_one_loss_and_stands_again() {
    let cli = Cli::on_any_store();
    let a = elect(&cli, "a", "3s", None);
    let first_term = a.leads();
    let mut b = elect(&cli, "b", "3s", None);
    b.waits_for("a");
    a.freeze(&cli);
    let second_term = b.leads();
    a.signal(Signal::CONT);
    assert_eq!(a.event(), json!({"event": "lost"}));
    a.waits_for("b");
    eventually(|| has_roster(&cli, &["b", "a"]));
    let role = listed(&cli).unwrap();
    assert_eq!(json!([role["leader"], role["term"], role["lease"]]), json!(["b", second_term, "live"]));

    b.signal(Signal::INT);
    assert_eq!(b.exit_code(), Some(0));
    assert!(first_term < second_term && second_term < a.leads());
}

#[test]
fn the_command_gets_the_term_and_standard_input_and_decides_the_status() {
    let cli = Cli::on_any_store();
    let role = cli.name("role");
    let script = r#"read line; echo "$KEYFOLD_ROLE $KEYFOLD_MEMBER $KEYFOLD_TERM $line"; exit 42"#;
    let mut command = cli.command(&["elect", &role, "--member", "a b", "--", "sh", "-c", script]);
    command.stdin(Stdio::piped());
    let mut a = Running::start(command);
    writeln!(a.child.stdin.as_ref().unwrap(), "hello").unwrap();
    let term = a.leads();
    assert_eq!((a.line(), a.exit_code()), (format!("{role} a b {term} hello"), Some(42)));

    let message = cli.fails(2, &["elect", &role, "--member", "a", "--", "./no-such-command"]);
    assert!(message.contains("cannot run \"./no-such-command\""), "{message}");
    assert_eq!(listed(&cli), None);
}

#[test]
fn a_member_that_is_interrupted_while_it_waits_leaves_the_roster_and_does_nothing() {
    let cli = Cli::on_any_store();
    let (role, table) = (cli.name("role"), cli.name("t"));
    let a = elect(&cli, "a", "30s", None);
    a.leads();
    let mut b = elect(&cli, "b", "30s", Some("echo > ran"));
    eventually(|| has_roster(&cli, &["a", "b"]));
    let mut c = cli.start(&["put", &table, "k", "v", "--role", &role, "--member", "c"]);
    eventually(|| has_roster(&cli, &["a", "b", "c"]));

    b.signal(Signal::TERM);
    c.signal(Signal::TERM);
    assert_eq!((b.exit_code(), c.exit_code()), (Some(128 + 15), None));
    assert!(has_roster(&cli, &["a"]) && !cli.folder().join("ran").exists());
    cli.fails(2, &["get", &table, "k"]);
}

#[test]
fn fenced_writes_wait_their_turn_and_resign() {
    let cli = Cli::on_any_store();
    let (role, table) = (cli.name("role"), cli.name("t"));
    let members = ["a", "b", "c", "d"];
    let puts =
        members.map(|member| cli.start(&["put", &table, member, "v", "--role", &role, "--member", member]));
    assert_eq!(puts.map(|mut put| put.exit_code()), [Some(0); 4]);
    cli.ok(&["delete", &table, "a", "--role", &role, "--member", "a"]);
    cli.fails(1, &["put", &table, "b", "w", "--if-absent", "--role", &role, "--member", "a"]);
    assert_eq!((cli.json(&["scan", &table]).len(), listed(&cli)), (3, None));
}

#[test]
fn waiting_for_an_ancestors_role_is_refused() {
    let cli = Cli::on_any_store();
    let (role, other, table) = (cli.name("role"), cli.name("other"), cli.name("t"));
    let under = |role| ["elect", role, "--member", "a", "--", KEYFOLD];
    let put = |role| ["put", &table, "k", "v", "--role", role, "--member", "b"];
    for args in
        [[&under(&role)[..], &put(&role)].concat(), [&under(&role)[..], &under(&other), &put(&role)].concat()]
    {
        let message = cli.fails(2, &args);
        assert!(message.contains("would wait for that role for ever"), "{message}");
    }
    cli.ok(&[&under(&role)[..], &put(&other)].concat());
}

#[test]
fn bad_names_and_durations_are_refused_with_their_rule() {
    let cli = Cli::on_directory();
    let long = "m".repeat(250);
    for (args, rule) in [
        (&["elect", "", "--member", "a"][..], "role name must be 1 to 249 bytes"),
        (&["elect", "r", "--member", &long], "member name must be 1 to 249 bytes"),
        (&["elect", "r", "--member", "a", "--lease", "0s"], "from 100 ms to 24 hours"),
        (&["elect", "r", "--member", "a", "--lease", "30"], "unit"),
        (&["put", "t", "k", "v", "--role", "r", "--member", "a", "--lease", "2d"], "from 100 ms to 24 hours"),
        (&["put", "t", "k", "v", "--role", "r"], "--member"),
        (&["put", "t", "k", "v", "--lease", "3s"], "--role"),
    ] {
        let message = cli.fails(2, args);
        assert!(message.contains(rule), "{args:?}: {message}");
    }
    assert!(!cli.folder().join("keyfold-data").exists());
}
