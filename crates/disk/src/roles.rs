//! Roles. A role's file holds the token of its latest holder.
//!
//! An append checks the token and commits under a shared lock on that file. A takeover writes its own token and
//! then waits for the exclusive lock, by when every append that saw the old token is over. Nothing here is
//! synced, since no holder outlives the machine.

use std::fs::File;
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use keyfold_log::{Error, Result, random_id};
use siphasher::sip128::SipHasher13;

use crate::header::{self, PREFIX_LEN};
use crate::locks::{self, Held, LockHolder, Mode};
use crate::options::Options;

const TOKEN_LEN: usize = PREFIX_LEN + 8;
/// Where the file notes the process that last appended under the role.
const WRITER_NOTE: u64 = TOKEN_LEN as u64;

/// One holder's term in a role.
pub(crate) struct RoleTerm {
    role: String,
    path: PathBuf,
    pub(crate) token: u64,
    options: Arc<Options>,
}

impl RoleTerm {
    pub(crate) fn acquire(dir: &Path, role: &str, options: Arc<Options>) -> Result<Self> {
        // A role is any text, and may be longer than a file's name.
        // Version 1 had no extension, so an old keyfold that is still running deposes nobody.
        let path = dir.join(format!("{:032x}.role", SipHasher13::new().hash(role.as_bytes()).as_u128()));
        let file = match options.files.create(&path) {
            Err(error) if error.is_io(ErrorKind::AlreadyExists) => options.files.open(&path)?,
            created => created?,
        };
        let term = Self { role: role.into(), path, token: random_id() >> 1, options };
        file.write_at(0, &term.encode())?;
        drop(term.lock(file.into_file(), Mode::Exclusive)?);
        Ok(term)
    }

    fn encode(&self) -> Vec<u8> {
        header::encode(header::ROLE, |out| header::put_words(out, &[self.token]))
    }

    fn lock(&self, file: File, mode: Mode) -> Result<Held> {
        locks::lock(file, &self.path, mode, &self.options, || match mode {
            Mode::Exclusive => LockHolder {
                process: File::open(&self.path)
                    .ok()
                    .and_then(|file| locks::noted_process(&file, WRITER_NOTE)),
                activity: format!("writing as the leader of {:?}", self.role),
            },
            Mode::Shared => {
                LockHolder { process: None, activity: format!("taking over the role {:?}", self.role) }
            }
        })
    }

    /// Fails if the role has passed on, and else keeps a takeover from returning while the result lives.
    pub(crate) fn hold(&self) -> Result<Held> {
        let fenced = || Error::Fenced { role: self.role.clone() };
        // By its path each time, so that deleting the file cannot leave two holders.
        let file = match self.options.files.open(&self.path) {
            Err(error) if error.is_io(ErrorKind::NotFound) => return Err(fenced()),
            opened => self.lock(opened?.into_file(), Mode::Shared)?,
        };
        if header::read_at(&file.0, &self.path, 0, &mut [0; TOKEN_LEN])? != self.encode() {
            return Err(fenced());
        }
        locks::note_process(&file.0, WRITER_NOTE);
        Ok(file)
    }
}
