//! Backups, damage, salvage, and waiting for another writer.

use std::fs;
use std::io::{BufRead, BufReader};
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::sync::mpsc;

use keyfold::log::{LogStore, Settings};

use crate::harness::{Cli, PATIENCE, Running};

fn files_in(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths.flat_map(|path| if path.is_dir() { files_in(&path) } else { vec![path] }).collect()
}

/// Flips a bit of `needle` in the segment that holds it, and returns that file's name.
fn damage(cli: &Cli, needle: &str) -> String {
    let segments = files_in(cli.folder()).into_iter().filter(|path| path.extension() == Some("log".as_ref()));
    for path in segments {
        let mut bytes = fs::read(&path).unwrap();
        if let Some(at) = bytes.windows(needle.len()).position(|found| found == needle.as_bytes()) {
            bytes[at] ^= 1;
            fs::write(&path, bytes).unwrap();
            return path.file_name().unwrap().display().to_string();
        }
    }
    panic!("no segment holds {needle}");
}

#[test]
fn a_backup_is_a_store_and_never_overwrites_one() {
    let cli = Cli::on_directory();
    assert!(cli.fails(2, &["backup", "monday"]).contains("there is no store"));
    cli.ok(&["put", "t", "a", "1"]);
    assert!(cli.run(&["backup", "monday"]).stderr.contains("copied 1 table to monday"));
    cli.ok(&["put", "t", "a", "2"]);
    assert!(cli.fails(2, &["backup", "monday"]).contains("new or empty folder"));
    assert_eq!(cli.ok(&["--store", "monday", "get", "t", "a"]), "1\n");
    cli.ok(&["--store", "monday", "verify"]);
}

#[test]
fn a_failed_backup_leaves_nothing_that_verifies() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "first"]);
    damage(&cli, "first");
    fs::create_dir(cli.folder().join("empty")).unwrap();
    for copy in ["backups/monday", "empty"] {
        assert!(cli.fails(2, &["backup", copy]).contains("damaged"));
        assert!(cli.fails(2, &["--store", copy, "verify"]).contains("there is no store"));
    }
    assert!(!cli.folder().join("backups").exists());
    assert_eq!(cli.folder().join("empty").read_dir().unwrap().count(), 0);
}

#[test]
fn salvage_copies_what_can_be_read_and_lists_the_rest() {
    let cli = Cli::on_directory();
    for (key, value) in [("a", "first"), ("b", "second"), ("c", "third")] {
        cli.ok(&["put", "t", key, value]);
    }
    cli.ok(&["verify", "--salvage", "whole"]);
    let file = damage(&cli, "second");
    for command in [&["verify"][..], &["get", "t", "c"], &["backup", "copy"]] {
        assert!(cli.fails(2, command).contains(&format!("{file} is damaged at offset")), "{command:?}");
    }
    let report = cli.fails(2, &["verify", "--salvage", "rescued"]);
    assert!(report.contains("records copied: 2") && report.contains("versions 1 to 1"), "{report}");
    let rows = cli.json(&["--store", "rescued", "scan", "t"]);
    assert_eq!(rows.iter().map(|row| &row["value"]).collect::<Vec<_>>(), ["first", "third"]);
}

#[test]
fn verify_goes_on_past_a_table_that_cannot_be_opened_and_reads_the_roles() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "a", "k", "1"]);
    cli.ok(&["put", "b", "k", "1", "--role", "some-role", "--member", "m"]);
    fs::remove_file(cli.folder().join("keyfold-data/tables/a/head")).unwrap();
    damage(&cli, "some-role");
    let report = cli.fails(2, &["verify"]);
    assert!(["error: a: ", "b: ok", "error: (roles): "].iter().all(|line| report.contains(line)), "{report}");
}

#[test]
fn damage_to_any_file_gives_the_right_rows_or_names_the_file() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    cli.ok(&["compact", "t"]);
    cli.ok(&["put", "t", "b", "2"]);
    let expected = cli.ok(&["scan", "t"]);
    let store = cli.folder().join("keyfold-data");
    let files: Vec<_> = files_in(&store).into_iter().map(|path| (fs::read(&path).unwrap(), path)).collect();
    assert!(files.iter().any(|(_, path)| path.extension() == Some("run".as_ref())));
    for (bytes, path) in &files {
        let mut flipped = bytes.clone();
        flipped[bytes.len() / 2] ^= 4;
        for damaged in [Some(&flipped[..]), Some(&bytes[..bytes.len() / 2]), None] {
            let run_on_damage = |command: &[&str]| {
                files.iter().for_each(|(bytes, path)| fs::write(path, bytes).unwrap());
                damaged.map_or_else(|| fs::remove_file(path), |bytes| fs::write(path, bytes)).unwrap();
                let ran = cli.run(command);
                let is_named = ran.stderr.contains(path.file_name().unwrap().to_str().unwrap());
                (ran.code == Some(2) && is_named, ran)
            };
            let (is_reported, scan) = run_on_damage(&["scan", "t"]);
            assert!(is_reported || scan.stdout == expected, "{path:?}: {scan:?}");
            // Without its manifest there is no checkpoint, and so none that is damaged.
            let (is_reported, verify) = run_on_damage(&["verify"]);
            assert!(is_reported || damaged.is_none() && path.ends_with("manifest"), "{path:?}: {verify:?}");
        }
    }
}

#[test]
fn a_writer_says_which_process_it_waits_for() {
    let cli = Cli::on_directory();
    let store = keyfold::disk::DiskStore::open(cli.folder().join("keyfold-data")).unwrap();
    let writer = store.create("t", &Settings::default()).unwrap().writer().unwrap();
    let transaction = writer.begin().unwrap();
    let mut command = cli.command(&["put", "t", "k", "1"]);
    command.stderr(Stdio::piped());
    let mut put = Running::start(command);
    let said = BufReader::new(put.child.stderr.take().unwrap()).lines().next().unwrap().unwrap();
    assert_eq!(
        said,
        format!("waiting for process {}, which is writing to the table \"t\"", std::process::id())
    );
    cli.fails(1, &["get", "t", "k"]);
    drop(transaction);
    assert!(put.child.wait().unwrap().success());
    assert_eq!(cli.ok(&["get", "t", "k"]), "1\n");
}

#[test]
fn compact_says_that_it_waits_for_a_checkpoint() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    cli.ok(&["compact", "t"]);
    cli.ok(&["put", "t", "b", "2"]);
    let manifest = files_in(cli.folder()).into_iter().find(|path| path.ends_with("manifest")).unwrap();
    let stopped = fs::File::open(manifest.parent().unwrap()).unwrap();
    stopped.lock().unwrap();
    fs::write(manifest.with_file_name("writer"), "4242").unwrap();
    let mut command = cli.command(&["compact", "t"]);
    command.stderr(Stdio::piped());
    let mut compact = Running::start(command);
    let (stderr, (tell, said)) = (BufReader::new(compact.child.stderr.take().unwrap()), mpsc::channel());
    std::thread::spawn(move || stderr.lines().try_for_each(|line| tell.send(line.unwrap())));
    assert_eq!(
        said.recv_timeout(PATIENCE).unwrap(),
        "waiting for process 4242, which is writing a checkpoint of the table \"t\""
    );
    stopped.unlock().unwrap();
    assert!(compact.child.wait().unwrap().success());
}

#[test]
fn a_url_in_place_of_a_folder_is_refused_and_nothing_is_written() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    for command in [
        &["backup", "s3://bucket/x"][..],
        &["backup", "me@host:backups/x"],
        &["backup", "remote:x"],
        &["backup", "10.0.0.12:2027/x"],
        &["verify", "--salvage", "s3://bucket/x"],
        &["--store", "remote:", "put", "t", "a", "1"],
        &["--store", "s3:/bucket/x", "put", "t", "a", "1"],
    ] {
        assert!(cli.fails(2, command).contains("URL"), "{command:?}");
    }
    assert_eq!(cli.folder().read_dir().unwrap().count(), 1);
}

#[test]
fn a_colon_may_be_in_a_time_of_day_or_in_the_name_of_a_store_that_exists() {
    let cli = Cli::on_directory();
    cli.ok(&["put", "t", "a", "1"]);
    for (made, opened) in
        [("backup-2027-01-02T12:30:00", "./backup-2027-01-02T12:30:00"), ("./a:b/c", "a:b/c")]
    {
        cli.ok(&["backup", made]);
        assert_eq!(cli.ok(&["--store", opened, "scan", "t", "--count"]), "1\n");
    }
}

#[test]
#[cfg(feature = "kafka")]
fn a_url_in_place_of_the_cache_folder_is_refused() {
    let silent = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let store = format!("kafka://{}", silent.local_addr().unwrap());
    let refusal = Cli::on_directory().fails(2, &["--store", &store, "--cache", "s3://bucket/x", "tables"]);
    assert!(refusal.contains("the cache folder must be a path"), "{refusal}");
}

#[test]
fn a_checkpoint_that_is_cut_short_under_a_scan_is_an_error_and_is_then_rebuilt() {
    let cli = Cli::on_directory();
    let rows: String = (0..50_000).map(|row| format!("{row},{}\n", "x".repeat(40))).collect();
    fs::write(cli.folder().join("rows.csv"), format!("id,note\n{rows}")).unwrap();
    cli.ok(&["import", "t", "rows.csv", "--key", "id"]);
    let mut scan = cli.command(&["scan", "t"]).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn().unwrap();
    // The scan stops at a full pipe, long before its end.
    BufReader::new(scan.stdout.as_mut().unwrap()).read_line(&mut String::new()).unwrap();
    for run in files_in(cli.folder()).iter().filter(|path| path.extension() == Some("run".as_ref())) {
        fs::write(run, "").unwrap();
    }
    let output = scan.wait_with_output().unwrap();
    assert_eq!(output.status.code(), Some(2));
    assert!(String::from_utf8_lossy(&output.stderr).contains("a file was cut short"));
    assert_eq!(cli.ok(&["scan", "t", "--count"]), "50000\n");
}
