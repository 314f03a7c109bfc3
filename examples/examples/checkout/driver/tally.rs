//! Counts what the customers got, what the dependencies saw and what the books hold. It asks the service nothing.

use std::time::Duration;

use reqwest::StatusCode;

use super::books::Books;
use super::customer::{Answer, BASKET};
use super::stage::Played;
use crate::service::{Charge, Eta};

#[derive(Debug, Default)]
pub(super) struct Tally {
    pub(super) customers: usize,
    /// Confirmed to the customer, and paid for in the ledger.
    pub(super) placed: usize,
    /// Confirmed without an ETA or without recommendations.
    pub(super) degraded: usize,
    /// Every customer means to pay once, so this is each further line in the ledger.
    pub(super) double_charges: usize,
    pub(super) charges: usize,
    pub(super) orders: usize,
    pub(super) tickets: usize,
    /// Customers with several orders, a confirmation and no order, or not one ticket for each order.
    pub(super) wrong_books: usize,
    /// Tries of one basket after the first.
    pub(super) repeated_requests: usize,
    pub(super) second_requests_confirmed: usize,
    pub(super) reused_keys_refused: usize,
    pub(super) recommendations_shed: usize,
    pub(super) calls_to_dead_gateway: usize,
    pub(super) dropped_connections: usize,
    pub(super) longest_request: Duration,
    pub(super) latencies: Vec<Duration>,
}

impl Tally {
    pub(super) fn new(Played { visits, pages_browsed, seen }: &Played, books: &Books) -> Self {
        let requests = visits.iter().flat_map(|visit| &visit.requests);
        let mut tally = Self {
            customers: visits.len(),
            recommendations_shed: (requests.clone().count() + pages_browsed).saturating_sub(seen.recommendation_calls),
            calls_to_dead_gateway: seen.calls_to_dead_gateway,
            dropped_connections: seen.dropped_connections,
            longest_request: requests.max().copied().unwrap_or_default(),
            latencies: visits.iter().map(|visit| visit.latency).collect(),
            ..Self::default()
        };
        for visit in visits {
            let rows = |table: &[_]| table.iter().filter(|customer| **customer == visit.customer).count();
            let (orders, tickets) = (rows(&books.orders), rows(&books.tickets));
            let is_lost = orders == 0 && matches!(visit.answer, Answer::Confirmed(_));
            tally.wrong_books += usize::from(orders > 1 || is_lost || tickets != orders);
            tally.repeated_requests += visit.requests.len() - 1 - usize::from(visit.second_answer.is_some());
            tally.orders += orders;
            tally.tickets += tickets;
            let charges = books.charges.iter().filter(|charge| charge.customer == visit.customer).count();
            tally.charges += charges;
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

    pub(super) fn plus(mut self, other: &Self) -> Self {
        self.customers += other.customers;
        self.placed += other.placed;
        self.degraded += other.degraded;
        self.double_charges += other.double_charges;
        self.charges += other.charges;
        self.orders += other.orders;
        self.tickets += other.tickets;
        self.wrong_books += other.wrong_books;
        self.repeated_requests += other.repeated_requests;
        self.second_requests_confirmed += other.second_requests_confirmed;
        self.reused_keys_refused += other.reused_keys_refused;
        self.recommendations_shed += other.recommendations_shed;
        self.calls_to_dead_gateway += other.calls_to_dead_gateway;
        self.dropped_connections += other.dropped_connections;
        self.longest_request = self.longest_request.max(other.longest_request);
        self.latencies.extend(&other.latencies);
        self
    }

    /// A percentile by nearest rank, over all customers, those who gave up too.
    pub(super) fn latency(&self, percentile: usize) -> Duration {
        let mut sorted = self.latencies.clone();
        sorted.sort();
        let rank = (sorted.len() * percentile).div_ceil(100);
        sorted.get(rank.saturating_sub(1)).copied().unwrap_or_default()
    }
}
