//! The connection manager: ids, and the channel that their events come on.

use std::net::SocketAddr;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, Mutex, PoisonError};
use std::time::Duration;
use std::{io, mem};

use socket2::SockAddr;

use super::{check, made, sys};

const RESOLVE_TIMEOUT_MS: i32 = 2000;
/// Soft-RoCE takes 7 to mean for ever.
const RETRIES: u8 = 6;
const REJECTED_BY_CONSUMER: i32 = 28;
const OPTION_LEVEL_ID: i32 = 0;
const OPTION_TRAFFIC_CLASS: i32 = 0;
const OPTION_REUSE_ADDRESS: i32 = 1;
const OPTION_ACK_TIMEOUT: i32 = 3;

pub(crate) struct EventChannel {
    channel: NonNull<sys::rdma_event_channel>,
    tokens: AtomicU32,
    /// Taking an event may change its id and its queue pair, so that excludes making,
    /// connecting and destroying them.
    taking: Mutex<()>,
}

// SAFETY: librdmacm's calls may be made from any thread, also at once.
unsafe impl Send for EventChannel {}
// SAFETY: as above.
unsafe impl Sync for EventChannel {}

/// What happened to an id.
pub(crate) enum CmEvent {
    AddressResolved,
    RouteResolved,
    /// A listener's event, with the id of the new connection.
    Request(CmId),
    Established,
    NoRoute(io::Error),
    /// Nothing listens there.
    Refused,
    /// A listener could not accept.
    Rejected,
    Unreachable,
    Disconnected,
    DeviceRemoved,
    Other,
}

impl EventChannel {
    pub(crate) fn open() -> io::Result<Arc<Self>> {
        // SAFETY: the call has no preconditions.
        let channel = made(unsafe { sys::rdma_create_event_channel() })?;
        let channel = Arc::new(Self { channel, tokens: AtomicU32::new(0), taking: Mutex::new(()) });
        rustix::io::ioctl_fionbio(&*channel, true)?;
        Ok(channel)
    }

    /// A number that no id of this channel has had for a long time.
    pub(crate) fn new_token(&self) -> u32 {
        self.tokens.fetch_add(1, Ordering::Relaxed)
    }

    /// The next event, with its id's token.
    pub(crate) fn next(self: &Arc<Self>) -> io::Result<(u32, CmEvent)> {
        use sys::rdma_cm_event_type::*;

        let _taking = self.taking.lock().unwrap_or_else(PoisonError::into_inner);
        let mut event = ptr::null_mut();
        // SAFETY: the channel is open. An id cannot be destroyed until its event is acknowledged,
        // and a request's id is new, so nothing else uses it yet.
        unsafe {
            check(sys::rdma_get_cm_event(self.channel.as_ptr(), &mut event))?;
            let (id, kind, status) = ((*event).id, (*event).event, (*event).status);
            if kind == RDMA_CM_EVENT_CONNECT_REQUEST {
                (*id).context = ptr::without_provenance_mut(self.new_token() as usize);
            }
            let token = (*id).context.addr() as u32;
            sys::rdma_ack_cm_event(event);
            let event = match kind {
                RDMA_CM_EVENT_ADDR_RESOLVED => CmEvent::AddressResolved,
                RDMA_CM_EVENT_ROUTE_RESOLVED => CmEvent::RouteResolved,
                RDMA_CM_EVENT_CONNECT_REQUEST => {
                    CmEvent::Request(CmId { id: made(id)?, channel: self.clone() })
                }
                RDMA_CM_EVENT_ESTABLISHED => CmEvent::Established,
                RDMA_CM_EVENT_ADDR_ERROR | RDMA_CM_EVENT_ROUTE_ERROR => {
                    CmEvent::NoRoute(io::Error::from_raw_os_error(status.abs()))
                }
                RDMA_CM_EVENT_REJECTED if status == REJECTED_BY_CONSUMER => CmEvent::Rejected,
                RDMA_CM_EVENT_REJECTED => CmEvent::Refused,
                RDMA_CM_EVENT_UNREACHABLE | RDMA_CM_EVENT_CONNECT_ERROR => CmEvent::Unreachable,
                RDMA_CM_EVENT_DISCONNECTED => CmEvent::Disconnected,
                RDMA_CM_EVENT_DEVICE_REMOVAL => CmEvent::DeviceRemoved,
                _ => CmEvent::Other,
            };
            Ok((token, event))
        }
    }
}

impl AsFd for EventChannel {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw(self.channel.as_ref().fd) }
    }
}

impl Drop for EventChannel {
    fn drop(&mut self) {
        // SAFETY: each id holds the channel, so none is left.
        unsafe { sys::rdma_destroy_event_channel(self.channel.as_ptr()) }
    }
}

/// A listener, or one end of a connection.
pub(crate) struct CmId {
    id: NonNull<sys::rdma_cm_id>,
    channel: Arc<EventChannel>,
}

// SAFETY: an id belongs to no thread.
unsafe impl Send for CmId {}

impl CmId {
    pub(crate) fn new(channel: &Arc<EventChannel>, token: u32) -> io::Result<Self> {
        let mut id = ptr::null_mut();
        let context = ptr::without_provenance_mut(token as usize);
        // SAFETY: the channel is open, and the context is never followed.
        check(unsafe {
            sys::rdma_create_id(
                channel.channel.as_ptr(),
                &mut id,
                context,
                sys::rdma_port_space::RDMA_PS_TCP,
            )
        })?;
        Ok(Self { id: made(id)?, channel: channel.clone() })
    }

    /// Returns the port.
    pub(crate) fn listen(&mut self, address: SocketAddr) -> io::Result<u16> {
        // Without this option, a port is only a little slower to become free again.
        let _ = self.set_option(OPTION_REUSE_ADDRESS, 1_i32);
        let address = SockAddr::from(address);
        // SAFETY: the id is live, and the address is only read. Both families have the port in
        // the same place.
        unsafe {
            check(sys::rdma_bind_addr(self.raw(), address.as_ptr().cast_mut().cast()))?;
            check(sys::rdma_listen(self.raw(), 1024))?;
            let local: *const _ = sys::rdma_get_local_addr(self.id.as_ref());
            Ok(u16::from_be(local.cast::<u16>().add(1).read()))
        }
    }

    pub(crate) fn resolve_address(&mut self, address: SocketAddr) -> io::Result<()> {
        let address = SockAddr::from(address);
        // SAFETY: the id is live, and the address is only read.
        check(unsafe {
            sys::rdma_resolve_addr(
                self.raw(),
                ptr::null_mut(),
                address.as_ptr().cast_mut().cast(),
                RESOLVE_TIMEOUT_MS,
            )
        })
    }

    pub(crate) fn resolve_route(&mut self) -> io::Result<()> {
        // SAFETY: the id is live.
        check(unsafe { sys::rdma_resolve_route(self.raw(), RESOLVE_TIMEOUT_MS) })
    }

    pub(crate) fn set_ack_timeout(&mut self, timeout: Duration) {
        // The unit is 4.096 µs, times a power of two.
        let exponent = (timeout.as_nanos() / 4096).next_power_of_two().ilog2().clamp(1, 31);
        // An old kernel, or iWARP, lacks the option, and then has a default that will do.
        let _ = self.set_option(OPTION_ACK_TIMEOUT, exponent as u8);
    }

    pub(crate) fn set_traffic_class(&mut self, class: u8) -> io::Result<()> {
        self.set_option(OPTION_TRAFFIC_CLASS, class)
    }

    /// Connects or accepts. Neither side may read or write the other's memory.
    pub(super) fn establish(
        &mut self,
        dialled: bool,
        receiver_not_ready_retries: u8,
    ) -> io::Result<()> {
        // SAFETY: zeroes are valid parameters, and the id is live.
        check(unsafe {
            let mut parameters: sys::rdma_conn_param = mem::zeroed();
            parameters.retry_count = RETRIES;
            parameters.rnr_retry_count = receiver_not_ready_retries;
            let establish = if dialled { sys::rdma_connect } else { sys::rdma_accept };
            self.without_events(|id| establish(id, &mut parameters))
        })
    }

    pub(crate) fn is_bound_to_device(&self) -> bool {
        self.context().is_some()
    }

    /// The device that the id is bound to, once it is.
    pub(super) fn context(&self) -> Option<NonNull<sys::ibv_context>> {
        // SAFETY: the id is live. The field is set by the calls above, or before an event is given out.
        NonNull::new(unsafe { (*self.raw()).verbs })
    }

    pub(super) fn without_events<T>(&self, work: impl FnOnce(*mut sys::rdma_cm_id) -> T) -> T {
        let _taking = self.channel.taking.lock().unwrap_or_else(PoisonError::into_inner);
        work(self.raw())
    }

    pub(super) fn raw(&self) -> *mut sys::rdma_cm_id {
        self.id.as_ptr()
    }

    fn set_option<T>(&mut self, option: i32, mut value: T) -> io::Result<()> {
        let value = (&raw mut value).cast();
        let size = size_of::<T>();
        // SAFETY: the id is live, and the value has the size that is given.
        check(unsafe {
            sys::rdma_set_option(self.raw(), OPTION_LEVEL_ID, option, value, size as _)
        })
    }
}

impl Drop for CmId {
    fn drop(&mut self) {
        // SAFETY: a queue pair owns its id, and is destroyed first.
        self.without_events(|id| unsafe { sys::rdma_destroy_id(id) });
    }
}
