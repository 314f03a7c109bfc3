//! The scenes: what goes wrong, who comes, and what each is there to show.
//!
//! Claims compare the two services, or leave a wide margin, so that a busy machine does not fail them.

use std::time::Duration;

use super::Comparison;
use super::customer::Habit;
use super::table::{self, Row};
use crate::fakes::{Fault, SLOW_RECOMMENDATIONS_TIME};

pub(super) struct Scene {
    pub(super) title: &'static str,
    pub(super) fault: Option<Fault>,
    /// Or until the scene ends.
    pub(super) fault_lasts: Duration,
    /// After the first customer's charge. The service then starts again, on the same databases.
    pub(super) kills_service: bool,
    /// For how long another program holds the write lock of the file that has the keys.
    pub(super) keys_locked_for: Option<Duration>,
    pub(super) habit: Habit,
    pub(super) customers: u32,
    /// How many people only look at recommendations, for each one who orders.
    pub(super) browsers_each: u32,
    pub(super) arriving_over: Duration,
    pub(super) rows: &'static [Row],
    pub(super) claims: &'static [Claim],
}

pub(super) type Claim = (&'static str, fn(&Comparison) -> bool);

const CALM: Scene = Scene {
    title: "All is well",
    fault: None,
    fault_lasts: Duration::MAX,
    kills_service: false,
    keys_locked_for: None,
    habit: Habit::OrdersOnce,
    customers: 10,
    browsers_each: 0,
    arriving_over: Duration::from_secs(1),
    rows: &[table::P50, table::DEGRADED],
    claims: &[
        ("the unprotected service works", |c| c.without.placed == c.without.customers && c.without.double_charges == 0),
        ("the protected service gives full answers", |c| c.with.degraded < c.with.placed),
    ],
};

const DEGRADES: Claim = ("protected answers are degraded", |c| c.with.degraded == c.with.placed);
const UNPROTECTED_CHARGES_TWICE: Claim = ("the unprotected service charges twice", |c| c.without.double_charges > 0);

pub(super) const SCENES: &[Scene] = &[
    CALM,
    Scene {
        title: "The ETA service hangs",
        fault: Some(Fault::EtaHangs),
        claims: &[
            DEGRADES,
            ("protected customers wait half as long", |c| c.with.latency(50) * 2 < c.without.latency(50)),
        ],
        ..CALM
    },
    Scene {
        title: "Recommendations turn slow",
        fault: Some(Fault::SlowRecommendations),
        claims: &[
            DEGRADES,
            ("only unprotected customers wait for them", |c| {
                c.with.latency(50) < SLOW_RECOMMENDATIONS_TIME && c.without.latency(50) >= SLOW_RECOMMENDATIONS_TIME
            }),
        ],
        ..CALM
    },
    Scene {
        title: "The gateway goes down, and recovers",
        fault: Some(Fault::GatewayDown),
        fault_lasts: Duration::from_millis(1500),
        customers: 15,
        arriving_over: Duration::from_millis(1200),
        rows: &[table::P50, table::DEAD_GATEWAY],
        claims: &[("the breaker spares the dead gateway", |c| {
            c.with.calls_to_dead_gateway < c.without.calls_to_dead_gateway
        })],
        ..CALM
    },
    Scene {
        title: "The gateway takes a charge and drops the connection",
        fault: Some(Fault::GatewayHangsUp),
        rows: &[table::DROPPED, table::DOUBLE_CHARGES],
        claims: &[
            UNPROTECTED_CHARGES_TWICE,
            ("the protected service loses answers too", |c| c.with.dropped_connections > 0),
        ],
        ..CALM
    },
    Scene {
        title: "Customers send one basket twice",
        habit: Habit::TapsTwice,
        customers: 6,
        arriving_over: Duration::from_millis(600),
        rows: &[table::DOUBLE_CHARGES],
        claims: &[
            UNPROTECTED_CHARGES_TWICE,
            ("the protected service confirms both taps", |c| c.with.second_requests_confirmed == c.with.customers),
        ],
        ..CALM
    },
    Scene {
        title: "Customers reuse a key for another basket",
        habit: Habit::ReusesKey,
        customers: 6,
        arriving_over: Duration::from_millis(600),
        rows: &[table::WRONGLY_CONFIRMED, table::REUSE_REFUSED],
        claims: &[
            ("the unprotected service confirms the wrong basket", |c| c.without.second_requests_confirmed > 0),
            ("the protected service refuses each one", |c| c.with.reused_keys_refused == c.with.customers),
        ],
        ..CALM
    },
    Scene {
        title: "Dinner rush",
        // Twice what the provider can serve, yet few enough orders for a debug build on a slow disk.
        customers: 24,
        browsers_each: 3,
        arriving_over: Duration::from_secs(2),
        rows: &[table::P50, table::P99, table::SHED],
        claims: &[
            ("recommendations are shed", |c| c.with.recommendations_shed >= c.with.customers),
            ("protected customers are served sooner", |c| c.with.latency(50) < c.without.latency(50)),
        ],
        ..CALM
    },
    Scene {
        title: "The key store stalls, and comes back",
        keys_locked_for: Some(Duration::from_millis(2500)),
        customers: 16,
        arriving_over: Duration::from_secs(4),
        rows: &[table::LONGEST, table::REPEATED, table::DOUBLE_CHARGES],
        claims: &[
            ("the protected service turns requests away meanwhile", |c| c.with.repeated_requests > 0),
            ("it then serves every customer, with no restart", |c| c.with.placed == c.with.customers),
        ],
        ..CALM
    },
    Scene {
        title: "The service is killed between charge and confirmation",
        fault: Some(Fault::GatewayStalls),
        kills_service: true,
        customers: 1,
        rows: &[table::CHARGES, table::ORDERS, table::TICKETS],
        claims: &[
            UNPROTECTED_CHARGES_TWICE,
            ("the protected service makes one charge, one order and one ticket", |c| {
                (c.with.charges, c.with.orders, c.with.tickets) == (1, 1, 1)
            }),
        ],
        ..CALM
    },
];
