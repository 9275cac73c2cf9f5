//! `--between`: every collector collects only from one point of the program to another.

use std::sync::Arc;

use rprofd_proto::v1::PointPair;
use rprofd_shared::probe::Action;

use crate::{
    error::{Error, Result},
    kernel::{ControlPage, Kernel},
    output::Sink,
    probes::{Group, Probes},
    target::ModuleCache,
    time::now,
};

pub struct Between {
    control: ControlPage,
    /// The probes on the two points.
    group: Group,
}

impl Between {
    /// With no `points`, the program is inside the interval for the whole recording.
    pub fn new(points: Option<&PointPair>, kernel: &Kernel, probes: &mut Probes) -> Result<Self> {
        let (control, group) = (Arc::clone(kernel.control()), probes.new_group());
        if let Some(PointPair { begin, end }) = points {
            control.between.left_at.set(now());
            probes.request_point(begin, group, Action::new(Action::ENTER_INTERVAL, 0))?;
            probes.request_point(end, group, Action::new(Action::LEAVE_INTERVAL, 0))?;
        }
        Ok(Self { control, group })
    }

    /// Fails unless both points have been found in the targets' code.
    pub fn require_found(&self, probes: &Probes, modules: &ModuleCache) -> Result<()> {
        probes.reason_not_found(self.group, modules).map_or(Ok(()), |reason| Err(Error::NotFound(reason)))
    }

    pub fn warn_if_never_entered(&self, sink: &mut Sink) {
        if self.control.between.is_outside() && self.control.between.time_outside.get() == 0 {
            sink.warn("never_between", "the start of --between was never reached, so nothing was collected");
        }
    }
}
