//! Runs the scheduler against a model of the table and the broker.

use std::collections::BTreeMap;
use std::fmt::Display;
use std::time::Duration;

use super::{Limits, MAX_TOPICS, Plan, Publish, Scheduler, Signal, Slot};
use crate::outbox::queue::{Queue, Topic};
use crate::util::backoff::Backoff;
use crate::util::clock::Timestamp;

const TICK: Duration = Duration::from_millis(10);
const HANGS: Answer = (Signal::TimedOut, Duration::from_secs(10));
const REFUSES: Answer = (Signal::Refused, TICK);
const ACCEPTS: Answer = (Signal::Accepted, Duration::from_millis(50));
const ENDLESS: usize = 1 << 30;

type Answer = (Signal, Duration);

struct Model {
    scheduler: Scheduler,
    now: Timestamp,
    /// By queue: the messages that are left, and the broker's answer to them.
    queues: BTreeMap<i64, (usize, Answer)>,
    running: Vec<(Slot, Signal, Timestamp)>,
    started: usize,
    accepted: usize,
    peak: usize,
    surveys: usize,
    has_streams: bool,
}

impl Model {
    fn new(ceiling: usize) -> Self {
        let backoff = Backoff { first: Duration::from_millis(100), longest: Duration::from_secs(2) };
        let limits = Limits {
            concurrency: ceiling.min(16),
            ceiling,
            slow_after: Duration::from_secs(1),
            backoff,
            probe_size: 1,
        };
        let (queues, running, started, accepted, peak, surveys) = Default::default();
        Self {
            scheduler: Scheduler::new(limits),
            now: Timestamp::now(),
            queues,
            running,
            started,
            accepted,
            peak,
            surveys,
            has_streams: false,
        }
    }

    fn set(&mut self, topic: impl Display, messages: usize, answer: Answer) {
        self.queues.insert(Topic::named(&topic.to_string()).first_place() | 0xf_ffff, (messages, answer));
    }

    fn run(&mut self, seconds: u32) {
        (self.started, self.accepted) = (0, 0);
        for _ in 0..seconds * 100 {
            self.now = self.now + TICK;
            for (slot, signal, _) in self.running.extract_if(.., |(_, _, end)| *end <= self.now) {
                self.scheduler.end(slot, signal, self.now);
                self.accepted += usize::from(signal == Signal::Accepted);
            }
            self.poll_cycle();
            self.peak = self.peak.max(self.running.len());
        }
    }

    fn poll_cycle(&mut self) {
        let (mut plan, mut claimed) = (self.scheduler.plan(self.now), Vec::new());
        let is_resumed = plan.offer_last_survey();
        claim(&mut self.queues, &mut plan, &mut claimed);
        if !is_resumed || plan.capacity > 0 {
            let last = plan.last_served.0;
            let in_turn = self.queues.range(last + 1..).chain(self.queues.range(..=last));
            let found = in_turn.filter(|(_, (left, _))| *left > 0).map(|(queue, _)| Queue(*queue));
            plan.offer_survey(found.take(plan.reach()).collect(), false);
            self.surveys += 1;
            claim(&mut self.queues, &mut plan, &mut claimed);
        }
        (self.scheduler.last_served, self.scheduler.survey) = plan.finish();
        self.started += claimed.len();
        for (topic, (signal, takes)) in claimed {
            let publish = Publish { topic, has_stream: self.has_streams, is_retry: false };
            self.running.push((self.scheduler.start(publish, self.now), signal, self.now + takes));
        }
    }
}

fn claim(queues: &mut BTreeMap<i64, (usize, Answer)>, plan: &mut Plan<'_>, claimed: &mut Vec<(Topic, Answer)>) {
    while let Some(batch) = plan.next_batch() {
        let (queue, (left, answer)) = queues.range_mut(batch.places[0]..=batch.places[1]).next().unwrap();
        let count = batch.limit.min(*left);
        *left -= count;
        claimed.extend(std::iter::repeat_n((Queue(*queue).topic(), *answer), count));
        plan.note_claimed(&batch, count);
    }
}

#[test]
fn a_relay_that_is_behind_seldom_surveys_and_still_serves_topics_in_turn() {
    let mut model = Model::new(64);
    // As many as a survey lasts cycles, and one that comes later.
    for topics in [3, 4] {
        (0..topics).for_each(|topic| model.set(topic, ENDLESS, (Signal::Accepted, TICK)));
        model.surveys = 0;
        model.run(1);
        assert!(model.surveys <= 34, "{} surveys in 100 cycles", model.surveys);
        let served: Vec<_> = model.queues.values().map(|(left, _)| ENDLESS - left).collect();
        assert!(served.iter().all(|count| count.abs_diff(1600 / topics) <= 32), "{served:?}");
    }
}

#[test]
fn a_healthy_topic_is_served_whenever_it_comes_among_bad_ones() {
    for (answer, topics) in [(HANGS, 1), (HANGS, 5), (HANGS, 20), (REFUSES, 1), (REFUSES, 5), (REFUSES, 50)] {
        for (head_start, has_streams) in [0, 1, 9, 11, 45].into_iter().flat_map(|start| [(start, false), (start, true)])
        {
            let mut model = Model { has_streams, ..Model::new(64) };
            (0..topics).for_each(|topic| model.set(topic, ENDLESS, answer));
            model.run(head_start);
            model.set("healthy", 100, ACCEPTS);
            model.run(5);
            assert_eq!(model.accepted, 100, "{topics} of {answer:?}, {head_start} s ahead");
            assert!(model.peak <= 64);
        }
    }
}

#[test]
fn a_busy_topic_that_begins_to_hang_makes_way() {
    let mut model = Model::new(64);
    model.set("busy", ENDLESS, ACCEPTS);
    model.run(1);
    model.set("busy", ENDLESS, HANGS);
    model.run(1);
    model.set("healthy", 100, ACCEPTS);
    model.run(1);
    assert_eq!(model.accepted, 100);
}

#[test]
fn one_topic_gets_all_of_concurrency_and_no_more_however_slow() {
    for takes in [TICK, Duration::from_secs(3)] {
        let mut model = Model::new(64);
        model.set("only", ENDLESS, (Signal::Accepted, takes));
        model.run(20);
        assert_eq!(model.peak, 16);
    }
}

#[test]
fn under_a_fixed_limit_hanging_topics_keep_half_after_their_first_timeout() {
    let mut model = Model::new(16);
    (0..5).for_each(|topic| model.set(topic, ENDLESS, HANGS));
    model.run(11);
    model.set("healthy", ENDLESS, ACCEPTS);
    model.run(30);
    assert!(model.accepted >= 8 * 20 * 29, "{}", model.accepted);
    assert_eq!(model.peak, 16);
}

#[test]
fn a_slow_topic_leaves_a_quick_one_its_share() {
    let mut model = Model::new(64);
    model.set("slow", ENDLESS, (Signal::Nothing, Duration::from_millis(900)));
    model.set("quick", ENDLESS, ACCEPTS);
    model.run(10);
    assert!(model.accepted >= 7 * 20 * 10, "{}", model.accepted);
}

#[test]
fn refusals_are_bounded_as_a_whole_and_so_is_memory() {
    for (topics, most_a_second) in [(1, 1), (100, 10), (5000, 26)] {
        let mut model = Model::new(64);
        (0..topics).for_each(|topic| model.set(topic, ENDLESS, REFUSES));
        model.run(20);
        model.run(30);
        assert!((15..=30 * most_a_second).contains(&model.started), "{topics} topics: {}", model.started);
        assert_eq!(model.scheduler.topics.len(), topics.min(MAX_TOPICS));
    }
}

#[test]
fn a_topic_that_heals_among_bad_ones_is_served_within_five_seconds() {
    for (answer, topics) in [(HANGS, 1), (HANGS, 5), (REFUSES, 1), (REFUSES, 40)] {
        for outage in [10, 33, 120] {
            let mut model = Model::new(64);
            (0..topics).for_each(|topic| model.set(topic, ENDLESS, answer));
            model.run(outage);
            model.set(0, 100, ACCEPTS);
            model.run(5);
            assert_eq!(model.accepted, 100, "{topics} of {answer:?}, for {outage} s");
        }
    }
}

#[test]
fn a_broker_that_heals_is_served_on_every_topic_within_five_seconds() {
    let mut model = Model::new(64);
    (0..40).for_each(|topic| model.set(topic, ENDLESS, REFUSES));
    model.run(60);
    (0..40).for_each(|topic| model.set(topic, 10, ACCEPTS));
    model.run(5);
    assert_eq!(model.accepted, 400);
}

#[test]
fn a_relay_of_one_slot_seldom_gives_it_to_a_topic_that_hangs() {
    let mut model = Model::new(1);
    model.set("hangs", ENDLESS, HANGS);
    model.set("healthy", ENDLESS, ACCEPTS);
    model.run(600);
    assert!(model.accepted > 9000, "{}", model.accepted);
    assert!((5..=11).contains(&(model.started - model.accepted)), "{}", model.started - model.accepted);
}

/// A message of a stream of its own.
struct Row {
    hangs: bool,
    attempts: i64,
    /// `None` while it is being published.
    due_at: Option<Timestamp>,
}

/// The longest that a healthy message waits behind 20 hanging streams of its topic, if one comes every `ticks`.
fn longest_wait_behind_hanging_streams(ticks: u32) -> Duration {
    let Model { mut scheduler, mut now, .. } = Model::new(64);
    let topic = Topic::named("orders");
    let place = |row: &Row| topic.first_place() + if row.attempts == 0 { 0 } else { (1 << 20) + row.attempts };
    let mut rows: Vec<_> = (0..20).map(|_| Row { hangs: true, attempts: 0, due_at: Some(now) }).collect();
    let (mut running, mut longest) = (Vec::<(usize, Slot, Signal, Timestamp)>::new(), Duration::ZERO);
    for tick in 0..12_000 {
        now = now + TICK;
        if tick % ticks == 0 {
            rows.push(Row { hangs: false, attempts: 0, due_at: Some(now) });
        }
        for (index, slot, signal, _) in running.extract_if(.., |(.., end)| *end <= now) {
            scheduler.end(slot, signal, now);
            rows[index].due_at = rows[index].hangs.then(|| now + Duration::from_secs(1));
        }
        let mut due: Vec<_> = (0..rows.len()).filter(|index| rows[*index].due_at.is_some_and(|at| at <= now)).collect();
        due.sort_by_key(|index| place(&rows[*index]));
        let mut queues: Vec<_> = due.iter().map(|index| Queue(place(&rows[*index]) | 0xf_ffff)).collect();
        queues.dedup();
        let (mut plan, mut claimed) = (scheduler.plan(now), Vec::new());
        queues.sort_by_key(|queue| queue.0 <= plan.last_served.0);
        plan.offer(&queues);
        while let Some(batch) = plan.next_batch() {
            let (before, [first, last]) = (claimed.len(), batch.places);
            claimed
                .extend(due.extract_if(.., |index| (first..=last).contains(&place(&rows[*index]))).take(batch.limit));
            plan.note_claimed(&batch, claimed.len() - before);
        }
        (scheduler.last_served, _) = plan.finish();
        for index in claimed {
            let row = &mut rows[index];
            let slot = scheduler.start(Publish { topic, has_stream: true, is_retry: row.attempts > 0 }, now);
            let (signal, takes) = if row.hangs { HANGS } else { ACCEPTS };
            (row.attempts, row.due_at) = (row.attempts + 1, None);
            running.push((index, slot, signal, now + takes));
        }
        let waits = rows.iter().filter(|row| !row.hangs).filter_map(|row| row.due_at).map(|at| now.since(at));
        longest = waits.fold(longest, Duration::max);
    }
    longest
}

#[test]
fn twenty_streams_that_hang_keep_their_topics_others_waiting_for_well_under_a_second() {
    for ticks in [20, 130, 1330, 3700] {
        let longest = longest_wait_behind_hanging_streams(ticks);
        assert!(longest <= Duration::from_millis(500), "{longest:?}, with a message every {ticks} ticks");
    }
}
