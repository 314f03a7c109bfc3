//! The limiters and the troubles, and what a cell's troubles make of its traffic and its timeline. Times are in seconds.

use std::fmt;
use std::ops::Range;

/// So many calls tell the share that is served to within half a percent.
const ENOUGH_CALLS: f64 = 10_000.0;

/// What stands before the dependency, beside a timeout. Only its ceiling is set, and every other option is the default.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// A fixed bulkhead.
    Bulkhead,
    /// An adaptive bulkhead.
    Adaptive,
    /// A rate limit that counts calls.
    Rate,
    /// A rate limit whose calls estimate their cost, and correct it downwards.
    Weighted,
    /// An hourly rate limit for each visitor.
    Per,
    /// A circuit breaker.
    Breaker,
}

/// Something that happens to any service sooner or later.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Trouble {
    /// There is no calm time first: traffic and any other trouble are there from the first moment.
    ColdStart,
    /// One tenant makes a tenth of the calls, and the dependency throttles them all.
    BadTenant,
    /// One of the dependency's ten replicas hangs.
    SickReplica,
    /// One of ten processes has no route to the dependency.
    SickProcess,
    /// A round trip to Redis takes 40 ms.
    FarRedis,
    /// It takes 800 ms.
    SlowRedis,
    /// One call a second.
    FewCalls,
    /// The [`Scale`]'s most.
    ManyCalls,
    /// Bodies of 5 ms, and not of 200 ms.
    QuickBodies,
    /// Bodies of 30 s.
    SlowBodies,
    /// Each body opens a stream that lasts 10 s.
    Streams,
    /// Bodies take 15 times as long from now on, up to 30 s.
    Slowdown,
    /// Every call hangs, for 100 s or ten body times.
    Outage,
    /// Each process flushes and exits after 5 s, or three body times, and a new one takes its place.
    ShortProcesses,
    /// The ceiling has been a quarter as high, and a reload raises it.
    Reload,
}

/// The calls a second.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Scale {
    /// Unless a trouble says otherwise.
    pub usual: f64,
    /// With [`Trouble::ManyCalls`].
    pub most: f64,
}

impl Scale {
    /// For the figures in the manual.
    pub const FULL: Self = Self { usual: 20.0, most: 1000.0 };
}

/// One limiter under one trouble, or two.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Cell {
    /// What is tried.
    pub limiter: Limiter,
    /// Whether a fleet shares it.
    pub is_shared: bool,
    /// The same twice, for a trouble alone.
    pub troubles: [Trouble; 2],
    /// How much traffic there is.
    pub scale: Scale,
}

impl Cell {
    /// Every cell that makes sense.
    pub fn all(scale: Scale) -> Vec<Self> {
        #[allow(clippy::enum_glob_use, reason = "it lists every variant")]
        use {Limiter::*, Trouble::*};
        let troubles = [
            [ColdStart, BadTenant, SickReplica, SickProcess, FarRedis],
            [SlowRedis, FewCalls, ManyCalls, QuickBodies, SlowBodies],
            [Streams, Slowdown, Outage, ShortProcesses, Reload],
        ]
        .concat();
        let mut cells = Vec::new();
        for limiter in [Bulkhead, Adaptive, Rate, Weighted, Per, Breaker] {
            for (place, &first) in troubles.iter().enumerate() {
                for &second in &troubles[place..] {
                    cells.extend([false, true].map(|is_shared| Self {
                        limiter,
                        is_shared,
                        troubles: [first, second],
                        scale,
                    }));
                }
            }
        }
        let opposites = [[FarRedis, SlowRedis], [FewCalls, ManyCalls], [QuickBodies, SlowBodies]];
        cells.retain(|cell| {
            let needs_fleet = [SickProcess, FarRedis, SlowRedis].into_iter().any(|trouble| cell.has(trouble));
            !opposites.contains(&cell.troubles) && if cell.is_shared { cell.limiter != Adaptive } else { !needs_fleet }
        });
        cells
    }

    /// Whether `trouble` is one of its own.
    pub fn has(self, trouble: Trouble) -> bool {
        self.troubles.contains(&trouble)
    }

    /// The value beside the first of these troubles that the cell has.
    pub(super) fn pick<T: Copy, const N: usize>(self, choices: [(Trouble, T); N], otherwise: T) -> T {
        choices.into_iter().find(|&(trouble, _)| self.has(trouble)).map_or(otherwise, |(_, value)| value)
    }

    pub(super) fn calls_a_second(self) -> f64 {
        self.pick([(Trouble::FewCalls, 1.0), (Trouble::ManyCalls, self.scale.most)], self.scale.usual)
    }

    pub(super) fn processes(self) -> usize {
        if self.is_shared { self.pick([(Trouble::SickProcess, 10)], 4) } else { 1 }
    }

    /// The mean body time before the trouble begins, and after.
    pub(super) fn bodies(self) -> [f64; 2] {
        let usual: f64 = self.pick([(Trouble::QuickBodies, 0.005), (Trouble::SlowBodies, 30.0)], 0.2);
        let slow = (usual * 15.0).min(30.0);
        self.pick([(Trouble::Slowdown, [slow / 15.0, slow])], [usual; 2])
    }

    /// One body in 2,000 takes longer.
    pub(super) fn timeout(self) -> f64 {
        (self.bodies()[1] * 6.0).max(2.0)
    }

    pub(super) fn stream(self) -> f64 {
        self.pick([(Trouble::Streams, 10.0)], 0.0)
    }

    pub(super) fn trouble_begins(self) -> f64 {
        self.pick([(Trouble::ColdStart, 0.0)], (self.bodies()[0] * 5.0).max(10.0))
    }

    /// Empty if there is none.
    pub(super) fn outage(self) -> Range<f64> {
        let begins = self.trouble_begins();
        begins..begins + self.pick([(Trouble::Outage, (self.bodies()[1] * 10.0).max(100.0))], 0.0)
    }

    /// When the calls come that must be served: from ten body times or 30 s after the trouble began or ended, for a
    /// minute, five body times or 200 calls. With many calls, 10 s or one body time is enough for a verdict.
    pub(super) fn measured(self) -> Range<f64> {
        let body = self.bodies()[1];
        let from = self.outage().end + (body * 10.0).max(30.0);
        let long = (body * 5.0).max(60.0).max(200.0 / self.calls_a_second());
        from..from + long.min((ENOUGH_CALLS / self.calls_a_second()).max(body).max(10.0))
    }

    /// When the run with too low a ceiling ends: two body times or 30 s after the trouble began or ended.
    pub(super) fn pressed_until(self) -> f64 {
        self.outage().end + (self.bodies()[1] * 2.0).max(30.0)
    }
}

impl fmt::Display for Cell {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [first, second] = self.troubles;
        write!(f, "{}{:?}: {first:?}", if self.is_shared { "Shared" } else { "" }, self.limiter)?;
        if first == second { Ok(()) } else { write!(f, " + {second:?}") }
    }
}
