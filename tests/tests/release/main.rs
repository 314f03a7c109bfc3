//! Data that commit 5e97a4e stored opens whole. `scripts/check-release data` had that commit write it.

mod load;
mod messages;
mod records;
#[allow(dead_code, reason = "the program uses the rest")]
mod shop;
mod transactions;

/// Makes a test for each store of each function, which gets data that is so old.
macro_rules! tests {
    ($store:ident, $ignore:tt, $($test:ident: $module:ident at $age:ident),*) => {
        $(tests!(one $store, $ignore, $test, $module, $age);)*
    };
    (one $store:ident, [$(#[$ignore:meta])?], $test:ident, $module:ident, $age:ident) => {
        #[tokio::test]
        $(#[$ignore])?
        async fn $test() {
            let loaded = crate::load::$store(crate::load::$age).await;
            Box::pin(crate::$module::$test(&loaded)).await;
        }
    };
}

macro_rules! of_records {
    ($store:ident, $ignore:tt) => {
        tests!($store, $ignore,
            outcomes_replay: records at OLD,
            other_input_is_refused: records at OLD,
            an_outcome_is_not_taken_for_another_type: records at OLD,
            a_live_lease_is_left_alone_and_a_vacant_key_is_free: records at FRESH,
            unknown_records_are_listed_and_resolved: records at OLD,
            retries_resume_after_their_steps: records at OLD,
            recovery_finishes_with_the_kept_input: records at OLD
        );
    };
}

macro_rules! of_tables {
    ($store:ident, $ignore:tt) => {
        tests!($store, $ignore,
            transactions_replay: transactions at OLD,
            a_transaction_step_is_not_repeated: transactions at OLD,
            leases_and_pauses_hold: messages at FRESH,
            every_message_is_published_in_order: messages at OLD
        );
    };
}

mod sqlite {
    of_records!(sqlite, []);
    of_tables!(sqlite, []);
}

mod postgres {
    of_records!(postgres, [#[ignore = "needs scripts/with-servers"]]);
    of_tables!(postgres, [#[ignore = "needs scripts/with-servers"]]);
}

mod moved_into_a_cluster {
    of_records!(redis_cluster, [#[ignore = "needs scripts/with-servers"]]);
}

mod redis {
    of_records!(redis, [#[ignore = "needs scripts/with-servers"]]);
}
