//! Profiling cannot be switched on for a queue, so one without it gets a twin that has it.

use super::{driver::*, state};

const MAX_TWINS: usize = 1024;

#[derive(Clone, Copy)]
#[repr(C)]
pub struct Twin {
    driver: Driver,
    /// The program's queue. Zero once the twin is retired.
    of: usize,
    /// Zero in a free entry.
    pub queue: usize,
    /// For a queue that runs out of order, two buffers of one byte: see [`Self::mark`].
    tokens: [usize; 2],
    /// How much more often the program has retained its queue than released it, since the twin was made.
    retained: isize,
    users: usize,
}

#[repr(C)]
pub struct Twins {
    len: usize,
    all: [Twin; MAX_TWINS],
}

impl Twins {
    #[inline(always)]
    fn used(&mut self) -> impl Iterator<Item = &mut Twin> {
        self.all.iter_mut().take(self.len)
    }

    /// The twin of `queue`, with one more user.
    #[inline(always)]
    fn share(&mut self, queue: usize) -> Option<Twin> {
        let twin = self.used().find(|twin| twin.of == queue)?;
        twin.users += 1;
        Some(*twin)
    }

    fn add(&mut self, twin: Twin) -> Option<Twin> {
        let index = self.used().take_while(|entry| entry.queue != 0).count();
        *self.all.get_mut(index)? = twin;
        self.len = self.len.max(index + 1);
        Some(twin)
    }
}

impl Twin {
    #[inline(never)]
    fn destroy(self) {
        for token in self.tokens.into_iter().filter(|&token| token != 0) {
            self.driver.call(RELEASE_BUFFER, [token]);
        }
        self.driver.call(RELEASE_QUEUE, [self.queue]);
    }

    fn create(driver: Driver, of: usize, device: usize, properties: usize) -> Option<Self> {
        let context = driver.ask(GET_QUEUE_INFO, of, QUEUE_CONTEXT)?;
        let queue =
            Some(driver.call(CREATE_QUEUE, [context, device, properties | PROFILING])).filter(|&one| one != 0)?;
        let is_in_order = properties & ANY_ORDER == 0;
        let token = || if is_in_order { 0 } else { driver.call(CREATE_BUFFER, [context, 0, 1]) };
        let twin = Self { driver, of, queue, tokens: [token(), token()], retained: 0, users: 1 };
        let is_whole = is_in_order || twin.tokens.iter().all(|&token| token != 0);
        // Another thread may have made one meanwhile. With two, the commands of one queue would overlap.
        let kept = state::with(|state| state.twins.share(of).or_else(|| is_whole.then(|| state.twins.add(twin))?));
        if kept.is_none_or(|kept| kept.queue != queue) {
            twin.destroy();
        }
        kept
    }

    /// The twin of `queue`, which lives at least until [`Self::give_back`].
    pub fn borrow(driver: Driver, queue: usize, device: usize, properties: usize) -> Option<Self> {
        let known = state::with(|state| state.twins.share(queue));
        known.or_else(|| Self::create(driver, queue, device, properties))
    }

    /// Puts a mark on the program's queue: a command that does nothing. It waits for whatever the queue makes every
    /// command wait for, and for `event` unless that is zero.
    ///
    /// Out of order a marker will not do, since some drivers make it wait for all before it whatever its list says.
    /// That can be a deadlock. So there the mark is the migration of a token whose content does not matter.
    #[inline(never)]
    pub fn mark(&self, event: usize) -> Option<usize> {
        const CONTENT_UNDEFINED: usize = 2;
        let (mut mark, len) = (0usize, usize::from(event != 0));
        let (list, result) = (if event == 0 { 0 } else { &raw const event as usize }, &raw mut mark as usize);
        let status = match &self.tokens[len] {
            0 => self.driver.call(ENQUEUE_MARKER, [self.of, len, list, result]),
            token => {
                let arguments = [self.of, 1, &raw const *token as usize, CONTENT_UNDEFINED, len, list, result];
                self.driver.call(ENQUEUE_MIGRATE, arguments)
            }
        };
        (status as i32 == 0).then_some(mark)
    }

    pub fn give_back(self) {
        update(|twin| twin.users -= usize::from(twin.queue == self.queue));
    }
}

/// Changes each twin, and destroys those that are then retired and not in use.
#[inline(always)]
fn update(change: impl Fn(&mut Twin)) {
    state::with(|state| state.twins.used().for_each(change));
    sweep();
}

#[inline(never)]
fn sweep() {
    let take = |state: &mut state::State| {
        let twin = state.twins.used().find(|twin| twin.queue != 0 && twin.of == 0 && twin.users == 0)?;
        Some(Twin { queue: core::mem::take(&mut twin.queue), ..*twin })
    };
    while let Some(twin) = state::with(take) {
        twin.destroy();
    }
}

/// The program retains or releases a queue. A release that may be the last retires the twin, which would otherwise
/// keep the context alive.
pub fn count(queue: usize, change: isize) {
    update(|twin| {
        twin.retained += if twin.of == queue { change } else { 0 };
        twin.of = if twin.retained < 0 { 0 } else { twin.of };
    });
}

pub fn retire_all() {
    update(|twin| twin.of = 0);
}
