//! Steers a recording from another thread.

use std::{
    collections::VecDeque,
    sync::{
        Arc, Mutex, MutexGuard, PoisonError,
        atomic::{AtomicBool, Ordering},
    },
};

use nix::sys::eventfd::{EfdFlags, EventFd};
use rprofd_proto::v1::{CandidatesResponse, ExperimentRequest, ExperimentResponse};
use tokio::sync::oneshot::Sender;

use crate::error::{Attempt, Error, Result};

const MAX_ORDERS: usize = 64;

/// What a script asks of a causal recording. It has given up once it no longer waits for the reply.
pub enum Order {
    Candidates(Sender<Result<CandidatesResponse>>),
    Experiment(ExperimentRequest, Sender<Result<ExperimentResponse>>),
}

pub struct Handle {
    is_stopped: AtomicBool,
    orders: Mutex<VecDeque<Order>>,
    pub doorbell: Arc<EventFd>,
}

impl Handle {
    pub fn new() -> Result<Self> {
        let doorbell = EventFd::from_flags(EfdFlags::EFD_NONBLOCK | EfdFlags::EFD_CLOEXEC).to("make an eventfd")?;
        Ok(Self { is_stopped: AtomicBool::new(false), orders: Mutex::default(), doorbell: Arc::new(doorbell) })
    }

    pub fn stop(&self) {
        self.is_stopped.store(true, Ordering::Release);
        let _ = self.doorbell.write(1);
    }

    pub fn is_stopped(&self) -> bool {
        self.is_stopped.load(Ordering::Acquire)
    }

    fn orders(&self) -> MutexGuard<'_, VecDeque<Order>> {
        self.orders.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub fn give(&self, order: Order) -> Result<()> {
        let mut orders = self.orders();
        orders.retain(|order| match order {
            Order::Candidates(reply) => !reply.is_closed(),
            Order::Experiment(_, reply) => !reply.is_closed(),
        });
        if orders.len() == MAX_ORDERS {
            return Err(Error::Limit(format!("{MAX_ORDERS} calls are already waiting for this recording")));
        }
        orders.push_back(order);
        let _ = self.doorbell.write(1);
        Ok(())
    }

    pub fn next_order(&self) -> Option<Order> {
        self.orders().pop_front()
    }
}
