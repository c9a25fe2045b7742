//! Seeded random numbers. `tests/reference/common.py` draws the same ones, so that reference data
//! can describe weights without holding them.

/// SplitMix64.
pub struct Noise(pub u64);

impl Noise {
    /// Seeded by the FNV-1a hash of `name`.
    pub fn named(name: &str) -> Self {
        let mix = |hash: u64, byte| (hash ^ u64::from(byte)).wrapping_mul(0x100_0000_01b3);
        Self(name.bytes().fold(0xcbf2_9ce4_8422_2325, mix))
    }

    pub fn byte(&mut self) -> u8 {
        self.0 = self.0.wrapping_add(0x9e37_79b9_7f4a_7c15);
        let mixed = (self.0 ^ self.0 >> 30).wrapping_mul(0xbf58_476d_1ce4_e5b9);
        ((mixed ^ mixed >> 27).wrapping_mul(0x94d0_49bb_1331_11eb) >> 56) as u8
    }

    pub fn bytes(&mut self, count: usize) -> Vec<u8> {
        (0..count).map(|_| self.byte()).collect()
    }

    /// Even over -1 to 1, in steps that every float type holds exactly.
    pub fn value(&mut self) -> f32 {
        (f32::from(self.byte()) - 127.5) / 128.0
    }

    /// Even over `centre ± spread`.
    pub fn values(&mut self, count: usize, centre: f32, spread: f32) -> Vec<f32> {
        (0..count).map(|_| centre + spread * self.value()).collect()
    }
}
