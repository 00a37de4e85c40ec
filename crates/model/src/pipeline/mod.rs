//! Running a plan. Each thread takes the next piece of a tensor, reads it, and encodes and writes it for
//! each output.
//!
//! Every piece's place in the outputs is known beforehand, so threads never wait for each other, and
//! memory is a few small buffers for each thread.

mod delivery;
mod progress;
mod resume;
mod worker;

use blockquant_gguf::Destination;
use delivery::Delivery;
pub use progress::Progress;
use worker::Worker;

use crate::pieces::{self, PIECE, Piece};
use crate::{Error, Plan};

impl Plan {
    /// How many threads a run uses.
    pub fn threads(&self) -> usize {
        pieces::thread_count(self.options.threads)
    }

    /// Writes the outputs. They appear only once all are complete; after an error, nothing has changed.
    ///
    /// With [`Options::split_max_size`](crate::Options::split_max_size), finished shards stay for the next run.
    pub fn run(&self, progress: &Progress) -> Result<(), Error> {
        self.check_coverage()?;
        self.check_neighbours()?;
        if self.options.shard.is_some() {
            // What killed jobs have left must not count against the disk's room.
            self.outputs()
                .try_for_each(|path| Destination::new(path).map(|place| place.remove_unfinished()))?;
        }
        self.check_destinations()?;
        let deliveries =
            self.targets.iter().map(|target| Delivery::new(target, self.options.shard.is_none()));
        let mut deliveries = deliveries.collect::<Result<Vec<_>, _>>()?;
        resume::keep_finished(self, &mut deliveries, progress)?;

        let is_needed = |step: &usize| deliveries.iter().any(|delivery| delivery.needs(*step));
        let (needed, kept): (Vec<_>, Vec<_>) = (0..self.steps().len()).partition(is_needed);
        progress.advance(kept.iter().map(|&step| self.source_of(&self.steps()[step]).elements()).sum());
        pieces::share(self.threads(), self.pieces(needed), |worker: &mut Worker, piece| {
            progress.check()?;
            worker.process(self, &deliveries, piece).map(|()| progress.advance(piece.len()))
        })?;

        deliveries.iter().try_for_each(Delivery::finish_empty)?;
        // Of two jobs that do not belong together and began at once, the later to store its shard sees the other's.
        let neighbours = self.check_neighbours();
        if let Err(Error::ForeignShard(_)) = neighbours {
            deliveries.iter().try_for_each(Delivery::withdraw)?;
        }
        neighbours?;
        progress.check()?;
        deliveries.into_iter().try_for_each(Delivery::publish)
    }

    /// The pieces of the steps with these indices.
    fn pieces(&self, steps: Vec<usize>) -> impl Iterator<Item = Piece> {
        // A value takes up to 4 bytes in each of three buffers.
        let allowed =
            self.options.max_buffer_size.map_or(u64::MAX, |bytes| bytes / 12 / self.threads() as u64);
        steps.into_iter().flat_map(move |index| {
            let step = &self.steps()[index];
            let by_rows = self.targets.iter().any(|target| target.steps[index].importance.is_some());
            let len = if self.source.is_transposed(step.from) { 4 * PIECE } else { PIECE };
            Piece::all(index, self.source_of(step), by_rows, len.min(allowed))
        })
    }
}
