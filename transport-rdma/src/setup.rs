//! From an address or a request to an established queue pair, and what to say when that fails.

use std::io;
use std::os::fd::OwnedFd;
use std::sync::Arc;

use penstock_core::transport::{SegmentArea, TransportError};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::RdmaOptions;
use crate::manager::News;
use crate::verbs::{CmEvent, CmId, Device, EventChannel, QueuePair};

/// A connection that is not yet open.
pub(crate) enum Setup {
    LookingUp,
    Resolving(CmId),
    Establishing(Box<QueuePair>, bool),
}

pub(crate) enum Progress {
    Waiting(Setup),
    /// With whether this side dialled.
    Established(Box<QueuePair>, bool),
}

/// The devices that connections have used. The segments are registered once with each.
pub(crate) struct Devices {
    pub(crate) opened: Vec<Arc<Device>>,
    pub(crate) area: Option<SegmentArea>,
    /// Readable when any of them has a notice.
    pub(crate) notices: OwnedFd,
}

impl Devices {
    pub(crate) fn of(&mut self, id: &CmId) -> Result<Arc<Device>, TransportError> {
        if let Some(device) = self.opened.iter().find(|device| device.serves(id)) {
            return Ok(device.clone());
        }
        let area = self
            .area
            .ok_or(TransportError::permanent("the transport is not attached to a node"))?;
        let device = Arc::new(Device::open(id, area).map_err(|error| cannot_pin(area, &error))?);
        epoll::add(&self.notices, &*device, epoll::EventData::new_u64(0), epoll::EventFlags::IN)
            .map_err(TransportError::new)?;
        self.opened.push(device.clone());
        Ok(device)
    }

    pub(crate) fn establish(
        &mut self,
        mut id: CmId,
        dialled: bool,
        options: &RdmaOptions,
    ) -> Result<Setup, TransportError> {
        let device = self.of(&id)?;
        id.set_ack_timeout(options.ack_timeout);
        let made = QueuePair::new(id, device, options.window as usize);
        let mut queue_pair = made.map_err(|error| {
            TransportError::new(format_args!("cannot make a queue pair: {error}; see `ulimit -l`"))
        })?;
        queue_pair
            .establish(dialled, options.receiver_not_ready_retries)
            .map_err(TransportError::new)?;
        Ok(Setup::Establishing(Box::new(queue_pair), dialled))
    }
}

impl Setup {
    pub(crate) fn advance(
        self,
        (token, news): (u32, News),
        channel: &Arc<EventChannel>,
        devices: &mut Devices,
        options: &RdmaOptions,
    ) -> Result<Progress, TransportError> {
        Ok(Progress::Waiting(match (self, news) {
            (_, News::Resolved(address)) => {
                let mut id = CmId::new(channel, token).map_err(TransportError::new)?;
                id.resolve_address(address.map_err(TransportError::new)?)
                    .map_err(|error| no_route(&error))?;
                Self::Resolving(id)
            }
            (Self::Resolving(mut id), News::Cm(CmEvent::AddressResolved)) => {
                id.resolve_route().map_err(|error| no_route(&error))?;
                Self::Resolving(id)
            }
            (Self::Resolving(id), News::Cm(CmEvent::RouteResolved)) => {
                devices.establish(id, true, options)?
            }
            (Self::Establishing(queue_pair, dialled), News::Cm(CmEvent::Established)) => {
                return Ok(Progress::Established(queue_pair, dialled));
            }
            (unchanged, News::Cm(event)) => failure(&event).map_or(Ok(unchanged), Err)?,
        }))
    }
}

pub(crate) fn failure(event: &CmEvent) -> Option<TransportError> {
    Some(TransportError::new(match event {
        CmEvent::NoRoute(error) => return Some(no_route(error)),
        CmEvent::Rejected => "the connection was refused; nothing listens for RDMA on that port",
        CmEvent::Unreachable => "the peer did not answer over RDMA",
        CmEvent::Disconnected => "the peer closed the connection",
        CmEvent::DeviceRemoved => "the RDMA device was removed",
        _ => return None,
    }))
}

pub(crate) fn no_device(error: &io::Error) -> TransportError {
    match Errno::from_io_error(error) {
        Some(Errno::MFILE | Errno::NFILE | Errno::NOMEM | Errno::AGAIN) => {
            TransportError::new(error)
        }
        _ => TransportError::permanent(
            "no RDMA device is usable; install rdma-core and check `rdma link`, or use tcp://",
        ),
    }
}

pub(crate) fn no_route(error: &io::Error) -> TransportError {
    match Errno::from_io_error(error) {
        Some(Errno::NODEV | Errno::ADDRNOTAVAIL | Errno::NETUNREACH) => TransportError::permanent(
            "the address has no RDMA route; use that of an interface which `rdma link` lists",
        ),
        _ => TransportError::new(error),
    }
}

fn cannot_pin(area: SegmentArea, error: &io::Error) -> TransportError {
    match (Errno::from_io_error(error), getrlimit(Resource::Memlock).current) {
        (Some(Errno::NOMEM | Errno::PERM), Some(limit)) => TransportError::permanent(format_args!(
            "RDMA must lock {} KiB and the limit is {}; raise `ulimit -l`, or use less memory",
            area.as_ptr().len().div_ceil(1024),
            limit / 1024
        )),
        (Some(Errno::NODEV), _) => no_device(error),
        _ => TransportError::permanent(format_args!("cannot register the node's memory: {error}")),
    }
}
