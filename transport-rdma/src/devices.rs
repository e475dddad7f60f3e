//! The devices that connections have used. The node's segments are registered once with each.

use std::io;
use std::os::fd::{AsRawFd, OwnedFd, RawFd};
use std::sync::Arc;

use penstock_core::transport::{SegmentArea, TransportError};
use rustix::event::epoll;

use crate::causes::cannot_pin;
use crate::verbs::{CmId, Device};

pub(crate) struct Devices {
    opened: Vec<Arc<Device>>,
    area: Option<SegmentArea>,
    notices: OwnedFd,
}

impl Devices {
    pub(crate) fn new() -> io::Result<Self> {
        let notices = epoll::create(epoll::CreateFlags::CLOEXEC)?;
        Ok(Self { opened: Vec::new(), area: None, notices })
    }

    /// Takes the node's segments, and registers them with every device that a listener may use.
    pub(crate) fn attach(
        &mut self,
        segments: SegmentArea,
        listeners: &[CmId],
    ) -> Result<(), TransportError> {
        // Even at the same address, a device's registration would be of the first node's pages.
        if self.area.is_some() {
            return Err(TransportError::permanent(
                "the transport is attached to a node already; give each node its own",
            ));
        }
        self.area = Some(segments);
        // A node that could accept nobody should say so when it starts.
        let opened = listeners.iter().try_for_each(|listener| self.open_for(listener));
        if opened.is_err() {
            // The caller may try again with a smaller node.
            self.opened.clear();
            self.area = None;
        }
        opened
    }

    /// The device that `id` is bound to, which is opened if need be.
    pub(crate) fn device_of(&mut self, id: &CmId) -> Result<Arc<Device>, TransportError> {
        self.open_for(id)?;
        let device = self.opened.iter().find(|device| device.serves(id)).cloned();
        device.ok_or(TransportError::new("the RDMA device was removed"))
    }

    /// Takes the notices of every device, and returns whether there were any.
    pub(crate) fn take_notices(&self) -> bool {
        let mut had_any = false;
        for device in &self.opened {
            had_any |= device.take_notices();
        }
        had_any
    }

    /// A descriptor that is readable when any device has a notice.
    pub(crate) fn descriptor(&self) -> RawFd {
        self.notices.as_raw_fd()
    }

    /// Registers the segments with every device that `id` may use.
    fn open_for(&mut self, id: &CmId) -> Result<(), TransportError> {
        let area = self
            .area
            .ok_or(TransportError::permanent("the transport is not attached to a node"))?;
        while let Some(device) = Device::open_another(id, &self.opened, area)
            .map_err(|error| cannot_pin(area, self.opened.len() + 1, &error))?
        {
            epoll::add(&self.notices, &device, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
                .map_err(TransportError::new)?;
            self.opened.push(Arc::new(device));
        }
        Ok(())
    }
}
