//! Threads that share out the units of one step at a time.
//!
//! A step waits for its units, never for a thread: a worker that another program keeps off its core
//! simply takes no part. A thread with nothing to do spins briefly and then sleeps, which frees its
//! core for one that was interrupted in the middle of a unit.

use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

/// How long a waiting thread keeps its core to itself: the usual gap between two steps.
const SPIN: Duration = Duration::from_micros(20);
/// How long it then stays awake, giving way to any other thread: the gap between two tokens.
const AWAKE: Duration = Duration::from_micros(600);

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

/// The consecutive units that one thread starts on, on cache lines of their own.
#[derive(Default)]
#[repr(align(128))]
struct Share {
    next: AtomicUsize,
    end: AtomicUsize,
}

/// Claims units for one thread: its own share in order, so that it reads memory as one stream, and
/// then what is left of the others'.
pub struct Units<'a> {
    shares: &'a [Share],
    thread: usize,
    exhausted: usize,
}

impl Iterator for Units<'_> {
    type Item = usize;

    fn next(&mut self) -> Option<usize> {
        while self.exhausted < self.shares.len() {
            let share = &self.shares[(self.thread + self.exhausted) % self.shares.len()];
            let end = share.end.load(Relaxed);
            if share.next.load(Relaxed) < end {
                let unit = share.next.fetch_add(1, Relaxed);
                if unit < end {
                    return Some(unit);
                }
            }
            self.exhausted += 1;
        }
        None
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

    /// Calls `job` on some of the threads, which between them get each of `0..units` once.
    pub fn run(&mut self, units: usize, job: Job) {
        let (board, threads) = (&*self.board, self.threads());
        for (thread, share) in board.shares.iter().enumerate() {
            share.next.store((units * thread).div_ceil(threads), Relaxed);
            share.end.store((units * (thread + 1)).div_ceil(threads), Relaxed);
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
        Units { shares: &self.shares, thread, exhausted: 0 }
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
        if !spin_until(empty) {
            let guard = self.lock.lock().expect("nothing panics under the lock");
            self.door.fetch_or(CALLER_ASLEEP, Relaxed);
            drop(self.emptied.wait_while(guard, |()| !empty()));
            self.door.fetch_and(!CALLER_ASLEEP, Relaxed);
        }
    }

    fn serve(&self, thread: usize) {
        let mut round = 0;
        loop {
            let news = || self.door.load(Relaxed) / ROUND != round || self.stopping.load(Acquire);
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
