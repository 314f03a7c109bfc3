//! Functions made by `macro_rules!`.

use std::future::pending;

use resilience::{fallback, retry, timeout};
use resilience_tests::ms;
use tokio::time::Instant;

use crate::shapes::support::{Answer, after_a_failure, dependency};

#[tokio::test(start_paused = true)]
async fn fragments_in_options_keep_their_meaning() {
    macro_rules! define {
        ($name:ident, $limit:literal, $delay:expr, $sum:expr, $kind:ident, $output:ty, $body:block) => {
            #[timeout($limit)]
            #[retry(attempts = $sum * 2, delay = $delay, multiplier = 1, jitter = 0)]
            #[fallback($sum * 10, on = [$kind])]
            async fn $name() -> $output $body
        };
    }
    define!(call, "100ms", "10ms", 1 + 1, timeout, u32, { pending().await });
    let start = Instant::now();
    assert_eq!(call().await, 20);
    assert_eq!(start.elapsed(), ms(430));
}

#[tokio::test(start_paused = true)]
async fn fragments_in_the_body_keep_their_precedence() {
    struct Scale(i32);
    macro_rules! define {
        ($sum:expr, $negative:expr) => {
            impl Scale {
                #[retry]
                async fn plain(&self) -> Answer<i32> {
                    let value = $sum * self.0;
                    dependency().await.map(|()| value + $negative.abs())
                }

                #[retry]
                async fn moving_self(&mut self) -> Answer<i32> {
                    let this = self;
                    let value = this.0 * $sum + $negative.abs();
                    dependency().await.map(|()| value)
                }

                #[retry]
                async fn with_inner_attribute(&self) -> Answer<i32> {
                    #![allow(unused_variables)]
                    let (value, spare) = (self.0, 0);
                    let value = $sum * value + $negative.abs();
                    dependency().await.map(|()| value)
                }
            }
        };
    }
    define!(1 + 2, -1_i32);
    assert_eq!(after_a_failure(Scale(10).plain()).await, Ok(31));
    assert_eq!(after_a_failure(Scale(10).moving_self()).await, Ok(31));
    assert_eq!(after_a_failure(Scale(10).with_inner_attribute()).await, Ok(31));
}

#[tokio::test(start_paused = true)]
async fn signatures_may_come_in_fragments() {
    macro_rules! from_parts {
        ($visibility:vis $name:ident($pattern:pat, $argument:ident: $ty:ty) $result:expr) => {
            #[retry]
            $visibility async fn $name($pattern: (String, u8), $argument: $ty) -> Answer<usize> {
                dependency().await?;
                Ok($result)
            }
        };
    }
    macro_rules! from_item {
        ($item:item) => {
            #[retry]
            #[timeout("1s")]
            $item
        };
    }
    from_parts!(parts((text, _), log: &mut Vec<String>) { log.push(text); log.len() });
    from_item! { async fn item(text: String) -> Answer<String> { dependency().await.map(|()| text) } }
    assert_eq!(after_a_failure(parts(("a".into(), 0), &mut Vec::new())).await, Ok(1));
    assert_eq!(after_a_failure(item("a".into())).await.unwrap(), "a");
}

#[tokio::test(start_paused = true)]
async fn an_argument_may_be_used_only_in_a_macro() {
    #[retry]
    async fn call(key: String, width: usize) -> Answer<String> {
        let object = serde_json::json!({ key: 1 });
        dependency().await?;
        Ok(format!("{:width$}", object.to_string()))
    }
    assert_eq!(after_a_failure(call("a".into(), 8)).await.unwrap(), r#"{"a":1} "#);
}

/// Each body moves `self`, so the attribute has to take it apart to rename that.
#[tokio::test(start_paused = true)]
async fn fragments_in_a_rewritten_body_stay_whole_beside_any_operator() {
    struct Tools {
        double: fn(i32) -> i32,
    }
    impl Tools {
        fn double(&self, _: i32) -> i32 {
            (self.double)(0)
        }
    }
    macro_rules! define {
        ($tools:ident, $either:expr, $both:expr, $bits:expr, $field:expr) => {
            impl Tools {
                #[retry]
                async fn compare(&mut self, yes: bool, no: bool) -> Answer<[bool; 5]> {
                    let _this = self;
                    let equal = $either == no;
                    let unequal = yes != $either;
                    let at_least = no >= $either;
                    let greater = no > $either;
                    let matched = if let false = $both { yes } else { no };
                    Ok([equal, unequal, at_least, greater, matched])
                }

                #[retry]
                async fn compute(&mut self) -> Answer<[i32; 2]> {
                    let $tools = self;
                    let shifted = 64 >> $bits;
                    let doubled = $field(4);
                    Ok([shifted, doubled])
                }
            }
        };
    }
    define!(tools, 1.eq(&1) || 2.eq(&2), 1.eq(&1) && 1.eq(&2), 1 | 2, tools.double);
    let mut tools = Tools { double: |value| value * 2 };
    assert_eq!(tools.double(4), 0);
    let found = (tools.compare(true, false).await, tools.compute().await);
    assert_eq!(found, (Ok([false, false, false, false, true]), Ok([8, 8])));
}

#[tokio::test(start_paused = true)]
async fn fragments_stay_whole_in_an_options_macro_call_and_in_the_signature() {
    macro_rules! define {
        ($sum:expr) => {
            #[fallback(format!("{} {}", $sum * 2, size_of::<[u8; $sum * 2]>()))]
            #[timeout("1s")]
            async fn text() -> String {
                pending().await
            }

            #[timeout("1s")]
            async fn length(bytes: Option<[u8; $sum * 2]>) -> Answer<usize> {
                Ok(size_of_val(&bytes) - 1)
            }
        };
    }
    define!(1 + 2);
    assert_eq!((text().await.as_str(), length(None).await), ("6 6", Ok(6)));
}

#[tokio::test(start_paused = true)]
async fn a_rewritten_body_takes_fragments_of_every_kind() {
    #[derive(PartialEq)]
    struct Point {
        x: i32,
    }
    macro_rules! define {
        ($closure:expr, $choice:expr, $origin:expr, $sum:expr, $least:literal, $ty:ty, $small:pat, $set:stmt, $x:ident) => {
            impl Point {
                #[retry]
                async fn all(&mut self) -> Answer<[i32; 6]> {
                    let mut $x = $closure(1);
                    $set;
                    let chosen = { $choice - self.x };
                    let is_origin = if (Point { x: 0 }) == $origin { 1 } else { 0 };
                    let borrowed: $ty = &mut $sum;
                    let in_range @ $least..=0 = -1 else { unreachable!() };
                    let _this = self;
                    let found @ $small = 2_u8 else { unreachable!() };
                    Ok([$x, chosen, is_origin, *borrowed, in_range, found.into()])
                }
            }
        };
    }
    define!(|x: i32| x + 1, if 1.eq(&1) { 7 } else { 8 }, Point { x: 0 }, 1 + 2, -2, &mut i32, 1 | 2, x *= 5, x);
    assert_eq!(Point { x: 3 }.all().await, Ok([10, 4, 1, 3, -1, 2]));
}
