//! Finding the shards that an earlier run finished.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use blockquant_gguf::Destination;

use super::{Delivery, Progress, Worker};
use crate::{Error, Plan, pieces};

/// Keeps each shard that has the planned header, if the weights that it was made from are still the same.
pub(super) fn keep_finished(
    plan: &Plan,
    deliveries: &mut [Delivery],
    progress: &Progress,
) -> Result<(), Error> {
    if !plan.options.resumes() {
        return Ok(());
    }
    let found = |delivery: &Delivery| {
        Vec::from_iter(delivery.slots.iter().map(|slot| slot.output.earlier_copies(&slot.path)))
    };
    let found = Vec::from_iter(deliveries.iter().map(found));
    let in_doubt = |&step: &usize| {
        plan.targets.iter().zip(&found).any(|(target, found)| !found[target.steps[step].to.0].is_empty())
    };

    let digests = Vec::from_iter(plan.steps().iter().map(|_| AtomicU64::new(0)));
    pieces::share(
        plan.threads(),
        plan.pieces((0..digests.len()).filter(in_doubt).collect()),
        |worker: &mut Worker, piece| {
            progress.check()?;
            worker.read(plan, piece).map(|digest| _ = digests[piece.index].fetch_add(digest, Relaxed))
        },
    )?;

    for (delivery, found) in deliveries.iter_mut().zip(found) {
        let mut sums = vec![0u64; found.len()];
        for (step, digest) in delivery.target.steps.iter().zip(&digests) {
            sums[step.to.0] = sums[step.to.0].wrapping_add(digest.load(Relaxed));
        }
        for ((slot, copies), sum) in delivery.slots.iter_mut().zip(found).zip(sums) {
            slot.kept = copies.iter().find(|&&(_, digest)| digest == sum).map(|(path, _)| path.clone());
            if let (Some(_), None, [(stale, _), ..]) = (plan.options.shard, &slot.kept, &copies[..]) {
                // The weights have changed, and may have in the other shards too.
                return Err(Error::ForeignShard(stale.clone()));
            }
            delivery.blocked |=
                plan.options.shard.is_none() && slot.path.exists() && slot.kept.as_ref() != Some(&slot.path);
            progress.shards_kept.fetch_add(slot.kept.is_some().into(), Relaxed);
        }
    }
    // Until now, any shard with the right header counted as finished.
    let unfinished =
        || deliveries.iter().flat_map(|delivery| &delivery.slots).filter(|slot| slot.kept.is_none());
    let needed = unfinished().map(|slot| slot.output.bytes).sum();
    Ok(unfinished().try_for_each(|slot| Destination::new(&slot.path)?.check_space(needed))?)
}
