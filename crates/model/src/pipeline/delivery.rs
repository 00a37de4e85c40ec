//! The files of one target, from their first byte to their final names.
//!
//! llama.cpp would load a mix of two runs' shards without a word. So while any name of a set belongs to
//! another run, finished shards wait under hidden names, and the old ones go before the new ones come.

use std::fs::{self, File, TryLockError};
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};
use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::{AcqRel, Relaxed};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use blockquant_gguf::{Destination, Fault, Finished, Writer};

use crate::pieces::Piece;
use crate::plan::{Output, Target, hidden};
use crate::{Error, fingerprint};

pub(super) struct Delivery<'a> {
    pub target: &'a Target,
    pub slots: Vec<Slot<'a>>,
    /// Whether a name is taken by a file that must stay until the new set is complete.
    pub blocked: bool,
    _lock: Option<Lock>,
}

pub(super) struct Slot<'a> {
    pub output: &'a Output,
    /// With any link followed.
    pub path: PathBuf,
    /// Where an earlier run left this shard, if it is still right.
    pub kept: Option<PathBuf>,
    state: Mutex<State>,
    unwritten: AtomicU64,
    digest: AtomicU64,
}

enum State {
    Waiting,
    Writing(Arc<Writer>),
    /// Complete, but gone if the run fails.
    Finished(Finished),
    /// Complete, and there to stay.
    Stored,
}

impl Slot<'_> {
    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl<'a> Delivery<'a> {
    /// A run that is not `alone` makes one shard, beside the jobs for the others.
    pub fn new(target: &'a Target, alone: bool) -> Result<Self, Error> {
        let slot = |output: &'a Output| {
            let unwritten = output.tensors.iter().map(|tensor| tensor.elements()).sum::<u64>().into();
            let path = Destination::new(&output.path)?.path().to_owned();
            Ok(Slot { output, path, kept: None, state: State::Waiting.into(), unwritten, digest: 0.into() })
        };
        let slots = target.outputs.iter().map(slot).collect::<Result<Vec<_>, Error>>()?;
        let lock = target.shard_prefix.as_deref().filter(|_| alone).map(Lock::take).transpose()?;
        Ok(Self { target, slots, blocked: false, _lock: lock })
    }

    pub fn needs(&self, step: usize) -> bool {
        self.slots[self.target.steps[step].to.0].kept.is_none()
    }

    /// Writes a piece's bytes from byte `start` of its tensor on, and finishes the file if they were the last.
    pub fn write(&self, piece: &Piece, start: u64, bytes: &[u8], digest: u64) -> Result<(), Error> {
        let (file, tensor) = self.target.steps[piece.index].to;
        let slot = &self.slots[file];
        self.writer(slot)?.write_at(tensor, start, bytes)?;
        slot.digest.fetch_add(digest, Relaxed);
        if slot.unwritten.fetch_sub(piece.len(), AcqRel) == piece.len() { self.finish(slot) } else { Ok(()) }
    }

    /// Finishes the files that have no values, and so got no piece.
    pub fn finish_empty(&self) -> Result<(), Error> {
        let is_waiting = |slot: &&Slot| slot.kept.is_none() && matches!(*slot.state(), State::Waiting);
        self.slots
            .iter()
            .filter(is_waiting)
            .try_for_each(|slot| self.writer(slot).map(drop).and_then(|()| self.finish(slot)))
    }

    fn first_home(&self, slot: &Slot) -> PathBuf {
        if self.blocked { hidden(&slot.path, "pending") } else { slot.path.clone() }
    }

    fn writer(&self, slot: &Slot) -> Result<Arc<Writer>, Error> {
        let mut state = slot.state();
        if let State::Writing(writer) = &*state {
            return Ok(writer.clone());
        }
        let (path, Output { metadata, tensors, header, .. }) = (self.first_home(slot), slot.output);
        let writer = Arc::new(match header {
            Some(header) => Writer::with_header(path, header.clone(), tensors)?,
            None => Writer::create(path, metadata, tensors)?,
        });
        *state = State::Writing(writer.clone());
        Ok(writer)
    }

    fn finish(&self, slot: &Slot) -> Result<(), Error> {
        let State::Writing(writer) = std::mem::replace(&mut *slot.state(), State::Stored) else {
            unreachable!("a file is finished once, after it was begun")
        };
        let mut writer = Arc::into_inner(writer).expect("all writes have ended");
        if self.target.set.is_none() {
            *slot.state() = State::Finished(writer.finish()?);
            return Ok(());
        }
        writer.amend(&fingerprint::with_digest(&slot.output.metadata, slot.digest.load(Relaxed)))?;
        // A later run trusts this file, so it must outlast a power cut.
        writer.durable().finish()?.publish().map_err(|error| match &error.fault {
            // A later job for this shard has taken this one for dead.
            Fault::Io(cause) if cause.kind() == ErrorKind::NotFound => Error::Busy(error.path),
            _ => error.into(),
        })
    }

    /// Removes the shards that this run has stored.
    pub fn withdraw(&self) -> Result<(), Error> {
        self.slots.iter().filter(|slot| slot.kept.is_none()).try_for_each(|slot| remove(&slot.path))
    }

    pub fn publish(self) -> Result<(), Error> {
        // A model is loaded through its first shard, so the old one goes first and the new one comes last.
        let doomed = match (self.blocked, self.target.set.is_some(), &self.slots[..]) {
            (true, _, all) => all,
            (false, false, [first, _, ..]) if self.target.shard_prefix.is_some() => {
                std::slice::from_ref(first)
            }
            _ => &[],
        };
        doomed
            .iter()
            .filter(|slot| slot.kept.as_ref() != Some(&slot.path))
            .try_for_each(|slot| remove(&slot.path))?;
        for slot in self.slots.iter().rev() {
            let home = slot.kept.clone().unwrap_or_else(|| self.first_home(slot));
            match std::mem::replace(&mut *slot.state(), State::Stored) {
                State::Finished(file) => file.publish()?,
                _ if home != slot.path => fs::rename(home, &slot.path).map_err(Error::io(&slot.path))?,
                _ => remove(&hidden(&slot.path, "pending"))?,
            }
        }
        self.target.superseded().iter().try_for_each(|path| remove(path))
    }
}

fn remove(path: &Path) -> Result<(), Error> {
    match fs::remove_file(path) {
        Err(cause) if cause.kind() != ErrorKind::NotFound => Err(Error::io(path)(cause)),
        _ => Ok(()),
    }
}

/// Keeps two runs from writing one set of shards at the same time.
struct Lock {
    path: PathBuf,
    _file: File,
}

impl Lock {
    fn take(prefix: &Path) -> Result<Self, Error> {
        let path = hidden(prefix, "lock");
        let attempt = || -> io::Result<_> {
            let file = File::options().read(true).append(true).create(true).open(&path)?;
            // Where a file system has no locks, there is nothing better to do than to go on.
            let busy = matches!(file.try_lock(), Err(TryLockError::WouldBlock));
            // The last holder may have removed the file just after it was opened here.
            let same = same_file::Handle::from_path(&path).ok()
                == Some(same_file::Handle::from_file(file.try_clone()?)?);
            Ok((same && !busy).then_some(file))
        };
        let file = attempt().map_err(Error::io(prefix))?.ok_or_else(|| Error::Busy(prefix.into()))?;
        Ok(Self { path, _file: file })
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // One that stays behind does no harm.
        _ = fs::remove_file(&self.path);
    }
}
