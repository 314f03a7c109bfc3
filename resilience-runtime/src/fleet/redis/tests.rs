//! Holds the scripts to the Rust that says what they do. The server's time is in each reply, so both see one clock.

use super::*;
use crate::fleet::leases::{Claim, Leases};
use crate::fleet::usage::Quota;

fn fleet() -> RedisFleet {
    let url = std::env::var("RESILIENCE_TEST_REDIS").expect("run it under scripts/with-servers");
    RedisFleet::connect_lazy(&url).unwrap().prefix(format!("scripts-{}", fastrand::u64(..)))
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_script_debits_as_the_model_does() {
    let (fleet, mut random) = (fleet(), fastrand::Rng::with_seed(16));
    let (mut granted, mut refused) = (0, 0);
    for case in 0..24 {
        let calls = [3, 100, 5000][case % 3];
        let quota =
            Quota { calls, period: [20_000, 1_000_000][case % 2], burst: if case < 12 { 0 } else { calls / 2 + 1 } };
        let (mut model, mut seen, mut back_at) = (Usage::default(), Usage::default(), 0);
        for step in 0..100 {
            // A new key stands for a server that has lost its data.
            if step % 50 == 0 {
                model = Usage::default();
            }
            let least = random.u64(1..=quota.capacity().div_ceil(8));
            let debit = Debit {
                quota,
                least,
                most: if random.u8(..8) == 0 { 0 } else { least * random.u64(1..4) },
                wait: [0, 5000, 3_000_000][random.usize(..3)],
                lease: random.u64(..2) * 5000,
                slack: 1000,
                // The first keeps the key from expiring within the case.
                pause: if step % 50 == 0 { 1 } else { random.u64(..40).saturating_sub(38) * 2000 },
                changes: vec![
                    (back_at, random.i64(-20..3)),
                    (1, -random.i64(0..2)),
                    (u64::MAX >> 12, i64::from(step % 50 == 0) - i64::from(step % 50 == 1)),
                ],
                seen: seen.clone(),
            };
            let (now, reply) = fleet.debit(&format!("{case}:{}", step / 50), &debit).await.unwrap();
            assert_eq!((reply.units, reply.from), model.debit(&debit, now), "{debit:?}");
            assert_eq!(reply.usage, model, "{debit:?}");
            (seen, back_at) = (reply.usage, quota.back_at(debit.end(reply.from, now)));
            *if reply.units > 0 { &mut granted } else { &mut refused } += 1;
        }
    }
    assert!(granted > 300 && refused > 300, "{granted} and {refused}");
}

#[tokio::test]
#[ignore = "needs Redis"]
async fn the_script_leases_as_the_model_does() {
    let (fleet, mut random, mut model) = (fleet(), fastrand::Rng::with_seed(17), Leases::default());
    for _ in 0..300 {
        let mut claim = |holder: u8| {
            let (least, scale) = (random.u64(..3), random.u64(..2));
            let (most, wanted) = (least + random.u64(..8), random.u64(..9));
            Claim { holder: holder.to_string(), least: least * scale, most: most * scale, wanted: wanted * scale }
        };
        let claims = vec![claim(0), claim(1), claim(2), claim(3)].into_iter().filter(|_| random.bool()).collect();
        let lease = Lease { limit: 10, claims };
        let (now, mut holdings) = fleet.lease("permits", &lease).await.unwrap();
        holdings.sort();
        assert_eq!(holdings, model.lease(&lease, now), "{lease:?}");
    }
}
