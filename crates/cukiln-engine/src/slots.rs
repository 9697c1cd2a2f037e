//! Limits how many steps run at once, by a count or by the jobserver of the build tool above.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::io;
use std::sync::{Arc, Mutex, mpsc};

pub enum Jobs {
    Count(usize),
    /// One step, and one more for each token that Make or Cargo has to spare.
    Jobserver(jobserver::Client),
}

pub(crate) struct Slots {
    /// The most that can be in use at once, as far as is known.
    pub count: usize,
    state: Arc<Mutex<State>>,
    token_requests: Option<jobserver::HelperThread>,
}

#[derive(Default)]
struct State {
    free: usize,
    tokens: Vec<jobserver::Acquired>,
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
        self.0.state.lock().unwrap().release();
    }
}

impl Slots {
    pub fn new(jobs: Jobs) -> io::Result<Self> {
        let state = Arc::new(Mutex::new(State { free: 1, ..State::default() }));
        let mut token_requests = None;
        let count = match jobs {
            Jobs::Count(count) => count.max(1),
            Jobs::Jobserver(_) => std::thread::available_parallelism().map_or(1, usize::from),
        };
        match jobs {
            Jobs::Count(_) => state.lock().unwrap().free = count,
            Jobs::Jobserver(client) => {
                let state = state.clone();
                token_requests = Some(client.into_helper_thread(move |token| {
                    if let Ok(token) = token {
                        let mut state = state.lock().unwrap();
                        state.tokens.push(token);
                        state.release();
                    }
                })?);
            }
        }
        Ok(Self { count, state, token_requests })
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
        if let Some(helper) = &self.token_requests {
            helper.request_token();
        }
        woken.recv().expect("a waker is dropped only after it has sent");
        Slot(self)
    }
}
