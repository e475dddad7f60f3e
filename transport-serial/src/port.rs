//! When a port is open.
//!
//! One that is listened on is open whenever its device is there. One that is only dialled is open
//! while it has a link, and lingers for a while afterwards. Its last frames can leave meanwhile, and
//! dialling again does not toggle DTR, which resets many boards.

use std::task::{Context, Poll};
use std::time::Duration;

use mio::{Registry, Token};
use penstock_core::Instant;
use penstock_core::transport::{Event, TransportError};

use crate::address::Address;
use crate::device::OpenError;
use crate::line::Line;

/// How often a missing port is looked for.
const REOPEN_PAUSE: Duration = Duration::from_millis(250);

/// A port lingers for this long, which is more than the driver's longest pause between two tries,
/// and for as long as the system's output buffer takes to drain.
const LINGER: Duration = Duration::from_secs(1);
const OUTPUT_BUFFER_SIZE: u32 = 4096;

pub(crate) struct Port {
    address: Address,
    token: Token,
    line: Option<Line>,
    role: Role,
}

enum Role {
    Listening { outage: Option<Outage> },
    Dialling { lingers_until: Option<Instant> },
}

/// A time during which a port that is listened on is not open.
struct Outage {
    reopen_at: Instant,
    /// Whether the user has been told that the port is back, but cannot be opened.
    has_reported_refusal: bool,
}

impl Port {
    /// A port that is missing is waited for, and any other failure is an error.
    pub(crate) fn listen(
        address: Address,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, OpenError> {
        let mut port = Self { address, token, line: None, role: Role::Listening { outage: None } };
        match Line::open(&port.address, registry, token) {
            Ok(line) => port.line = Some(line),
            Err(error @ OpenError::Absent(_)) => port.begin_outage(error.into(), Instant::ORIGIN),
            Err(error) => return Err(error),
        }
        Ok(port)
    }

    /// Opens a port that is only to be dialled.
    pub(crate) fn open(
        address: Address,
        registry: &Registry,
        token: Token,
    ) -> Result<Self, OpenError> {
        let line = Some(Line::open(&address, registry, token)?);
        Ok(Self { address, token, line, role: Role::Dialling { lingers_until: None } })
    }

    pub(crate) fn address(&self) -> &Address {
        &self.address
    }

    pub(crate) fn line(&self) -> Option<&Line> {
        self.line.as_ref()
    }

    pub(crate) fn line_mut(&mut self) -> Option<&mut Line> {
        self.line.as_mut()
    }

    /// Whether the port is closed, and will not be opened again.
    pub(crate) fn is_finished(&self) -> bool {
        self.line.is_none() && matches!(self.role, Role::Dialling { .. })
    }

    pub(crate) fn connect(&mut self) -> Result<(), TransportError> {
        let Some(line) = &mut self.line else {
            return Err(TransportError::new("the port is not there"));
        };
        if let Role::Dialling { lingers_until } = &mut self.role {
            *lingers_until = None;
        }
        line.connect()
    }

    pub(crate) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        registry: &Registry,
    ) -> Poll<Event> {
        self.reopen_if_due(now, registry);
        let Some(line) = &mut self.line else { return Poll::Pending };
        let mut has_lingered = false;
        match &mut self.role {
            Role::Dialling { lingers_until } if !line.has_link() => {
                line.skip_input();
                let linger = LINGER + self.address.time_for(OUTPUT_BUFFER_SIZE);
                has_lingered = *lingers_until.get_or_insert(now + linger) <= now;
            }
            _ => {
                if let Poll::Ready(event) = line.poll(cx, now) {
                    return Poll::Ready(event);
                }
            }
        }
        let failure = line.failure();
        if let Some(line) = self.line.take_if(|_| has_lingered || failure.is_some()) {
            line.close();
        }
        if let Some(failure) = failure {
            self.begin_outage(failure, now + REOPEN_PAUSE);
        }
        Poll::Pending
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        let own = match &self.role {
            Role::Listening { outage } => outage.as_ref().map(|outage| outage.reopen_at),
            Role::Dialling { lingers_until } => *lingers_until,
        };
        own.into_iter().chain(self.line.as_ref().and_then(Line::deadline)).min()
    }

    /// The driver dials again by itself, so only a port that is listened on has outages.
    fn begin_outage(&mut self, cause: TransportError, reopen_at: Instant) {
        if let Role::Listening { outage } = &mut self.role {
            tracing::warn!("waiting for serial://{}: {cause}", self.address.path.display());
            *outage = Some(Outage { reopen_at, has_reported_refusal: false });
        }
    }

    fn reopen_if_due(&mut self, now: Instant, registry: &Registry) {
        let Role::Listening { outage: Some(outage) } = &mut self.role else { return };
        if now < outage.reopen_at {
            return;
        }
        outage.reopen_at = now + REOPEN_PAUSE;
        let path = self.address.path.display();
        match Line::open(&self.address, registry, self.token) {
            Ok(line) => {
                tracing::info!("opened serial://{path}");
                self.line = Some(line);
                self.role = Role::Listening { outage: None };
            }
            Err(OpenError::Absent(_)) => {}
            Err(_) if outage.has_reported_refusal => {}
            Err(error) => {
                tracing::warn!("still waiting for serial://{path}: {error}");
                outage.has_reported_refusal = true;
            }
        }
    }
}
