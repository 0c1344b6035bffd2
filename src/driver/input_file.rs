//! A file that an address names. It is read anew each time, so that a rotated secret takes effect. A pipe
//! can be read only once, so what it gave is kept.

use std::fmt;
use std::fs::File;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, OnceLock, PoisonError};
use std::time::SystemTime;

use crate::runtime::os::{self, Identity};

/// Twenty times the size of a system's whole bundle of authorities.
const MAX_BYTES: u64 = 4 << 20;

/// What a pipe gave, or why it could not be read.
type Drained = Arc<OnceLock<Result<Vec<u8>, String>>>;
/// With the time of its creation.
type PipeId = (Identity, Option<SystemTime>);

/// The pipes that this process has read, for a second client or option that names the same one.
static PIPES: Mutex<Vec<(PipeId, Drained)>> = Mutex::new(Vec::new());

#[derive(Clone)]
pub(crate) struct InputFile {
    path: PathBuf,
    /// Once set, the path is not looked at again: `/dev/fd/N` may since have become something else.
    pipe: Arc<OnceLock<Drained>>,
}

impl InputFile {
    pub(crate) fn path(&self) -> &Path {
        &self.path
    }

    pub(crate) fn read(&self) -> io::Result<Vec<u8>> {
        let drained = match self.pipe.get() {
            Some(drained) => drained,
            None => match std::fs::metadata(&self.path)? {
                found if found.is_file() || found.is_dir() => return read_whole(&self.path),
                found => {
                    let identity = os::identity_of_pipe(&self.path, &found);
                    self.pipe.get_or_init(|| pipe((identity, found.created().ok())))
                }
            },
        };
        let read = || read_whole(&self.path).map_err(|error| error.to_string());
        drained.get_or_init(read).clone().map_err(io::Error::other)
    }
}

fn pipe(id: PipeId) -> Drained {
    let mut pipes = PIPES.lock().unwrap_or_else(PoisonError::into_inner);
    let index = pipes.iter().position(|(known, _)| *known == id).unwrap_or_else(|| {
        pipes.push((id, Drained::default()));
        pipes.len() - 1
    });
    pipes[index].1.clone()
}

fn read_whole(path: &Path) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    match File::open(path)?.take(MAX_BYTES + 1).read_to_end(&mut bytes)? as u64 {
        ..=MAX_BYTES => Ok(bytes),
        _ => Err(io::Error::other(format!("it is larger than {} MiB", MAX_BYTES >> 20))),
    }
}

impl<P: AsRef<Path>> From<P> for InputFile {
    fn from(path: P) -> Self {
        Self { path: path.as_ref().into(), pipe: Arc::default() }
    }
}

impl PartialEq for InputFile {
    fn eq(&self, other: &Self) -> bool {
        self.path == other.path
    }
}

/// The quoted path, for messages.
impl fmt::Debug for InputFile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.path.fmt(f)
    }
}
