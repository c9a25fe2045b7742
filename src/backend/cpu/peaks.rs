//! The most that the pool's threads can read and multiply, as a yardstick for `mica bench --steps`.

use std::hint::black_box;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use memmap2::MmapMut;

use super::buffer::{LINE_BYTES, huge_pages};
use super::pool::Pool;
use super::simd::{DotSize, InstructionSet, Simd, dispatch};
use crate::backend::Peaks;

/// Far more than a processor's caches hold.
const READ_BYTES: usize = 1 << 30;
/// What a thread claims at a time.
const UNIT_BYTES: usize = 1 << 22;
const MULTIPLY_FOR: Duration = Duration::from_millis(20);
/// Each peak is the best of this many tries.
const TRIES: usize = 5;

pub fn measure(pool: &mut Pool, set: InstructionSet) -> Result<Peaks> {
    let mut memory = huge_pages(READ_BYTES).context("not enough memory to measure its speed")?;
    memory.fill(1);
    // How many streams read fastest depends on the processor.
    let reads = [read::<1>, read::<2>, read::<4>].map(|read| best_rate(|| read(pool, &memory)));
    Ok(Peaks {
        bytes_per_s: reads.into_iter().fold(0.0, f64::max),
        operations_per_s: best_rate(|| multiply(pool, set)),
    })
}

/// `work` says how much it did.
fn best_rate(mut work: impl FnMut() -> usize) -> f64 {
    let rate = |_| {
        let start = Instant::now();
        work() as f64 / start.elapsed().as_secs_f64()
    };
    (0..TRIES).map(rate).fold(0.0, f64::max)
}

/// Brings in every cache line, with each thread reading at `STREAMS` places.
fn read<const STREAMS: usize>(pool: &mut Pool, memory: &MmapMut) -> usize {
    pool.run(READ_BYTES / UNIT_BYTES, &|units| {
        for unit in units {
            let (lines, _) = memory[unit * UNIT_BYTES..][..UNIT_BYTES].as_chunks::<LINE_BYTES>();
            let (length, mut seen) = (lines.len() / STREAMS, 0);
            for line in 0..length {
                for stream in 0..STREAMS {
                    seen ^= lines[stream * length + line][0];
                }
            }
            black_box(seen);
        }
    });
    READ_BYTES
}

fn multiply(pool: &mut Pool, set: InstructionSet) -> usize {
    let (start, operations) = (Instant::now(), AtomicUsize::new(0));
    pool.run(pool.threads(), &|_| {
        while start.elapsed() < MULTIPLY_FOR {
            operations.fetch_add(dispatch!(set, |simd| dot_products(simd)), Relaxed);
        }
    });
    operations.into_inner()
}

/// Twelve independent chains of int8 dot products. Gives their multiplications and additions.
#[inline(always)]
fn dot_products<S: Simd>(simd: S) -> usize {
    const SIZE: DotSize = DotSize { bits: 4, slices: 8 };
    const INPUTS: usize = 1024;
    const PASSES: usize = 16;
    let codes = black_box([simd.splat_word(1); 2]);
    let mut dots = [[simd.begin_dot(simd.splat_word(0)); 2]; 6];
    for _ in 0..PASSES {
        for inputs in black_box(&[[1; 6]; INPUTS]) {
            for ([first, second], &input) in dots.iter_mut().zip(inputs) {
                let input = simd.splat_word(input);
                *first = simd.dot(SIZE, *first, codes[0], input);
                *second = simd.dot(SIZE, *second, codes[1], input);
            }
        }
    }
    for [first, second] in dots {
        black_box([simd.end_dot(SIZE, first), simd.end_dot(SIZE, second)]);
    }
    PASSES * INPUTS * 12 * 8 * S::LANES
}
