//! Stands in for a `per` value: one that is `Hash` within one process, or a `Key` in all.

use std::hash::{BuildHasher, DefaultHasher, Hash, Hasher, RandomState};
use std::sync::LazyLock;

/// 128 bits, so that a table of values holds no user data and no entry is large. The last tells a key's from the others.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Digest([u64; 2]);

impl Digest {
    pub(crate) fn of(value: &(impl Hash + ?Sized)) -> Self {
        static KEYS: LazyLock<[RandomState; 2]> = LazyLock::new(Default::default);
        let mut hashers = Hashers(KEYS.each_ref().map(RandomState::build_hasher));
        value.hash(&mut hashers);
        let [high, low] = hashers.0.map(|hasher| hasher.finish());
        Self([high, low & !1])
    }

    /// A fleet's keys have this in their names, so it must never change.
    #[cfg(feature = "idempotent")]
    pub(crate) fn of_key(value: &(impl super::key::Key + ?Sized)) -> Self {
        use sha2::Digest as _;
        let (mut parts, mut hasher) = (Vec::new(), sha2::Sha256::new());
        value.add_parts(&mut parts);
        for part in parts {
            hasher.update((part.len() as u64).to_be_bytes());
            hasher.update(part);
        }
        let hash = hasher.finalize();
        let words = hash.as_chunks().0;
        Self([u64::from_be_bytes(words[0]), u64::from_be_bytes(words[1]) | 1])
    }

    #[inline]
    pub(crate) fn is_of_key(self) -> bool {
        self.0[1] & 1 == 1
    }

    pub(crate) fn bits(self) -> u128 {
        u128::from(self.0[0]) << 64 | u128::from(self.0[1])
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
