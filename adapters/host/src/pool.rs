//! Shares the pieces of a launch, or the nodes of a graph, among threads.
//!
//! The thread that calls [`share`] *leads*: it posts its [`Work`] on a board and takes pieces itself,
//! so the work ends even if nobody helps. *Helpers* take pieces of any posted work. A helper that runs
//! out watches the board for a while before it leaves, so the next node of a graph wakes no thread.
//!
//! Helpers are not on `rayon`'s global pool: a program may fill that with callers who wait for this
//! device.

use std::cell::Cell;
use std::collections::VecDeque;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, LazyLock, Mutex, OnceLock, PoisonError, RwLock};
use std::task::Waker;
use std::thread::Thread;
use std::time::{Duration, Instant};

use cmdgraph_adapter::{DriverError, Result, catch_panic, lock};
use rayon::{ThreadPool, ThreadPoolBuilder};

/// How long a thread with nothing to do keeps looking, before it leaves or sleeps.
const PATIENCE: Duration = Duration::from_micros(200);
/// After this long, a thread that keeps looking lets others have its core between looks.
const BUSY_SPIN: Duration = Duration::from_micros(20);
/// The most helpers that one thread wakes, since each costs it a system call. They wake the rest.
const WAKES_EACH: usize = 2;
/// The leaders at which the pool is full. Each takes a thread, and more of them would finish no
/// sooner.
const MOST_LEADERS: usize = 16;

/// None if the system gave no threads, and then leaders do all the work.
static POOL: LazyLock<Option<ThreadPool>> = LazyLock::new(|| {
    ThreadPoolBuilder::new().thread_name(|index| format!("cmdgraph-cpu-{index}")).build().ok()
});
static BOARD: RwLock<Vec<Arc<Work>>> = RwLock::new(Vec::new());
/// Rises whenever pieces are offered, so that an idle helper reads only this.
static OFFERS: Alone = Alone(AtomicUsize::new(0));
/// The leaders and helpers that are awake or being woken. Helpers keep it at most [`threads`].
static AWAKE: AtomicUsize = AtomicUsize::new(0);
/// The leaders that are not inside a piece of other work.
static LEADERS: AtomicUsize = AtomicUsize::new(0);
/// The streams that [`admit`] has turned away.
static PARKED: Mutex<VecDeque<Waker>> = Mutex::new(VecDeque::new());

/// A counter on a cache line of its own, so that threads which spin on it slow no other write.
#[repr(align(128))]
struct Alone(AtomicUsize);

thread_local! {
    /// Whether this thread counts in [`AWAKE`].
    static IS_COUNTED: Cell<bool> = const { Cell::new(false) };
}

pub fn threads() -> usize {
    POOL.as_ref().map_or(1, ThreadPool::current_num_threads)
}

/// Whether a stream may start a kernel now. If not, its waker is called when it should ask again, and
/// it holds no thread meanwhile. `was_parked` says that it is asking again.
pub fn admit(was_parked: bool, waker: impl FnOnce() -> Waker) -> bool {
    if !was_parked && LEADERS.load(SeqCst) < MOST_LEADERS {
        return true;
    }
    let mut parked = lock(&PARKED);
    if LEADERS.load(SeqCst) >= MOST_LEADERS {
        parked.push_back(waker());
        return false;
    }
    // This stream's kernel may be too small for the pool, so it passes its turn on at once.
    let next = parked.pop_front();
    drop(parked);
    next.into_iter().for_each(Waker::wake);
    true
}

type Piece<'a> = dyn Fn(usize, &Work) -> Result<()> + Sync + 'a;

/// Pieces that threads claim in the order of their numbers.
pub struct Work {
    /// Borrowed from the leader, which waits until every piece that was offered has finished.
    run: *const Piece<'static>,
    offered: AtomicUsize,
    claimed: AtomicUsize,
    finished: AtomicUsize,
    failure: OnceLock<DriverError>,
    leader: Thread,
}

// SAFETY: `run` points at a closure that is `Sync`, and is only called.
unsafe impl Send for Work {}
// SAFETY: as above.
unsafe impl Sync for Work {}

/// Calls `run` with each number below `count`, and with those that it [offers](Work::offer), on
/// several threads. After a failure, the pieces that have not begun are skipped.
pub fn share(count: usize, run: &Piece<'_>) -> Result<()> {
    let work = Arc::new(Work {
        // SAFETY: only the lifetime changes. Nothing below unwinds, or returns before the work ends.
        run: unsafe { std::mem::transmute::<*const Piece<'_>, *const Piece<'static>>(run) },
        offered: count.into(),
        claimed: 0.into(),
        finished: 0.into(),
        failure: OnceLock::new(),
        leader: std::thread::current(),
    });
    let is_outermost = !IS_COUNTED.replace(true);
    if is_outermost {
        LEADERS.fetch_add(1, SeqCst);
        AWAKE.fetch_add(1, SeqCst);
    }
    let board = || BOARD.write().unwrap_or_else(PoisonError::into_inner);
    board().push(work.clone());
    announce();
    work.lead();
    board().retain(|posted| !Arc::ptr_eq(posted, &work));
    if is_outermost {
        IS_COUNTED.set(false);
        AWAKE.fetch_sub(1, SeqCst);
        // Other work may have found no core to spare while this thread counted.
        recruit();
        LEADERS.fetch_sub(1, SeqCst);
        let next = lock(&PARKED).pop_front();
        next.into_iter().for_each(Waker::wake);
    }
    work.failure.get().cloned().map_or(Ok(()), Err)
}

impl Work {
    /// Adds `more` pieces. Only a piece of this work may call it.
    pub fn offer(&self, more: usize) {
        self.offered.fetch_add(more, SeqCst);
        self.leader.unpark();
        announce();
    }

    pub fn has_failed(&self) -> bool {
        self.failure.get().is_some()
    }

    fn has_unclaimed(&self) -> bool {
        self.claimed.load(SeqCst) < self.offered.load(SeqCst)
    }

    /// The pieces that have not finished. `finished` is read first, so zero is final: no piece was
    /// left to offer more.
    fn open(&self) -> usize {
        let finished = self.finished.load(SeqCst);
        self.offered.load(SeqCst) - finished
    }

    /// Runs pieces until all are claimed.
    fn serve(&self) {
        let next = |claimed| (claimed < self.offered.load(SeqCst)).then_some(claimed + 1);
        while let Ok(piece) = self.claimed.fetch_update(SeqCst, SeqCst, next) {
            if !self.has_failed() {
                // SAFETY: the leader waits for this piece, so its closure is alive.
                let outcome =
                    catch_panic("a piece of work", || unsafe { (*self.run)(piece, self) });
                if let Err(error) = outcome.flatten() {
                    self.failure.get_or_init(|| error);
                }
            }
            if self.finished.fetch_add(1, SeqCst) + 1 == self.offered.load(SeqCst) {
                self.leader.unpark();
            }
        }
    }

    fn lead(&self) {
        while self.open() > 0 {
            self.serve();
            let has_news = || self.open() == 0 || self.has_unclaimed();
            if !watch(Instant::now(), has_news) {
                // A helper may use the core meanwhile, for work that a long piece has posted.
                AWAKE.fetch_sub(1, SeqCst);
                recruit();
                while !has_news() {
                    std::thread::park();
                }
                AWAKE.fetch_add(1, SeqCst);
            }
        }
    }
}

/// Spins until `has_news` holds. Returns false if [`PATIENCE`] has passed since `since`.
fn watch(since: Instant, has_news: impl Fn() -> bool) -> bool {
    while !has_news() {
        match since.elapsed() {
            waited if waited < BUSY_SPIN => std::hint::spin_loop(),
            waited if waited < PATIENCE => std::thread::yield_now(),
            _ => return false,
        }
    }
    true
}

fn announce() {
    OFFERS.0.fetch_add(1, SeqCst);
    recruit();
}

/// Wakes helpers if there are more open pieces than threads awake, and cores to spare.
fn recruit() {
    let Some(pool) = POOL.as_ref().filter(|_| AWAKE.load(SeqCst) < threads()) else { return };
    let board = BOARD.read().unwrap_or_else(PoisonError::into_inner);
    let is_needed = board.iter().any(|work| work.has_unclaimed());
    let wanted = board.iter().map(|work| work.open()).sum::<usize>().min(threads());
    drop(board);
    let one_more = |awake| (is_needed && awake < wanted).then_some(awake + 1);
    for _ in (0..WAKES_EACH).take_while(|_| AWAKE.fetch_update(SeqCst, SeqCst, one_more).is_ok()) {
        pool.spawn(help);
    }
}

/// Serves the board until it has been empty for a while, or too many threads are awake.
fn help() {
    let was_counted = IS_COUNTED.replace(true);
    recruit();
    let mut idle_since = Instant::now();
    let one_fewer = |awake| (awake > threads()).then(|| awake - 1);
    while AWAKE.fetch_update(SeqCst, SeqCst, one_fewer).is_err() {
        let offers = OFFERS.0.load(SeqCst);
        // A blocking read could put this thread to sleep, and make the leader pay for waking it.
        let Ok(board) = BOARD.try_read() else {
            std::thread::yield_now();
            continue;
        };
        let work = board.iter().rev().find(|work| work.has_unclaimed()).cloned();
        drop(board);
        if let Some(work) = work {
            work.serve();
            idle_since = Instant::now();
        } else if !watch(idle_since, || OFFERS.0.load(SeqCst) != offers) {
            AWAKE.fetch_sub(1, SeqCst);
            // A leader that posted just now counted on this thread.
            recruit();
            break;
        }
    }
    IS_COUNTED.set(was_counted);
}

#[cfg(test)]
mod tests {
    use cmdgraph_adapter::invalid;

    use super::*;

    #[test]
    fn every_piece_runs_once_also_when_offered_late_or_nested() {
        let runs: Vec<_> = (0..300).map(|_| AtomicUsize::new(0)).collect();
        let outer = |piece: usize, work: &Work| {
            if piece < 10 {
                work.offer(2);
            }
            share(10, &|inner, _| Ok(_ = runs[10 * piece + inner].fetch_add(1, SeqCst)))
        };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| (0..50).for_each(|_| share(10, &outer).unwrap()));
            }
        });
        assert!(runs.iter().all(|runs| runs.load(SeqCst) == 200));
    }

    #[test]
    fn a_failure_or_a_panic_is_returned() {
        let failed = share(64, &|piece, _| if piece == 7 { Err(invalid("seven")) } else { Ok(()) });
        assert!(failed.unwrap_err().to_string().contains("seven"));
        let panicked = share(64, &|piece, _| {
            assert_ne!(piece, 9, "nine");
            Ok(())
        });
        assert!(panicked.unwrap_err().to_string().contains("nine"));
    }
}
