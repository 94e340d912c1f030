//! The shell of `keyfold sql`, on a real pseudo-terminal.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::process::Child;
use std::sync::mpsc::{self, Receiver};
use std::time::Instant;

use rustix::process::{Pid, Signal, kill_process};
use serde_json::json;

use crate::harness::{Cli, PATIENCE};
use crate::sql::endless_query;
use crate::terminal::start_on_terminal;

const PROMPT: &str = "keyfold> ";
const PROMPT_IN_TRANSACTION: &str = "keyfold*> ";

struct Shell {
    child: Child,
    keyboard: File,
    screen: Receiver<Vec<u8>>,
    unread: String,
}

impl Shell {
    fn start(cli: &Cli) -> Self {
        let mut command = cli.command(&["sql"]);
        command.env("XDG_STATE_HOME", cli.folder().join("state"));
        let (child, keyboard) = start_on_terminal(command);
        let (mut reader, (sender, screen)) = (keyboard.try_clone().unwrap(), mpsc::channel());
        std::thread::spawn(move || {
            let mut buffer = [0; 4096];
            while let Ok(len @ 1..) = reader.read(&mut buffer)
                && sender.send(buffer[..len].to_vec()).is_ok()
            {}
        });
        let mut shell = Self { child, keyboard, screen, unread: String::new() };
        shell.expect(&[PROMPT]);
        shell
    }

    /// Waits for each of `texts` in turn.
    #[track_caller]
    fn expect(&mut self, texts: &[&str]) {
        let start = Instant::now();
        for text in texts {
            while !self.unread.contains(text) {
                let more = self.screen.recv_timeout(PATIENCE.saturating_sub(start.elapsed()));
                let Ok(more) = more else { panic!("{text:?} is not in {:?}", self.unread) };
                self.unread += &String::from_utf8_lossy(&more);
            }
            self.unread.drain(..self.unread.find(text).unwrap() + text.len());
        }
    }

    #[track_caller]
    fn enter(&mut self, keys: &str, shown: &[&str]) {
        self.keyboard.write_all(keys.as_bytes()).unwrap();
        self.expect(shown);
    }

    #[track_caller]
    fn leave(mut self, keys: &str, shown: &[&str]) {
        self.enter(keys, shown);
        assert!(self.child.wait().unwrap().success());
    }
}

impl Drop for Shell {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}

fn stock() -> Cli {
    let cli = Cli::on_directory();
    cli.ok(&[
        "sql",
        "CREATE TABLE stock (sku text PRIMARY KEY, quantity integer); INSERT INTO stock VALUES ('figs', 9)",
    ]);
    cli
}

#[test]
fn statements_span_lines_and_the_prompt_shows_a_transaction() {
    let cli = stock();
    let mut shell = Shell::start(&cli);
    shell.enter("SELECT quantity * 11 AS n, ';\r' AS t\rFROM stock;\r", &["99", "(1 row)", PROMPT]);
    shell.enter("SELECT quantit FROM stock;\r", &["error: ", "quantity", PROMPT]);
    // Lines that are typed ahead all run.
    let keys = "BEGIN;\rUPDATE stock SET quantity = 1;\rCOMMIT;\r";
    shell.enter(keys, &[PROMPT_IN_TRANSACTION, "1 row changed", PROMPT]);
    shell.enter("BEGIN; DELETE FROM stock;\r", &["1 row changed", PROMPT_IN_TRANSACTION]);
    shell.leave("\x04", &["rolled back"]);
    assert_eq!(cli.json(&["sql", "SELECT quantity FROM stock"]), [json!({"quantity": 1})]);
}

#[test]
fn commands_completion_and_history_work() {
    let cli = stock();
    let mut shell = Shell::start(&cli);
    shell.enter("\\?\r", &["\\timing", PROMPT]);
    shell.enter("\\d\r", &["stock  table", PROMPT]);
    shell.enter("\\d stock\r", &["quantity  integer", PROMPT]);
    shell.enter("\\x\r", &["not a command", PROMPT]);
    shell.enter("\\timing\r", &["Timing is on", PROMPT]);
    shell.enter("sele\t quan\t * 11 fro\t st\t;\r", &["99", "(1 row, ", " ms)", PROMPT]);
    shell.leave("\\q\r", &[]);

    let history = cli.folder().join("state/keyfold/sql-history");
    assert_eq!(fs::metadata(history).unwrap().permissions().mode() & 0o777, 0o600);
    let mut shell = Shell::start(&cli);
    shell.enter("\x10\x10", &["select quantity * 11 from stock;"]);
    shell.enter("\r", &["99", "(1 row)"]);
}

#[test]
fn an_interrupt_ends_the_line_or_the_query_and_not_the_shell() {
    let cli = stock();
    cli.ok(&["sql", &format!("CREATE VIEW endless AS {}", endless_query())]);
    let mut shell = Shell::start(&cli);
    shell.enter("DELETE FROM stock", &["stock"]);
    shell.enter("\x03", &["\n", PROMPT]);
    shell.enter("SELECT * FROM endless; DELETE FROM stock;\r", &["running"]);
    // The terminal controls no session, so it sends no signal by itself.
    kill_process(Pid::from_child(&shell.child), Signal::INT).unwrap();
    shell.expect(&["cancelled", PROMPT]);
    shell.enter("SELECT quantity * 11 FROM stock;\r", &["99", "(1 row)", PROMPT]);
    shell.leave("\x04", &[]);
}
