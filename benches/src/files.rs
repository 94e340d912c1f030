//! Generated inputs, which are kept from run to run, and the space that files take.

use std::fs::File;
use std::io::BufWriter;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use anyhow::Result;

/// Where the inputs and the Python peers are kept.
pub fn kept_folder() -> Result<PathBuf> {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../target/bench-peers");
    std::fs::create_dir_all(&folder)?;
    Ok(folder.canonicalize()?)
}

/// The kept file called `name`. If it is not there, `write` makes it.
pub fn kept_file(name: &str, write: impl FnOnce(&mut BufWriter<File>) -> Result<()>) -> Result<PathBuf> {
    let path = kept_folder()?.join(name);
    if !path.exists() {
        let draft = path.with_extension("draft");
        let mut out = BufWriter::new(File::create(&draft)?);
        write(&mut out)?;
        out.into_inner()?.sync_all()?;
        std::fs::rename(draft, &path)?;
    }
    Ok(path)
}

/// The MiB of disk that a file takes, or all the files under a folder.
pub fn disk_mib(path: &Path) -> Result<f64> {
    if path.is_dir() {
        return std::fs::read_dir(path)?.map(|entry| disk_mib(&entry?.path())).sum();
    }
    Ok(path.metadata()?.blocks() as f64 * 512.0 / f64::from(1 << 20))
}
