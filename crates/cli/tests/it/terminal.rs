//! Users' text never gives commands to a terminal. These run on a real pseudo-terminal.

use std::fs::File;
use std::io::Read;
use std::process::{Child, Command, Stdio};

use rustix::pty::{OpenptFlags, grantpt, openpt, ptsname, unlockpt};
use rustix::termios::{OptionalActions, OutputModes, Winsize, tcgetattr, tcsetattr, tcsetwinsize};

use crate::harness::Cli;

/// A new title, a bell, a backspace, a return, an 8-bit escape and a change of direction. Each has a `Z` after
/// it, so that they differ from what keyfold itself sends to draw a screen.
const HOSTILE: &str = "\x1b]Z\x07Z\x08Z\rZ\u{9b}Z\u{202e}Z\x7fZ";

/// The running command, and the other end of its terminal.
pub(crate) fn start_on_terminal(mut command: Command) -> (Child, File) {
    let screen = openpt(OpenptFlags::RDWR | OpenptFlags::NOCTTY).unwrap();
    grantpt(&screen).and_then(|()| unlockpt(&screen)).unwrap();
    tcsetwinsize(&screen, Winsize { ws_row: 40, ws_col: 500, ws_xpixel: 0, ws_ypixel: 0 }).unwrap();
    let path = ptsname(&screen, []).unwrap().into_string().unwrap();
    let terminal = File::options().read(true).write(true).open(path).unwrap();
    let mut modes = tcgetattr(&terminal).unwrap();
    modes.output_modes -= OutputModes::OPOST;
    tcsetattr(&terminal, OptionalActions::Now, &modes).unwrap();
    let copy = || Stdio::from(terminal.try_clone().unwrap());
    command.env("TERM", "xterm").stdin(copy()).stdout(copy()).stderr(copy());
    (command.spawn().unwrap(), screen.into())
}

/// Standard output and error, until the command ends or has shown the word `last`.
fn shown(cli: &Cli, args: &[&str]) -> String {
    let (mut child, mut screen) = start_on_terminal(cli.command(args));
    let (mut bytes, mut buffer) = (Vec::new(), [0; 4096]);
    let watches = args.iter().any(|word| word.ends_with("watch"));
    while !(watches && bytes.windows(4).any(|word| word == b"last"))
        && let Ok(len @ 1..) = screen.read(&mut buffer)
    {
        bytes.extend(&buffer[..len]);
    }
    child.kill().and_then(|()| child.wait()).unwrap();
    String::from_utf8_lossy(&bytes).into()
}

#[track_caller]
fn assert_spelled_out(cli: &Cli, args: &[&str]) {
    let shown = shown(cli, args);
    assert!(shown.contains('Z'), "{args:?} shows the text: {shown:?}");
    for command in HOSTILE.split_inclusive('Z') {
        assert!(!shown.contains(command), "{args:?} sent {command:?} in {shown:?}");
    }
}

#[test]
fn control_characters_in_rows_never_reach_a_terminal() {
    let cli = Cli::on_directory();
    let row = serde_json::json!({"g": HOSTILE, HOSTILE: [HOSTILE]}).to_string();
    cli.ok(&["put", "t", HOSTILE, HOSTILE]);
    cli.ok(&["put", "t", "a", &row]);
    cli.ok(&["put", "t", "b", r#"{"g":"last"}"#]);
    let by = format!("g,{HOSTILE}");
    for output in ["table", "jsonl", "csv"] {
        let commands: [&[&str]; 9] = [
            &["sql", "SELECT * FROM t"],
            &["sql", "EXPLAIN SELECT * FROM t WHERE g = $1", "--param", HOSTILE],
            &["get", "t", HOSTILE],
            &["get", "t", "a", "--meta"],
            &["scan", "t"],
            &["history", "t", HOSTILE],
            &["group", "t", "--by", &by, "--agg", "count"],
            &["group", "t", "--by", &by, "--agg", "count", "--watch"],
            &["watch", "t"],
        ];
        // Events have no CSV form.
        for args in &commands[..if output == "csv" { 7 } else { 9 }] {
            assert_spelled_out(&cli, &[args, &["--output", output][..]].concat());
        }
    }
}

#[test]
fn control_characters_in_errors_and_notes_never_reach_a_terminal() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", &serde_json::json!({"g": HOSTILE, HOSTILE: 1}).to_string()]);
    std::fs::write(cli.folder().join("f.csv"), format!("k,\"{HOSTILE}\"\na,1\nb,\"{HOSTILE}\"\n")).unwrap();
    let commands: [&[&str]; 14] = [
        &["sql", "SELECT sum(g) FROM t"],
        &["sql", HOSTILE],
        &["get", "t", HOSTILE],
        &["scan", HOSTILE],
        &["scan", "t", "--where", HOSTILE],
        &["scan", "t", "--where", "absent = 1"],
        &["scan", "t", "--limit", HOSTILE],
        &["group", "t", "--agg", "sum:g"],
        &["group", "t", "--agg", HOSTILE],
        &["group", "--file", "f.csv", "--by", "absent", "--agg", "count"],
        &["import", "u", "f.csv", "--key", "k"],
        &["import", "u", "f.csv", "--key", "absent"],
        &["import", "u", HOSTILE, "--key", "k"],
        &[HOSTILE],
    ];
    commands.into_iter().for_each(|args| assert_spelled_out(&cli, args));
}
