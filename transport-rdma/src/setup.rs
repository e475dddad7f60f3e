//! From an address or a request to an established queue pair.

use std::mem;
use std::net::SocketAddr;
use std::sync::Arc;

use penstock_core::transport::TransportError;

use crate::RdmaOptions;
use crate::causes::{failure, no_queue_pair, no_route};
use crate::devices::Devices;
use crate::manager::News;
use crate::verbs::{CmEvent, CmId, EventChannel, QueuePair};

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

impl Setup {
    pub(crate) fn dial() -> Self {
        Self { stage: Stage::LookingUp, untried: Vec::new(), failure: None, dialled: true }
    }

    pub(crate) fn accept(
        id: CmId,
        devices: &mut Devices,
        options: &RdmaOptions,
    ) -> Result<Self, TransportError> {
        Ok(Self { stage: establish(id, false, devices, options)?, dialled: false, ..Self::dial() })
    }

    pub(crate) fn advance(
        mut self,
        token: u32,
        news: News,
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
                set_traffic_class(&mut id, options)?;
                id.resolve_route().map(|()| Stage::Resolving(id)).map_err(|it| no_route(&it))
            }
            (Stage::Resolving(id), News::Cm(CmEvent::RouteResolved)) => {
                establish(id, true, devices, options)
            }
            (Stage::Establishing(queue_pair), News::Cm(CmEvent::Established)) => {
                return Ok(Progress::Established(queue_pair));
            }
            (unchanged, News::Cm(event)) => failure(&event).map_or(Ok(unchanged), Err),
        };
        // A host often has one address for management and another on the fabric.
        while let Err(error) = next {
            let error = self.failure.filter(|it| !it.is_permanent()).unwrap_or(error);
            self.failure = Some(error);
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

/// Makes the queue pair of `id`, and connects or accepts.
fn establish(
    mut id: CmId,
    dialled: bool,
    devices: &mut Devices,
    options: &RdmaOptions,
) -> Result<Stage, TransportError> {
    let device = devices.device_of(&id)?;
    id.set_ack_timeout(options.ack_timeout);
    let made = QueuePair::new(id, device, options.window as usize, options.receive_elements);
    let mut queue_pair = made.map_err(|error| no_queue_pair(&error))?;
    queue_pair
        .establish(dialled, options.receiver_not_ready_retries)
        .map_err(TransportError::new)?;
    Ok(Stage::Establishing(Box::new(queue_pair)))
}

/// A route takes its class from the id, so this comes before resolving one or listening.
pub(crate) fn set_traffic_class(
    id: &mut CmId,
    options: &RdmaOptions,
) -> Result<(), TransportError> {
    let Some(class) = options.traffic_class else { return Ok(()) };
    id.set_traffic_class(class).map_err(|error| {
        TransportError::permanent(format_args!("cannot set the RDMA traffic class: {error}"))
    })
}
