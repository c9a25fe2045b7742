//! Threads that share out the units of one step at a time.
//!
//! A step waits for its units, never for a thread: a worker that another program keeps off its core
//! simply takes no part. A thread with nothing to do spins briefly and then sleeps, which frees its
//! core for one that was interrupted in the middle of a unit.

use std::cell::UnsafeCell;
use std::ops::Range;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicPtr, AtomicU64};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::buffer::LINE_BYTES;
use super::simd::prefetch;

/// How long a waiting thread keeps its core to itself: the usual gap between two steps.
const SPIN: Duration = Duration::from_micros(20);
/// How long it then stays awake, giving way to any other thread: the gap between two tokens.
const AWAKE: Duration = Duration::from_micros(600);

/// What a waiting thread fetches of each stream between two looks at the door, and in all.
const FETCH_BYTES: usize = 512;
const MOST_FETCHED: usize = 128 << 10;

// The fields of `Board::door`.
const INSIDE: u64 = OPEN - 1;
const OPEN: u64 = 1 << 24;
const CALLER_ASLEEP: u64 = 1 << 25;
const ROUND: u64 = 1 << 26;

type Job<'a> = &'a (dyn Fn(Units) + Sync);

pub struct Pool {
    board: Arc<Board>,
    workers: Vec<JoinHandle<()>>,
}

struct Board {
    /// The round's number, whether workers may still join it, and how many are in it.
    door: AtomicU64,
    job: UnsafeCell<Job<'static>>,
    shares: Box<[Share]>,
    lock: Mutex<()>,
    emptied: Condvar,
    panicked: AtomicBool,
    stopping: AtomicBool,
}

// SAFETY: `job` is written only while the door is shut with nobody inside, and read only inside.
unsafe impl Sync for Board {}

/// One thread's work, on cache lines of its own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    /// The consecutive units that are yet to be claimed: the first, and in the high half their end.
    units: AtomicU64,
    /// Where the thread will start to read next.
    upcoming: [AtomicPtr<u8>; 2],
}

impl Share {
    fn pack(units: Range<usize>) -> u64 {
        units.start as u64 | (units.end as u64) << 32
    }

    fn set(&self, units: Range<usize>) {
        self.units.store(Self::pack(units), Relaxed);
    }

    /// If any units are left, leaves those that `keep` gives, and returns what there was.
    fn shrink(&self, keep: impl Fn(Range<usize>) -> Range<usize>) -> Option<Range<usize>> {
        let unpack = |units: u64| units as u32 as usize..(units >> 32) as usize;
        let shrink = |units| {
            Some(unpack(units)).filter(|units| !units.is_empty()).map(&keep).map(Self::pack)
        };
        self.units.fetch_update(Relaxed, Relaxed, shrink).ok().map(unpack)
    }
}

/// Claims units for one thread: its own share in order, and then the later half of what another has
/// left. So each reads memory in long runs.
pub struct Units<'a> {
    shares: &'a [Share],
    thread: usize,
}

impl Units<'_> {
    /// Up to `most` consecutive units. Claims shrink towards the end, so that threads finish together.
    pub fn claim(&mut self, most: usize) -> Option<Range<usize>> {
        let (before, rest) = self.shares.split_at(self.thread);
        let (own, after) = rest.split_first().expect("each thread has a share");
        let cut = |units: &Range<usize>| units.start + most.min(units.len().div_ceil(3));
        if let Some(units) = own.shrink(|units| cut(&units)..units.end) {
            return Some(units.start..cut(&units));
        }
        let middle = |units: &Range<usize>| units.start.midpoint(units.end);
        let halve = |other: &Share| other.shrink(|units| units.start..middle(&units));
        let theirs = after.iter().chain(before).find_map(halve)?;
        let units = middle(&theirs)..theirs.end;
        own.set(cut(&units)..units.end);
        Some(units.start..cut(&units))
    }
}

impl Iterator for Units<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        self.claim(1).map(|units| units.start)
    }
}

/// A waiting thread's progress in fetching what it will read next.
#[derive(Default)]
struct Fetcher {
    streams: [*const u8; 2],
    fetched: usize,
}

impl Fetcher {
    fn aim(&mut self, share: &Share) {
        let streams = share.upcoming.each_ref().map(|stream| stream.load(Relaxed).cast_const());
        if streams != self.streams {
            *self = Self { streams, fetched: 0 };
        }
    }

    /// False if there is no more to fetch.
    fn fetch_some(&mut self) -> bool {
        if self.streams[0].is_null() || self.fetched >= MOST_FETCHED {
            return false;
        }
        for at in (self.fetched..self.fetched + FETCH_BYTES).step_by(LINE_BYTES) {
            self.streams.iter().for_each(|stream| prefetch(stream.wrapping_add(at)));
        }
        self.fetched += FETCH_BYTES;
        true
    }
}

impl Pool {
    /// `threads` counts the one that calls [`Pool::run`].
    pub fn new(threads: usize) -> Result<Self> {
        let board = Arc::new(Board {
            door: AtomicU64::new(0),
            job: UnsafeCell::new(&|_| ()),
            shares: (0..threads).map(|_| Share::default()).collect(),
            lock: Mutex::new(()),
            emptied: Condvar::new(),
            panicked: AtomicBool::new(false),
            stopping: AtomicBool::new(false),
        });
        let mut pool = Self { board, workers: Vec::new() };
        for thread in 1..threads {
            let board = Arc::clone(&pool.board);
            let builder = thread::Builder::new().name(format!("mica-cpu-{thread}"));
            let worker = builder.spawn(move || board.serve(thread));
            pool.workers.push(worker.with_context(|| format!("cannot start {threads} threads"))?);
        }
        Ok(pool)
    }

    pub fn threads(&self) -> usize {
        self.board.shares.len()
    }

    /// The unit that a thread starts on.
    pub fn first_unit(&self, units: usize, thread: usize) -> usize {
        (units * thread).div_ceil(self.threads())
    }

    /// Says what a thread should fetch while it waits, from the end of the next job on.
    pub fn expect(&self, thread: usize, streams: [*const u8; 2]) {
        for (upcoming, stream) in self.board.shares[thread].upcoming.iter().zip(streams) {
            upcoming.store(stream.cast_mut(), Relaxed);
        }
    }

    /// Calls `job` on some of the threads, which between them get each of `0..units` once.
    pub fn run(&mut self, units: usize, job: Job) {
        let (board, threads) = (&*self.board, self.threads());
        for (thread, share) in board.shares.iter().enumerate() {
            share.set(self.first_unit(units, thread)..self.first_unit(units, thread + 1));
        }
        if units <= 1 || threads == 1 {
            return job(board.units(0));
        }

        // SAFETY: the door is shut with nobody inside, and is so again before `job`'s borrow ends.
        unsafe { *board.job.get() = std::mem::transmute::<Job, Job<'static>>(job) };
        board.door.fetch_add(ROUND + OPEN, Release);
        self.workers.iter().for_each(|worker| worker.thread().unpark());
        board.work(job, 0);
        board.shut();
        assert!(!board.panicked.swap(false, Relaxed), "a step of the CPU back end panicked");
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.board.stopping.store(true, Release);
        for worker in self.workers.drain(..) {
            worker.thread().unpark();
            // `run` has reported any panic already.
            let _ = worker.join();
        }
    }
}

impl Board {
    fn units(&self, thread: usize) -> Units<'_> {
        Units { shares: &self.shares, thread }
    }

    fn work(&self, job: Job, thread: usize) {
        if catch_unwind(AssertUnwindSafe(|| job(self.units(thread)))).is_err() {
            self.panicked.store(true, Relaxed);
        }
    }

    /// Lets no more workers in, and waits for those inside.
    fn shut(&self) {
        self.door.fetch_and(!OPEN, Relaxed);
        let empty = || self.door.load(Acquire) & INSIDE == 0;
        let mut fetcher = Fetcher::default();
        fetcher.aim(&self.shares[0]);
        while !empty() && fetcher.fetch_some() {}
        if !spin_until(empty) {
            let guard = self.lock.lock().expect("nothing panics under the lock");
            self.door.fetch_or(CALLER_ASLEEP, Relaxed);
            drop(self.emptied.wait_while(guard, |()| !empty()));
            self.door.fetch_and(!CALLER_ASLEEP, Relaxed);
        }
    }

    fn serve(&self, thread: usize) {
        let (mut round, mut fetcher) = (0, Fetcher::default());
        loop {
            let news = || self.door.load(Relaxed) / ROUND != round || self.stopping.load(Acquire);
            while !news() && fetcher.fetch_some() {}
            if !spin_until(news) {
                while !news() {
                    thread::park();
                }
            }
            if self.stopping.load(Acquire) {
                return;
            }
            let enter = |door| (door & OPEN != 0).then_some(door + 1);
            let entry = self.door.fetch_update(Acquire, Relaxed, enter);
            round = entry.unwrap_or_else(|door| door) / ROUND;
            if entry.is_ok() {
                // SAFETY: this thread is inside, so the job is alive and nobody writes it.
                self.work(unsafe { *self.job.get() }, thread);
                fetcher.aim(&self.shares[thread]);
                if self.door.fetch_sub(1, AcqRel) & CALLER_ASLEEP != 0 {
                    drop(self.lock.lock());
                    self.emptied.notify_one();
                }
            }
        }
    }
}

/// Whether `done` became true within [`AWAKE`].
fn spin_until(done: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while !done() {
        match start.elapsed() {
            waited if waited < SPIN => std::hint::spin_loop(),
            waited if waited < AWAKE => thread::yield_now(),
            _ => return false,
        }
    }
    true
}

#[cfg(test)]
mod tests {
    use std::sync::atomic::AtomicUsize;

    use super::*;

    fn assert_each_unit_runs_once(pool: &mut Pool, units: usize) {
        let runs: Vec<_> = (0..units).map(|_| AtomicUsize::new(0)).collect();
        pool.run(units, &|claims| claims.for_each(|unit| _ = runs[unit].fetch_add(1, Relaxed)));
        assert!(runs.iter().all(|runs| runs.load(Relaxed) == 1));
    }

    #[test]
    fn each_unit_runs_once_whether_workers_are_awake_or_asleep() {
        let mut pool = Pool::new(5).unwrap();
        for round in 0..2000 {
            assert_each_unit_runs_once(&mut pool, round % 67);
            if round % 200 == 0 {
                thread::sleep(4 * AWAKE);
            }
        }
    }

    #[test]
    fn a_held_up_thread_loses_its_share_and_is_waited_for() {
        let (mut pool, caller) = (Pool::new(2).unwrap(), thread::current().id());
        let (held, done) = (AtomicBool::new(false), AtomicUsize::new(0));
        pool.run(10, &|claims| {
            for _ in claims {
                if thread::current().id() == caller {
                    while !spin_until(|| held.load(Relaxed)) {}
                } else {
                    held.store(true, Relaxed);
                    while !spin_until(|| done.load(Relaxed) == 9) {}
                    thread::sleep(4 * AWAKE);
                }
                done.fetch_add(1, Relaxed);
            }
        });
        assert_eq!(done.load(Relaxed), 10);
    }

    #[test]
    fn a_panic_reaches_the_caller_and_the_pool_goes_on() {
        let mut pool = Pool::new(3).unwrap();
        let job = |claims: Units| claims.for_each(|unit| assert_ne!(unit, 7));
        assert!(catch_unwind(AssertUnwindSafe(|| pool.run(9, &job))).is_err());
        assert_each_unit_runs_once(&mut pool, 9);
    }
}
