//! The batcher's decisions, on a clock that the tests move.

use std::time::Duration;

use super::batcher::{Batcher, Limits, MAX_BYTES, MAX_QUEUED, Queued, Work};
use crate::backend::key_store::RecordId;
use crate::util::clock::Timestamp;

fn at(millis: u64) -> Timestamp {
    Timestamp::MIN + Duration::from_millis(millis)
}

fn took(millis: u64) -> Option<Duration> {
    (millis > 0).then(|| Duration::from_millis(millis))
}

/// Each write's item is its key.
fn push(batcher: &mut Batcher<u8>, keys: impl IntoIterator<Item = u8>, now: Timestamp) {
    for key in keys {
        batcher.push(RecordId([key; 32]), 1, key, now).unwrap();
    }
}

fn holding(keys: impl IntoIterator<Item = u8>) -> Batcher<u8> {
    let mut batcher = Batcher::new(Limits { workers: 2, rows: 64 });
    push(&mut batcher, keys, at(0));
    batcher
}

fn keys(batch: &[Queued<u8>]) -> Vec<u8> {
    batch.iter().map(|queued| queued.item).collect()
}

#[test]
fn a_batch_is_sorted_and_a_second_write_of_a_key_waits_for_the_first() {
    let mut batcher = holding([3, 1, 3, 2]);
    let first = batcher.take(at(0));
    assert_eq!((keys(&first), batcher.work(at(0))), (vec![1, 2, 3], Work::None));
    batcher.finish(&first, took(1));
    assert_eq!(keys(&batcher.take(at(1))), [3]);
}

#[test]
fn rows_bytes_and_the_queue_are_capped() {
    assert_eq!(holding(0..100).take(at(0)).len(), 64);

    let mut batcher = holding([1]);
    batcher.push(RecordId([2; 32]), 2 * MAX_BYTES, 2, at(0)).unwrap();
    push(&mut batcher, [3], at(0));
    assert_eq!([(); 2].map(|()| keys(&batcher.take(at(0)))), [vec![1, 3], vec![2]]);

    let mut batcher = holding(std::iter::repeat_n(1, MAX_QUEUED));
    assert_eq!(batcher.push(RecordId([2; 32]), 1, 2, at(0)), None);
}

#[test]
fn a_worker_is_added_only_when_all_are_busy_and_up_to_the_limit() {
    let mut batcher = holding([1]);
    for (key, is_added) in [(2, true), (3, true), (4, false)] {
        assert_eq!([batcher.add_worker(), batcher.add_worker()], [is_added, false]);
        batcher.take(at(0));
        push(&mut batcher, [key], at(0));
    }
}

#[test]
fn halving_finds_a_rejected_write_in_few_batches() {
    let (mut batcher, mut sent, mut written, mut failed) = (holding(0..64), 0, 0, Vec::new());
    while batcher.work(at(0)) == Work::Ready {
        let batch = batcher.take(at(0));
        let rows = batch.len();
        batcher.finish(&batch, None);
        sent += 1;
        if keys(&batch).contains(&37) {
            failed.extend(batch.into_iter().filter_map(|queued| batcher.retry_in_half(queued, rows, at(0))));
        } else {
            written += rows;
        }
    }
    assert_eq!((written, failed, sent), (63, vec![37], 13));
}

#[test]
fn locked_writes_pause_take_turns_with_new_ones_and_run_out_of_time() {
    let mut batcher = holding(0..20);
    let batch = batcher.take(at(0));
    batcher.finish(&batch, took(1));
    assert!(batch.into_iter().all(|queued| batcher.retry_later(queued, at(1)).is_none()));
    assert!(matches!(batcher.work(at(0)), Work::At(due) if due <= at(5)));

    push(&mut batcher, [100], at(5));
    let [retried, new, mut next] = [(); 3].map(|()| batcher.take(at(5)));
    assert_eq!((retried.len(), keys(&new), next.len()), (8, vec![100], 8));
    let key = next[0].item;
    assert_eq!(batcher.retry_later(next.remove(0), at(4000)), Some(key));
}

#[test]
fn a_write_that_stays_locked_is_not_tried_again_before_the_others_that_are_due() {
    let (mut batcher, mut tried) = (holding(0..24), Vec::new());
    for now in [0, 200, 400, 600].map(at) {
        let batch = batcher.take(now);
        batcher.finish(&batch, None);
        tried.extend(keys(&batch));
        assert!(batch.into_iter().all(|queued| batcher.retry_later(queued, now).is_none()));
    }
    tried[24..].sort_unstable();
    assert_eq!(tried[..24], tried[24..]);
}

#[test]
fn batches_shrink_for_slow_rows_and_not_for_a_slow_round_trip() {
    for (round_trip, row, expected) in [(0, 10, 10), (300, 0, 64)] {
        let (mut batcher, mut rows) = (holding([0]), 0);
        for _ in 0..10 {
            let batch = batcher.take(at(0));
            rows = batch.len();
            batcher.finish(&batch, took(round_trip + row * rows as u64));
            batcher.remove_older(at(0));
            push(&mut batcher, 0..100, at(0));
        }
        assert_eq!(rows, expected);
    }
}

#[test]
fn the_newest_go_first_once_callers_leave_before_their_turn() {
    let mut batcher = holding(0..200);
    let first = batcher.take(at(0));
    batcher.finish(&first, took(100));
    assert_eq!(keys(&batcher.take(at(100)))[0], 64);
    batcher.abandon(200, at(0), at(110));
    assert_eq!(keys(&batcher.take(at(110))), (135..199).collect::<Vec<_>>());
}
