//! Limits how many steps run at once, by a count, by the jobserver of the build tool above, or by the idle cores.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::{Arc, Mutex, Weak, mpsc};
use std::time::Duration;

use crate::idle::{at_most_running, running};

/// A core must be idle at two looks this far apart, since a build tool leaves it so for a moment between two jobs.
const IDLE_POLL: Duration = Duration::from_millis(5);
/// The same holds for a token. Ninja puts one back between two jobs, and if it is gone, waits for another job to end.
const TOKEN_POLL: Duration = Duration::from_millis(20);

#[derive(Clone)]
pub enum Jobs {
    Count(usize),
    /// One step, and one more for each token that Make or Cargo has to spare.
    Jobserver(jobserver::Client),
    /// One step, and more while fewer than this many threads are running on the whole machine.
    Idle(usize),
}

pub(crate) struct Slots {
    /// The most that can be in use at once, as far as is known.
    pub count: usize,
    state: Arc<Mutex<State>>,
    _token_taker: Option<Arc<jobserver::HelperThread>>,
    /// Wakes the thread that looks for a slot to borrow.
    requests: Option<mpsc::Sender<()>>,
    jobs: Jobs,
}

#[derive(Default)]
struct State {
    free: usize,
    /// One for each borrowed slot. An idle core comes with no token.
    tokens: Vec<Option<jobserver::Acquired>>,
    /// Highest priority first, then first come.
    queue: BinaryHeap<(u32, Reverse<usize>)>,
    wakers: rustc_hash::FxHashMap<usize, mpsc::Sender<()>>,
    tickets: usize,
}

impl State {
    /// Hands a slot to the next waiter. With none, a borrowed slot goes back to the jobserver.
    fn release(&mut self) {
        match self.queue.pop().and_then(|(_, Reverse(ticket))| self.wakers.remove(&ticket)) {
            Some(waker) => waker.send(()).expect("a waiter waits until it is woken"),
            None if self.tokens.pop().is_some() => {}
            None => self.free += 1,
        }
    }
}

pub(crate) struct Slot<'s>(&'s Slots);

impl Drop for Slot<'_> {
    fn drop(&mut self) {
        let mut state = self.0.state.lock().unwrap();
        let is_borrowed = matches!(self.0.jobs, Jobs::Idle(_)) && !state.tokens.is_empty();
        // A core that something else has begun to use is not passed on to the next step.
        match is_borrowed && !at_most_running(self.0.count) {
            true => drop(state.tokens.pop()),
            false => state.release(),
        }
    }
}

impl Slots {
    pub fn new(jobs: Jobs) -> io::Result<Self> {
        let state = Arc::new(Mutex::new(State { free: 1, ..State::default() }));
        let (mut token_taker, mut requests) = (None, None);
        let count = match jobs {
            Jobs::Count(count) | Jobs::Idle(count) => count.max(1),
            Jobs::Jobserver(_) => std::thread::available_parallelism().map_or(1, usize::from),
        };
        let watched = Arc::downgrade(&state);
        match jobs.clone() {
            Jobs::Count(_) => state.lock().unwrap().free = count,
            Jobs::Idle(_) if count == 1 => {}
            Jobs::Idle(_) => requests = Some(on_each_request(move || lend_idle_cores(&watched, count))?),
            Jobs::Jobserver(client) => {
                let state = state.clone();
                let taker = Arc::new(client.clone().into_helper_thread(move |token| {
                    if let Ok(token) = token {
                        let mut state = state.lock().unwrap();
                        state.tokens.push(Some(token));
                        state.release();
                    }
                })?);
                let weak_taker = Arc::downgrade(&taker);
                requests = Some(on_each_request(move || take_spare_tokens(&watched, &client, &weak_taker))?);
                token_taker = Some(taker);
            }
        }
        Ok(Self { count, state, _token_taker: token_taker, requests, jobs })
    }

    /// How many steps could start now.
    pub fn idle(&self) -> usize {
        let to_borrow = match &self.jobs {
            Jobs::Count(_) => 0,
            Jobs::Jobserver(client) => client.available().unwrap_or(0),
            Jobs::Idle(_) => running().map_or(0, |running| self.count.saturating_sub(running)),
        };
        self.state.lock().unwrap().free + to_borrow
    }

    pub fn acquire(&self, priority: u32) -> Slot<'_> {
        let mut state = self.state.lock().unwrap();
        if state.free > 0 {
            state.free -= 1;
            return Slot(self);
        }
        let (waker, woken) = mpsc::channel();
        let ticket = state.tickets;
        state.tickets += 1;
        state.queue.push((priority, Reverse(ticket)));
        state.wakers.insert(ticket, waker);
        drop(state);
        self.requests.iter().for_each(|requests| requests.send(()).unwrap_or_default());
        woken.recv().expect("a waker is dropped only after it has sent");
        Slot(self)
    }
}

fn on_each_request(work: impl Fn() + Send + 'static) -> io::Result<mpsc::Sender<()>> {
    let (sender, requests) = mpsc::channel();
    std::thread::Builder::new().spawn(move || requests.iter().for_each(|()| work()))?;
    Ok(sender)
}

/// Returns when no step is waiting. Tokens that are there at the first look have most likely been there for long.
fn take_spare_tokens(state: &Weak<Mutex<State>>, client: &jobserver::Client, taker: &Weak<jobserver::HelperThread>) {
    let mut seen_before = usize::MAX;
    while let Some(waiting @ 1..) = state.upgrade().map(|state| state.lock().unwrap().queue.len()) {
        let seen = client.available().unwrap_or(waiting);
        let spare = seen.min(seen_before).min(waiting);
        taker.upgrade().into_iter().for_each(|taker| (0..spare).for_each(|_| taker.request_token()));
        seen_before = seen - spare;
        std::thread::sleep(TOKEN_POLL);
    }
}

/// Returns when no step is waiting.
fn lend_idle_cores(state: &Weak<Mutex<State>>, cores: usize) {
    let mut was_idle = false;
    while let Some(state) = state.upgrade().filter(|state| !state.lock().unwrap().queue.is_empty()) {
        let is_idle = at_most_running(cores);
        let mut state = state.lock().unwrap();
        if is_idle && was_idle && state.tokens.len() + 1 < cores {
            state.tokens.push(None);
            state.release();
        }
        was_idle = is_idle && !was_idle;
        drop(state);
        std::thread::sleep(IDLE_POLL);
    }
}
