//! From an address or a request to an established queue pair, and what to say when that fails.

use std::net::SocketAddr;
use std::os::fd::OwnedFd;
use std::sync::Arc;
use std::{io, mem};

use penstock_core::transport::{SegmentArea, TransportError};
use rustix::event::epoll;
use rustix::io::Errno;
use rustix::process::{Resource, getrlimit};

use crate::RdmaOptions;
use crate::manager::News;
use crate::verbs::{CmEvent, CmId, Device, EventChannel, QueuePair};

/// A connection that is not yet open.
pub(crate) struct Setup {
    stage: Stage,
    /// The other addresses of its name, last first.
    untried: Vec<SocketAddr>,
    /// The most telling failure of those that were tried.
    failure: Option<TransportError>,
    pub(crate) dialled: bool,
}

enum Stage {
    LookingUp,
    Resolving(CmId),
    Establishing(Box<QueuePair>),
}

pub(crate) enum Progress {
    Waiting(Setup),
    Established(Box<QueuePair>),
}

/// The devices that connections have used. The segments are registered once with each.
pub(crate) struct Devices {
    pub(crate) opened: Vec<Arc<Device>>,
    pub(crate) area: Option<SegmentArea>,
    /// Readable when any of them has a notice.
    pub(crate) notices: OwnedFd,
}

impl Devices {
    /// Registers the segments with every device that `id` may use.
    pub(crate) fn open_for(&mut self, id: &CmId) -> Result<(), TransportError> {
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

    fn establish(
        &mut self,
        mut id: CmId,
        dialled: bool,
        options: &RdmaOptions,
    ) -> Result<Stage, TransportError> {
        self.open_for(&id)?;
        let device = self.opened.iter().find(|device| device.serves(&id)).cloned();
        let device = device.ok_or(TransportError::new("the RDMA device was removed"))?;
        id.set_ack_timeout(options.ack_timeout);
        let made = QueuePair::new(id, device, options.window as usize);
        let mut queue_pair = made.map_err(|error| {
            TransportError::new(format_args!("cannot make a queue pair: {error}; see `ulimit -l`"))
        })?;
        queue_pair
            .establish(dialled, options.receiver_not_ready_retries)
            .map_err(TransportError::new)?;
        Ok(Stage::Establishing(Box::new(queue_pair)))
    }
}

impl Setup {
    pub(crate) fn dial() -> Self {
        Self { stage: Stage::LookingUp, untried: Vec::new(), failure: None, dialled: true }
    }

    pub(crate) fn accept(
        id: CmId,
        devices: &mut Devices,
        options: &RdmaOptions,
    ) -> Result<Self, TransportError> {
        Ok(Self { stage: devices.establish(id, false, options)?, dialled: false, ..Self::dial() })
    }

    pub(crate) fn advance(
        mut self,
        (token, news): (u32, News),
        channel: &Arc<EventChannel>,
        devices: &mut Devices,
        options: &RdmaOptions,
    ) -> Result<Progress, TransportError> {
        let mut next = match (mem::replace(&mut self.stage, Stage::LookingUp), news) {
            (_, News::Resolved(addresses)) => {
                self.untried = addresses.map_err(TransportError::new)?;
                self.untried.reverse();
                Err(TransportError::permanent("the name has no address"))
            }
            (Stage::Resolving(mut id), News::Cm(CmEvent::AddressResolved)) => {
                id.resolve_route().map(|()| Stage::Resolving(id)).map_err(|it| no_route(&it))
            }
            (Stage::Resolving(id), News::Cm(CmEvent::RouteResolved)) => {
                devices.establish(id, true, options)
            }
            (Stage::Establishing(queue_pair), News::Cm(CmEvent::Established)) => {
                return Ok(Progress::Established(queue_pair));
            }
            (unchanged, News::Cm(event)) => failure(&event).map_or(Ok(unchanged), Err),
        };
        // A host often has one address for management and another on the fabric.
        while let Err(error) = next {
            let error =
                *self.failure.insert(self.failure.filter(|it| !it.is_permanent()).unwrap_or(error));
            let address = self.untried.pop().ok_or(error)?;
            let mut id = CmId::new(channel, token).map_err(TransportError::new)?;
            next = id
                .resolve_address(address)
                .map(|()| Stage::Resolving(id))
                .map_err(|it| no_route(&it));
        }
        next.map(|stage| Progress::Waiting(Self { stage, ..self }))
    }
}

pub(crate) fn failure(event: &CmEvent) -> Option<TransportError> {
    Some(TransportError::new(match event {
        CmEvent::NoRoute(error) => return Some(no_route(error)),
        CmEvent::Refused => "the connection was refused; nothing listens for RDMA on that port",
        CmEvent::Rejected => "the peer could not accept an RDMA connection; its log says why",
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
    let remedy = "the address has no RDMA route; use that of an interface which `rdma link` lists";
    match Errno::from_io_error(error) {
        Some(Errno::NODEV | Errno::ADDRNOTAVAIL) => TransportError::permanent(remedy),
        // A port that is down may come up again.
        Some(Errno::NETUNREACH) => TransportError::new(remedy),
        _ => TransportError::new(error),
    }
}

/// The memory counts against the limit once for each device.
fn cannot_pin(area: SegmentArea, devices: usize, error: &io::Error) -> TransportError {
    match (Errno::from_io_error(error), getrlimit(Resource::Memlock).current) {
        (Some(Errno::NOMEM | Errno::PERM), Some(limit)) => TransportError::permanent(format_args!(
            "RDMA must lock {} KiB and the limit is {}; raise `ulimit -l`, or use less memory",
            (area.as_ptr().len() * devices).div_ceil(1024),
            limit / 1024
        )),
        (Some(Errno::NODEV), _) => no_device(error),
        _ => TransportError::permanent(format_args!("cannot register the node's memory: {error}")),
    }
}
