//! Identities that are the same in every run.

/// A 128-bit hash of a sequence of numbers and strings.
///
/// It names unmapped files and the entries of restart logs, so its values must never change. It is
/// not cryptographic.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Digest(u64, u64);

/// The output function of SplitMix64.
fn scramble(mut x: u64) -> u64 {
    x = x.wrapping_add(0x9e37_79b9_7f4a_7c15);
    x = (x ^ (x >> 30)).wrapping_mul(0xbf58_476d_1ce4_e5b9);
    x = (x ^ (x >> 27)).wrapping_mul(0x94d0_49bb_1331_11eb);
    x ^ (x >> 31)
}

impl Digest {
    /// This sequence followed by a number.
    #[must_use]
    pub fn number(self, number: u64) -> Self {
        let low = scramble(self.1 ^ scramble(self.0 ^ number));
        Self(scramble(self.0.wrapping_add(low)), low)
    }

    /// This sequence followed by a string.
    #[must_use]
    pub fn text(self, text: &str) -> Self {
        self.bytes(text.as_bytes())
    }

    /// This sequence followed by a string of bytes.
    #[must_use]
    pub fn bytes(self, bytes: &[u8]) -> Self {
        bytes.chunks(8).fold(self.number(bytes.len() as u64), |digest, chunk| {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            digest.number(u64::from_le_bytes(word))
        })
    }

    /// This sequence followed by another digest.
    #[must_use]
    pub fn digest(self, other: Digest) -> Self {
        self.number(other.0).number(other.1)
    }

    /// The hash as a number from zero up to, but not including, one.
    pub(crate) fn fraction(self) -> f64 {
        (self.short() >> 11) as f64 / (1u64 << 53) as f64
    }

    /// Half of the hash, where 64 bits are enough.
    pub fn short(self) -> u64 {
        self.1
    }
}

impl std::fmt::Display for Digest {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{:016x}{:016x}", self.0, self.1)
    }
}

impl std::str::FromStr for Digest {
    type Err = std::num::ParseIntError;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        u128::from_str_radix(text, 16).map(Self::from)
    }
}

impl From<u128> for Digest {
    fn from(bits: u128) -> Self {
        Self((bits >> 64) as u64, bits as u64)
    }
}
