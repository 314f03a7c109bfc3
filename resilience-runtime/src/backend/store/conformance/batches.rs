//! The rule for `swap_batch`.

use super::probe::{Checked, Made, Probe, fresh_id, unlisted};
use crate::backend::key_store::{Swap, SwapRequest, Version};

/// `most` is the size of the largest batch that the store takes.
pub(super) async fn swap_batch(probe: &Probe, most: usize) -> Checked {
    // Each request, with the entry that it meets.
    let mut cases = Vec::new();
    for _ in 0..4 {
        let replaced = probe.insert(fresh_id(), unlisted(b"old")).await?;
        let kept = probe.insert(fresh_id(), unlisted(b"old")).await?;
        for (id, expected, found) in [
            (fresh_id(), None, None),
            (fresh_id(), Some(Version::fresh()), None),
            (replaced.id, Some(replaced.write.version), Some(replaced)),
            (kept.id, None, Some(kept)),
        ] {
            cases.push((SwapRequest { id, expected, write: unlisted(b"new") }, found));
        }
    }
    cases.sort_by_key(|(request, _)| (probe.node_of(request.id), request.id));
    let nodes = cases.chunk_by(|(one, _), (next, _)| probe.node_of(one.id) == probe.node_of(next.id));
    for batch in nodes.flat_map(|cases| cases.chunks(most.max(1))) {
        let requests: Vec<_> = batch.iter().map(|(request, _)| *request).collect();
        for (&(SwapRequest { id, expected, write }, found), swap) in
            batch.iter().zip(probe.swap_batch(&requests).await?)
        {
            let is_expected = expected == found.map(|made| made.write.version);
            match (swap, found) {
                (Swap::Written { at }, _) if is_expected => {
                    probe.still_has(Made { id, write, at }, "after a batch").await?;
                }
                (Swap::Conflict(entry), Some(made)) if !is_expected => {
                    probe.same("a conflict in a batch", entry.as_ref(), made)?;
                    probe.still_has(made, "after a conflict in a batch").await?;
                }
                (Swap::Conflict(None), None) if !is_expected && probe.get(id).await?.is_none() => {}
                _ => return Err(probe.broken("a write in a batch did not get the answer that `swap` gives")),
            }
        }
    }
    Ok(())
}
