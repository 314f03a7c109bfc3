//! The rules about time. They compare the store's own readings, so a slow machine breaks none.

use std::time::Duration;

use tokio::time::{Instant, sleep};

use super::listing::everything;
use super::probe::{Checked, LONG, Made, Probe, fresh_id, listed, unlisted};
use crate::backend::key_store::{Swap, Write};

/// Not whole seconds, which a store might round down to.
const BRIEF: Duration = Duration::from_millis(1500);
const ROUNDING: Duration = Duration::from_millis(5);
const BETWEEN_LOOKS: Duration = Duration::from_millis(50);

/// The store's time, from a read of an entry that lasts.
async fn now(probe: &Probe, witness: Made<'_>) -> Checked<Duration> {
    let entry = probe.get(witness.id).await?;
    entry.map(|entry| entry.read_at).ok_or_else(|| probe.broken("an entry was gone long before its `keep` had passed"))
}

pub(super) async fn clock(probe: &Probe) -> Checked {
    const PAUSE: Duration = Duration::from_millis(200);
    let started = Instant::now();
    let first = probe.insert(fresh_id(), unlisted(b"first")).await?;
    sleep(PAUSE).await;
    let read_at = now(probe, first).await?;
    let (passed, most) = (read_at.saturating_sub(first.at), started.elapsed());
    let in_pace = (PAUSE / 2..=most * 2).contains(&passed);
    probe
        .require(in_pace, format!("`read_at` was {passed:?} after the write, when {PAUSE:?} to {most:?} had passed"))?;

    let second = probe.replace(first, unlisted(b"second")).await?;
    probe.require(second.at >= read_at, "a write's time was before that of an earlier read")?;
    sleep(BETWEEN_LOOKS).await;
    let Swap::Conflict(reported) = probe.swap(second.id, None, unlisted(b"wrong")).await? else {
        return Err(probe.broken("an entry was gone long before its `keep` had passed"));
    };
    for entry in [reported, probe.get(second.id).await?] {
        let right = entry.is_some_and(|entry| entry.written_at == second.at && entry.read_at > second.at);
        probe.require(right, "`written_at` was not the time that the latest write gave, or `read_at` was not later")?;
    }
    Ok(())
}

pub(super) async fn expire(probe: &Probe) -> Checked {
    let brief = || Write { keep: BRIEF, ..listed(b"brief") };
    let endless = probe.insert(fresh_id(), Write { keep: Duration::MAX, ..unlisted(b"endless") }).await?;
    // This is a conflict only if the machine stalled for all of `BRIEF`.
    let (short, long) = (probe.insert(fresh_id(), brief()).await?, listed(b"extended"));
    let extended = match probe.swap(short.id, Some(short.write.version), long).await? {
        Swap::Written { at } => Made { id: short.id, write: long, at },
        Swap::Conflict(_) => probe.insert(short.id, long).await?,
    };
    let unread = probe.insert(fresh_id(), brief()).await?;
    let unswapped = probe.insert(fresh_id(), brief()).await?;
    let shortened = probe.replace(probe.insert(fresh_id(), listed(b"long")).await?, brief()).await?;
    watch_expire(probe, shortened, endless).await?;

    probe.still_has(extended, "after a write had extended the `keep`").await?;
    let shown = everything(probe).await?.iter().any(|(id, _)| [unread.id, shortened.id].contains(id));
    probe.require(!shown, "`list` gave an expired entry")?;
    let swap = probe.swap(unswapped.id, Some(unswapped.write.version), unlisted(b"late")).await?;
    probe.require(swap == Swap::Conflict(None), "a swap that expected an expired version did not find it absent")?;
    probe.still_has(probe.insert(unread.id, unlisted(b"again")).await?, "after an expired id was used again").await?;
    let shown = everything(probe).await?.iter().any(|(id, _)| *id == unread.id);
    probe.require(!shown, "an id that was used again kept its expired entry's place in the list")?;
    probe.replace(endless, Write { keep: LONG, ..unlisted(b"") }).await.map(drop)
}

async fn watch_expire(probe: &Probe, made: Made<'_>, witness: Made<'_>) -> Checked {
    let (due, give_up) = (made.at + made.write.keep, Instant::now() + Duration::from_secs(30));
    while Instant::now() < give_up {
        let before = now(probe, witness).await?;
        if probe.get(made.id).await?.is_none() {
            let early = due.saturating_sub(now(probe, witness).await?);
            return probe.require(early <= ROUNDING, format!("an entry was gone {early:?} before its time"));
        }
        probe.require(before <= due + ROUNDING, "`get` gave an entry after its `keep` had passed")?;
        sleep(BETWEEN_LOOKS).await;
    }
    Err(probe.broken("an entry did not expire, because the store's clock stopped"))
}
