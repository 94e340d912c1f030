//! What the tests share.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{fs, io, thread};

use keyfold_disk::{DiskStore, Options, Tuning};
use keyfold_log::conformance::{Tail, batch};
use keyfold_log::{AppendError, Files, Interceptor, Log, LogSet, LogStore, Operation, Result, Settings};
use tempfile::TempDir;

/// Sizes at which a few writes span frames and segments, and compaction spills.
pub(crate) const SMALL: Tuning =
    Tuning { frame_bytes: 40, segment_bytes: 300, compaction_keys: 3, compact_in_background: false };

pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) type Rows = BTreeMap<Vec<u8>, Vec<u8>>;
/// Files by their paths within a folder. A folder has no bytes.
pub(crate) type Tree = BTreeMap<PathBuf, Option<Vec<u8>>>;

/// A new folder, in memory where the system has such a place, since syncs are not under test there.
pub(crate) fn scratch() -> TempDir {
    tempfile::tempdir_in("/dev/shm").or_else(|_| tempfile::tempdir()).unwrap()
}

#[track_caller]
pub(crate) fn eventually(mut holds: impl FnMut() -> bool) {
    let start = Instant::now();
    while !holds() {
        assert!(start.elapsed() < PATIENCE, "it never came to hold");
        thread::sleep(Duration::from_millis(5));
    }
}

/// Runs the calling test again in a process of its own, with a hard limit on descriptors. Only there does `body` run.
#[cfg(target_os = "linux")]
pub(crate) fn in_own_process(descriptors: u64, body: impl FnOnce()) {
    use rustix::process::{Resource, Rlimit, setrlimit};

    const IS_CHILD: &str = "KEYFOLD_TEST_OWN_PROCESS";
    if std::env::var_os(IS_CHILD).is_some() {
        setrlimit(Resource::Nofile, Rlimit { current: Some(descriptors), maximum: Some(descriptors) })
            .unwrap();
        return body();
    }
    let mut child = std::process::Command::new(std::env::current_exe().unwrap());
    let output =
        child.args(["--exact", thread::current().name().unwrap()]).env(IS_CHILD, "").output().unwrap();
    let said = String::from_utf8_lossy(&output.stdout) + String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success() && said.contains(" 1 passed"), "{said}");
}

#[cfg(target_os = "linux")]
pub(crate) fn threads_named(prefix: &str) -> usize {
    let name = |task: io::Result<fs::DirEntry>| fs::read_to_string(task.ok()?.path().join("comm")).ok();
    fs::read_dir("/proc/self/task").unwrap().filter_map(name).filter(|name| name.starts_with(prefix)).count()
}

/// Options under which `intercept` makes every change to a file.
pub(crate) fn intercepted(
    intercept: impl Fn(Operation<'_>) -> io::Result<()> + Send + Sync + 'static,
) -> Options {
    struct Function<F>(F);
    impl<F: Fn(Operation<'_>) -> io::Result<()> + Send + Sync> Interceptor for Function<F> {
        fn intercept(&self, operation: Operation<'_>) -> io::Result<()> {
            (self.0)(operation)
        }
    }
    Options { files: Files::intercepted(Arc::new(Function(intercept))), ..Options::default() }
}

pub(crate) fn small() -> Options {
    Options { tuning: SMALL, ..Options::default() }
}

/// The log `t`, through a handle that shares nothing with any other, as another process's would.
pub(crate) fn log_with(dir: &Path, options: Options) -> Arc<dyn Log> {
    DiskStore::open_with(dir, options).unwrap().open_or_create("t", &Settings::default()).unwrap()
}

pub(crate) fn log(dir: &Path) -> Arc<dyn Log> {
    log_with(dir, Options::default())
}

pub(crate) fn append(log: &dyn Log, batches: &[&str]) {
    let writer = log.writer().unwrap();
    batches.iter().for_each(|writes| _ = writer.append(&batch(writes)).unwrap());
}

/// The logs `names`, through handles that share nothing with any other.
pub(crate) fn set_with(dir: &Path, names: &[&str], options: Options) -> Arc<dyn LogSet> {
    let store = DiskStore::open_with(dir, options).unwrap();
    let logs: Vec<_> =
        names.iter().map(|name| store.open_or_create(name, &Settings::default()).unwrap()).collect();
    store.log_set(&logs.iter().map(|log| &**log).collect::<Vec<_>>()).unwrap()
}

/// Commits one of `batches` to each of the first logs of `set`.
pub(crate) fn commit(set: &dyn LogSet, batches: &[&str]) -> Result<(), AppendError> {
    let mut transaction = set.begin()?;
    batches.iter().enumerate().try_for_each(|(log, writes)| transaction.write(log, &batch(writes)))?;
    transaction.commit().map(drop)
}

/// Reads `t` through a new handle.
pub(crate) fn read(dir: &Path) -> Result<Tail> {
    Tail::read(&*LogStore::open(&DiskStore::open(dir)?, "t")?, None)
}

pub(crate) fn rows(tail: &Tail) -> Rows {
    let last: BTreeMap<_, _> = tail.records().map(|record| (&record.key, &record.value)).collect();
    last.into_iter().filter_map(|(key, value)| Some((key.clone(), value.clone()?))).collect()
}

pub(crate) fn first_segment(dir: &Path) -> PathBuf {
    dir.join("tables/t/00000000000000000000.log")
}

pub(crate) fn head(dir: &Path) -> PathBuf {
    dir.join("tables/t/head")
}

pub(crate) fn has_extension(path: &Path, extension: &str) -> bool {
    path.extension().is_some_and(|found| found == extension)
}

pub(crate) fn is_segment_sync(operation: Operation<'_>) -> bool {
    matches!(operation, Operation::Sync(file) if has_extension(file.path(), "log"))
}

pub(crate) fn read_tree(dir: &Path) -> Tree {
    let mut tree = Tree::new();
    for entry in fs::read_dir(dir).unwrap().map(Result::unwrap) {
        let name = PathBuf::from(entry.file_name());
        if entry.path().is_dir() {
            tree.extend(read_tree(&entry.path()).into_iter().map(|(path, bytes)| (name.join(path), bytes)));
        }
        tree.insert(name, fs::read(entry.path()).ok());
    }
    tree
}

/// A store that format version 1 wrote, with the table `t`.
pub(crate) fn version_1() -> Tree {
    read_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-1"))
}

/// A store that format version 2 wrote, as a loss of power left it. The tables `t` and `u` have two transactions in
/// their journal. The second is in neither the mark nor the segment of `t`, which also has compressed frames.
pub(crate) fn version_2() -> Tree {
    read_tree(&Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/fixtures/version-2"))
}

/// Bytes that do not compress.
pub(crate) fn noise(seed: u64, len: usize) -> Vec<u8> {
    let mut bytes = vec![0; len];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

/// A new folder that holds `tree`.
pub(crate) fn write_tree(tree: &Tree) -> TempDir {
    let dir = scratch();
    for (path, bytes) in tree {
        let path = dir.path().join(path);
        bytes.as_ref().map_or_else(|| fs::create_dir(&path), |bytes| fs::write(&path, bytes)).unwrap();
    }
    dir
}

pub(crate) fn text(dir: &Path, name: &str) -> String {
    Tail::read(&*open(dir, name), None).unwrap().text()
}

pub(crate) fn ends(dir: &Path) -> Result<Vec<u64>> {
    let ends = set_with(dir, &["t", "u"], Options::default()).ends()?;
    Ok(ends.iter().map(|end| end.offset(0)).collect())
}

pub(crate) fn links(dir: &Path) -> Vec<PathBuf> {
    read_tree(dir)
        .into_keys()
        .filter(|path| has_extension(path, "journal"))
        .map(|path| dir.join(path))
        .collect()
}

pub(crate) fn is_journal_sync(operation: Operation<'_>) -> bool {
    matches!(operation, Operation::Sync(file) if has_extension(file.path(), "journal"))
}

pub(crate) fn is_seal(operation: Operation<'_>) -> bool {
    matches!(operation, Operation::Write { file, bytes, .. } if has_extension(file.path(), "journal") && bytes.len() <= 8)
}

pub(crate) fn writes_to(operation: Operation<'_>, path: &str) -> bool {
    matches!(operation, Operation::Write { file, .. } if file.path().ends_with(path))
}

/// Options under which the operations that are `chosen` fail.
pub(crate) fn failing(chosen: impl Fn(Operation<'_>) -> bool + Send + Sync + 'static) -> Options {
    intercepted(move |it| if chosen(it) { Err(io::Error::other("the disk failed")) } else { it.perform() })
}

/// Runs `work`, whose waits fail instead of hanging.
pub(crate) fn patiently<T>(work: impl FnOnce() -> T) -> T {
    keyfold_runtime::CancelToken::new().timeout(PATIENCE).run(work)
}

pub(crate) fn open(dir: &Path, name: &str) -> Arc<dyn Log> {
    LogStore::open(&DiskStore::open(dir).unwrap(), name).unwrap()
}

/// Locks a file or folder, as a process that was then stopped.
pub(crate) fn hold(path: impl AsRef<Path>) -> fs::File {
    let file = fs::File::open(path).unwrap();
    file.lock().unwrap();
    file
}
