//! The rule for `list`.

use super::probe::{Checked, Made, Probe, fresh_id, listed, unlisted};
use crate::backend::key_store::{Entry, RecordId};

pub(super) async fn list(probe: &Probe) -> Checked {
    // Neighbours, so that entries from earlier runs do not come between them.
    let base = fresh_id();
    let id = |last: u8| {
        let mut id = base;
        id.0[31] = last;
        id
    };
    let mut wanted = Vec::new();
    for last in [0x80, 0x0a, 0xff, 0x7f, 0x01, 0x61, 0x42] {
        wanted.push(probe.insert(id(last), listed(b"listed")).await?);
    }
    probe.insert(id(0x02), unlisted(b"never listed")).await?;
    probe.replace(probe.insert(id(0x03), listed(b"listed")).await?, unlisted(b"no longer listed")).await?;
    wanted.push(probe.replace(probe.insert(id(0x04), unlisted(b"not yet")).await?, listed(b"listed later")).await?);
    wanted.push(probe.replace(probe.insert(id(0x05), listed(b"once")).await?, listed(b"listed twice")).await?);
    wanted.sort_by_key(|made| made.id);

    probe.require(probe.list(None, 0).await?.is_empty(), "a limit of 0 gave entries")?;
    for limit in [1, 3, wanted.len()] {
        let mut after = id(0);
        for page in wanted.chunks_exact(limit) {
            matches(probe, &probe.list(Some(after), limit).await?, page)?;
            after = page[limit - 1].id;
        }
    }
    let mut all = everything(probe).await?;
    all.retain(|(found, _)| (id(0)..=id(0xff)).contains(found));
    matches(probe, &all, &wanted)
}

pub(super) async fn everything(probe: &Probe) -> Checked<Vec<(RecordId, Entry)>> {
    const PAGE: usize = 100;
    let mut all: Vec<(RecordId, Entry)> = Vec::new();
    loop {
        let page = probe.list(all.last().map(|(id, _)| *id), PAGE).await?;
        let is_last = page.len() < PAGE;
        all.extend(page);
        probe.require(all.is_sorted_by(|(a, _), (b, _)| a < b), "`list` gave ids twice or out of order")?;
        if is_last {
            return Ok(all);
        }
    }
}

fn matches(probe: &Probe, found: &[(RecordId, Entry)], wanted: &[Made<'_>]) -> Checked {
    let found_ids: Vec<_> = found.iter().map(|(id, _)| *id).collect();
    let wanted_ids: Vec<_> = wanted.iter().map(|made| made.id).collect();
    if found_ids != wanted_ids {
        let [found, wanted] = [found_ids, wanted_ids].map(|ids| ids.iter().map(|id| id.0[31]).collect::<Vec<_>>());
        return Err(probe.broken(format_args!("`list` gave the ids that end in {found:02x?}, and not {wanted:02x?}")));
    }
    found.iter().zip(wanted).try_for_each(|((_, entry), made)| probe.same("`list`", Some(entry), *made))
}
