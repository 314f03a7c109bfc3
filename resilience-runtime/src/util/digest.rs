//! Stands in for a value that is `Hash`, within one process.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

/// 128 keyed bits, so that a table of values holds no user data and no entry is large.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u64; 2]);

impl Digest {
    pub(crate) fn of(value: &(impl Hash + ?Sized)) -> Self {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        let mut hashers = Hashers(KEYS.each_ref().map(RandomState::build_hasher));
        value.hash(&mut hashers);
        Self(hashers.0.map(|hasher| hasher.finish()))
    }
}

struct Hashers([DefaultHasher; 2]);

/// Functions that share a name may take one tenant's id as a `u32` and as an `i64`.
macro_rules! of_any_width {
    ($($method:ident: $ty:ty),*) => {$(
        #[allow(clippy::cast_lossless, reason = "one line serves all widths")]
        fn $method(&mut self, value: $ty) {
            self.write_i128(value as i128);
        }
    )*};
}

impl Hasher for Hashers {
    of_any_width!(write_u8: u8, write_u16: u16, write_u32: u32, write_u64: u64, write_usize: usize);
    of_any_width!(write_i8: i8, write_i16: i16, write_i32: i32, write_i64: i64, write_isize: isize);

    fn write(&mut self, bytes: &[u8]) {
        self.0.iter_mut().for_each(|hasher| hasher.write(bytes));
    }

    fn finish(&self) -> u64 {
        self.0[0].finish()
    }
}
