//! Root at work in a store that belongs to another user.

use std::fs;
use std::os::unix::fs::{MetadataExt, PermissionsExt, lchown, symlink};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use crate::harness::{Cli, Ran};

/// A user and group that need not have a name.
const OWNER: u32 = 54_321;

/// A folder of mode 0711, with the owner's own `keyfold-data` in it, and a program that they may run.
fn with_owners_folder() -> Cli {
    let cli = Cli::on_directory();
    fs::set_permissions(cli.folder(), fs::Permissions::from_mode(0o711)).unwrap();
    fs::create_dir(store(&cli)).unwrap();
    give_to_owner(&store(&cli));
    // A copy made by this process could be open for writing in another test's child, and then not run.
    let copied = Command::new("cp").arg(env!("CARGO_BIN_EXE_keyfold")).arg(cli.folder()).status();
    assert!(copied.unwrap().success());
    cli
}

fn store(cli: &Cli) -> PathBuf {
    cli.folder().join("keyfold-data")
}

fn give_to_owner(path: &Path) {
    lchown(path, Some(OWNER), Some(OWNER)).expect("this test needs root");
}

#[track_caller]
fn as_owner(cli: &Cli, args: &[&str]) -> String {
    let mut command = Command::new(cli.folder().join("keyfold"));
    let output =
        command.args(args).current_dir(cli.folder()).env_clear().uid(OWNER).gid(OWNER).output().unwrap();
    assert!(output.status.success(), "{args:?}: {}", String::from_utf8_lossy(&output.stderr));
    String::from_utf8(output.stdout).unwrap()
}

/// Runs as a container's root, which lacks the capabilities `dropped`.
fn as_root_without(dropped: &str, cli: &Cli, args: &[&str]) -> Ran {
    let mut command = Command::new("setpriv");
    command.args(["--bounding-set", dropped, "--inh-caps", dropped, "./keyfold"]).args(args);
    command.current_dir(cli.folder()).env_remove("KEYFOLD_STORE").output().unwrap().into()
}

fn all_in(dir: &Path) -> Vec<PathBuf> {
    let paths = dir.read_dir().unwrap().map(|entry| entry.unwrap().path());
    paths
        .flat_map(|path| if path.is_dir() { [all_in(&path), vec![path]].concat() } else { vec![path] })
        .collect()
}

#[test]
#[ignore = "needs root"]
fn all_that_root_makes_in_a_store_belongs_to_its_owner() {
    // A folder of root's that is open to all, as a container's volume often is, holds the owner's store too.
    for is_folder_roots in [false, true] {
        let cli = with_owners_folder();
        if is_folder_roots {
            lchown(store(&cli), Some(0), Some(0)).unwrap();
            fs::set_permissions(store(&cli), fs::Permissions::from_mode(0o777)).unwrap();
        }
        as_owner(&cli, &["put", "t", "a", "1"]);
        let rows: String = (0..50_000).map(|row| format!("{row},{}\n", "x".repeat(100))).collect();
        fs::write(cli.folder().join("rows.csv"), format!("id,note\n{rows}")).unwrap();
        cli.ok(&["compact", "t"]);
        cli.ok(&["put", "t", "b", "2", "--role", "r", "--member", "root"]);
        cli.ok(&["import", "new", "rows.csv", "--key", "id"]);
        for path in all_in(&store(&cli)) {
            let metadata = path.metadata().unwrap();
            assert_eq!(
                (metadata.uid(), metadata.gid(), metadata.mode() & 0o077),
                (OWNER, OWNER, 0),
                "{path:?}"
            );
        }
        as_owner(&cli, &["put", "t", "c", "3", "--role", "r", "--member", "owner"]);
        as_owner(&cli, &["verify"]);
        assert_eq!(as_owner(&cli, &["scan", "t", "--count"]), "3\n");
    }
}

#[test]
#[ignore = "needs root"]
fn a_new_folder_that_root_makes_outside_a_store_stays_roots() {
    let cli = with_owners_folder();
    cli.ok(&["--store", "private", "put", "t", "a", "1"]);
    cli.ok(&["--store", "private", "backup", "keyfold-data/backups/monday"]);
    assert!(all_in(&store(&cli)).iter().all(|path| path.metadata().unwrap().uid() == 0));
}

#[test]
#[ignore = "needs root"]
fn root_changes_nothing_of_its_own_through_a_link_in_anothers_store() {
    for name in ["checkpoints", "cache", "head", "role"] {
        let cli = with_owners_folder();
        let put = ["put", "t", "a", "1", "--role", "r", "--member", "m"];
        as_owner(&cli, &put);
        as_owner(&cli, &["compact", "t"]);
        let first_in = |dir: &str| store(&cli).join(dir).read_dir().unwrap().next().unwrap().unwrap().path();
        let link = match name {
            "checkpoints" => first_in("tables/t/cache"),
            "role" => first_in("roles"),
            _ => store(&cli).join("tables/t").join(name),
        };
        let roots = cli.folder().join("roots");
        fs::create_dir(&roots).unwrap();
        let file = roots.join("file");
        fs::write(&file, fs::read(&link).unwrap_or_default()).unwrap();
        let (target, before) = (if link.is_dir() { &roots } else { &file }, fs::read(&file).unwrap());
        fs::rename(&link, cli.folder().join("replaced")).unwrap();
        symlink(target, &link).unwrap();
        give_to_owner(&link);
        let outcomes = [cli.run(&put), cli.run(&["compact", "t"]), cli.run(&["drop", "t"])];
        assert_eq!(all_in(&roots), [&*file], "{name}: {outcomes:?}");
        assert_eq!((fs::read(&file).unwrap(), file.metadata().unwrap().uid()), (before, 0), "{name}");
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn a_new_store_stays_roots_if_root_cannot_give_it_away_and_still_use_it() {
    for (dropped, mode) in [("-chown", 0o755), ("-dac_override,-dac_read_search", 0o777), ("-fowner", 0o1777)]
    {
        let cli = with_owners_folder();
        let copy = cli.folder().join("copy");
        fs::create_dir(&copy).unwrap();
        for folder in [&store(&cli), &copy] {
            give_to_owner(folder);
            fs::set_permissions(folder, fs::Permissions::from_mode(mode)).unwrap();
        }
        for args in [
            &["put", "t", "a", "1"][..],
            &["put", "u", "a", "1", "--role", "r", "--member", "m"],
            &["compact", "t"],
            &["backup", "copy"],
            &["--store", "copy", "put", "v", "a", "1"],
        ] {
            let ran = as_root_without(dropped, &cli, args);
            assert_eq!(ran.code, Some(0), "{dropped} {args:?}: {ran:?}");
        }
        cli.ok(&["put", "w", "a", "1"]);
        for path in [all_in(&store(&cli)), all_in(&copy)].concat() {
            assert_eq!(path.metadata().unwrap().uid(), 0, "{dropped} {path:?}");
        }
    }
}

#[test]
#[ignore = "needs root and setpriv"]
fn root_makes_nothing_in_anothers_store_that_it_cannot_give_them() {
    let cli = with_owners_folder();
    fs::set_permissions(store(&cli), fs::Permissions::from_mode(0o777)).unwrap();
    as_owner(&cli, &["put", "t", "a", "1"]);
    for args in
        [&["compact", "t"][..], &["create", "u"], &["put", "t", "b", "2", "--role", "r", "--member", "m"]]
    {
        let ran = as_root_without("-chown", &cli, args);
        assert!(ran.code == Some(2) && ran.stderr.contains("belongs to user 54321"), "{args:?}: {ran:?}");
    }
    assert!(all_in(&store(&cli)).iter().all(|path| path.metadata().unwrap().uid() == OWNER));
    assert_eq!(as_root_without("-chown", &cli, &["scan", "t", "--count"]).stdout, "1\n");
}
