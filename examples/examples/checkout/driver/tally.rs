//! Counts what the customers got, what the dependencies saw and what the books hold. It asks the service nothing.

use std::time::Duration;

use reqwest::StatusCode;

use super::books::Books;
use super::customer::{Answer, BASKET};
use super::stage::Played;
use crate::fakes::{ETA_STALL_TIME, Seen};
use crate::service::{Charge, Eta};

/// A page that takes this long is of no use. A stalled ETA is never quicker.
const TOO_LATE: Duration = ETA_STALL_TIME;

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) customers: usize,
    /// Confirmed to the customer, and paid for in the ledger.
    pub(super) placed: usize,
    /// Told that no courier is free, and refunded in the ledger.
    pub(super) turned_down: usize,
    /// Confirmed without an ETA or without recommendations.
    pub(super) degraded: usize,
    /// Every customer means to pay once, so this is each further line in the ledger.
    pub(super) double_charges: usize,
    pub(super) charges: usize,
    pub(super) refunds: usize,
    pub(super) orders: usize,
    pub(super) tickets: usize,
    /// Customers with several orders, a confirmation and no order, an order and a refund, or not one ticket for each order.
    pub(super) wrong_books: usize,
    /// Tries of one basket after the first.
    pub(super) repeated_requests: usize,
    pub(super) second_requests_confirmed: usize,
    pub(super) reused_keys_refused: usize,
    /// Pages that people looked at without ordering.
    pub(super) views: usize,
    /// Those that were full, and in time.
    pub(super) good_views: usize,
    pub(super) view_latencies: Vec<Duration>,
    /// Requests to order or to browse.
    pub(super) requests: usize,
    pub(super) seen: Seen,
    pub(super) longest_request: Duration,
    pub(super) latencies: Vec<Duration>,
}

impl Tally {
    pub(super) fn new(Played { visits, views, seen }: &Played, books: &Books) -> Self {
        let requests = visits.iter().flat_map(|visit| &visit.requests);
        let mut tally = Self {
            customers: visits.len(),
            views: views.len(),
            good_views: views.iter().filter(|view| view.is_full && view.latency < TOO_LATE).count(),
            view_latencies: views.iter().map(|view| view.latency).collect(),
            requests: requests.clone().count() + views.len(),
            seen: *seen,
            longest_request: requests.max().copied().unwrap_or_default(),
            latencies: visits.iter().map(|visit| visit.latency).collect(),
            ..Self::default()
        };
        for visit in visits {
            let rows = |table: &[_]| table.iter().filter(|customer| **customer == visit.customer).count();
            let (orders, tickets, refunds) = (rows(&books.orders), rows(&books.tickets), rows(&books.refunds));
            let is_lost = orders == 0 && matches!(visit.answer, Answer::Confirmed(_));
            tally.wrong_books += usize::from(orders > 1 || is_lost || orders > 0 && refunds > 0 || tickets != orders);
            tally.repeated_requests += visit.requests.len() - 1 - usize::from(visit.second_answer.is_some());
            tally.orders += orders;
            tally.tickets += tickets;
            let charges = books.charges.iter().filter(|charge| charge.customer == visit.customer).count();
            tally.charges += charges;
            tally.refunds += refunds;
            let had_no_courier = matches!(visit.answer, Answer::Refused(StatusCode::FAILED_DEPENDENCY));
            tally.turned_down += usize::from(had_no_courier && refunds == charges);
            tally.double_charges += charges.saturating_sub(1);
            if let Answer::Confirmed(answer) = &visit.answer {
                let paid = books.charges.contains(&Charge { customer: visit.customer, cents: BASKET.cents() });
                tally.placed += usize::from(paid && answer.order.basket == BASKET);
                tally.degraded += usize::from(answer.eta == Eta::Usual || answer.recommendations.is_empty());
            }
            match visit.second_answer {
                Some(Answer::Confirmed(_)) => tally.second_requests_confirmed += 1,
                Some(Answer::Refused(StatusCode::UNPROCESSABLE_ENTITY)) => tally.reused_keys_refused += 1,
                _ => {}
            }
        }
        tally
    }

    /// Adds up what the table shows for the whole run.
    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.customers += other.customers;
        self.placed += other.placed;
        self.degraded += other.degraded;
        self.double_charges += other.double_charges;
        self.orders += other.orders;
        self.tickets += other.tickets;
        self.seen.calls_to_dead_gateway += other.seen.calls_to_dead_gateway;
        self.longest_request = self.longest_request.max(other.longest_request);
        self.latencies.extend(&other.latencies);
        self
    }

    pub(super) fn recommendations_shed(&self) -> usize {
        self.requests.saturating_sub(self.seen.recommendation_calls)
    }

    pub(super) fn bad_views(&self) -> usize {
        self.views - self.good_views
    }

    /// Over all customers, those who gave up too.
    pub(super) fn latency(&self, percentile: usize) -> Duration {
        nearest_rank(&self.latencies, percentile)
    }

    pub(super) fn view_latency(&self, percentile: usize) -> Duration {
        nearest_rank(&self.view_latencies, percentile)
    }
}

fn nearest_rank(latencies: &[Duration], percentile: usize) -> Duration {
    let mut sorted = latencies.to_vec();
    sorted.sort();
    let rank = (sorted.len() * percentile).div_ceil(100);
    sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
}
