//! The faults of one case, and their names.

use std::iter::repeat;

/// A request at which a fault can strike. Points are numbered from 1, over all the processes of a case.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Point {
    Write,
    Effect,
    /// The effect of a saga's step, in a function that has `undo_after`.
    EffectWithTimeLimit,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum FaultKind {
    Crash,
    CrashAfter,
    Cancel,
    CancelAfter,
    LostRequest,
    LostReply,
    SlowReply,
    LateRequest,
    Duplicate,
    Refusal,
    /// A crash, after which nobody calls until `undo_after` has passed.
    Outage,
    OutageAfter,
}

/// In the order of `FaultKind`: each with its name in a plan, and its line in a story, where `_` stands for the request.
const FAULTS: [(FaultKind, &str, &str); 12] = [
    (FaultKind::Crash, "crash", "the process crashes before _"),
    (FaultKind::CrashAfter, "crash-after", "the process crashes while _ is on its way"),
    (FaultKind::Cancel, "cancel", "the call is dropped before _"),
    (FaultKind::CancelAfter, "cancel-after", "the call is dropped while _ is on its way"),
    (FaultKind::LostRequest, "lost-request", "_ fails, and never arrives"),
    (FaultKind::LostReply, "lost-reply", "_ arrives, but its reply is lost"),
    (FaultKind::SlowReply, "slow-reply", "_ arrives, but its reply is very slow"),
    (FaultKind::LateRequest, "late-request", "_ fails, and yet arrives later"),
    (FaultKind::Duplicate, "duplicate", "another process gets a duplicate call during _"),
    (FaultKind::Refusal, "refusal", "_ is turned down, with `no_effect`"),
    (FaultKind::Outage, "outage", "the process crashes before _, and stays down for `undo_after`"),
    (
        FaultKind::OutageAfter,
        "outage-after",
        "the process crashes while _ is on its way, and stays down for `undo_after`",
    ),
];

impl FaultKind {
    fn can_strike(self, point: Point) -> bool {
        match self {
            // To the store and the providers, a crash after a write is a crash before the next point.
            Self::CrashAfter | Self::Refusal => point != Point::Write,
            Self::Outage | Self::OutageAfter => point == Point::EffectWithTimeLimit,
            _ => true,
        }
    }

    pub(super) fn describe(self, request: &str) -> String {
        FAULTS[self as usize].2.replacen('_', request, 1)
    }
}

/// The number of each point that gets a fault, in order.
#[derive(Clone, Debug, Default)]
pub(super) struct FaultPlan(pub(super) Vec<(usize, FaultKind)>);

impl FaultPlan {
    pub(super) fn fault_at(&self, number: usize, point: Point) -> Option<FaultKind> {
        self.0.iter().find(|(at, fault)| *at == number && fault.can_strike(point)).map(|(_, fault)| *fault)
    }

    /// Each fault that could follow this plan's last, given the points that its case passed.
    pub(super) fn next_faults(&self, points: &[Point]) -> Vec<(usize, FaultKind)> {
        let later = (1..).zip(points).skip(self.0.last().map_or(0, |(number, _)| *number));
        let faults = |point| FAULTS.iter().map(|row| row.0).filter(move |fault| fault.can_strike(point));
        later.flat_map(|(number, point)| faults(*point).map(move |fault| (number, fault))).collect()
    }

    pub(super) fn with(&self, fault: (usize, FaultKind)) -> Self {
        Self([&self.0[..], &[fault]].concat())
    }

    /// `wanted` different plans that add a fault to one of `singles`, or all if there are fewer.
    pub(super) fn pairs(singles: &[(Self, Vec<Point>)], wanted: usize, seed: u64) -> Vec<Self> {
        let all = singles.iter().flat_map(|(first, points)| repeat(first).zip(first.next_faults(points)));
        let chosen = fastrand::Rng::with_seed(seed).choose_multiple(all, wanted);
        chosen.into_iter().map(|(first, second)| first.with(second)).collect()
    }

    /// Such as `lost-reply@3+crash@7`.
    pub(super) fn name(&self) -> String {
        let names = self.0.iter().map(|(number, fault)| format!("{}@{number}", FAULTS[*fault as usize].1));
        names.collect::<Vec<_>>().join("+")
    }

    pub(super) fn parse(name: &str) -> Option<Self> {
        let faults = name.split('+').map(|part| {
            let (name, number) = part.split_once('@')?;
            Some((number.parse().ok()?, FAULTS.iter().find(|row| row.1 == name)?.0))
        });
        faults.collect::<Option<_>>().map(Self)
    }
}
