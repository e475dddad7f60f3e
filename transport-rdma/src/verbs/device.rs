//! A device as this transport uses it, and memory that is registered with it.

use std::io;
use std::ops::Range;
use std::os::fd::{AsFd, BorrowedFd};
use std::ptr::{self, NonNull};
use std::sync::Arc;

use penstock_core::log::File;
use penstock_core::transport::SegmentArea;
use rustix::mm::{self, MapFlags, ProtFlags};

use super::{CmId, made, sys};

/// Keeps librdmacm's contexts open. It closes one along with its last id otherwise.
struct Contexts(NonNull<*mut sys::ibv_context>);

impl Contexts {
    fn list() -> io::Result<Self> {
        // SAFETY: the call has no preconditions.
        made(unsafe { sys::rdma_get_devices(ptr::null_mut()) }).map(Self)
    }

    fn iter(&self) -> impl Iterator<Item = NonNull<sys::ibv_context>> {
        // SAFETY: the list ends with null, and nothing beyond that is read.
        (0..).map_while(|at| NonNull::new(unsafe { self.0.add(at).read() }))
    }
}

impl Drop for Contexts {
    fn drop(&mut self) {
        // SAFETY: the list came from `rdma_get_devices`.
        unsafe { sys::rdma_free_devices(self.0.as_ptr()) }
    }
}

pub(super) struct Domain {
    pub(super) domain: NonNull<sys::ibv_pd>,
    _contexts: Contexts,
}

// SAFETY: the verbs may be called from any thread, also at once.
unsafe impl Send for Domain {}
// SAFETY: as above.
unsafe impl Sync for Domain {}

impl Drop for Domain {
    fn drop(&mut self) {
        // SAFETY: every registration and queue pair holds the domain, so none is left.
        unsafe { sys::ibv_dealloc_pd(self.domain.as_ptr()) };
    }
}

/// Memory that the device may read, and perhaps write. Registering touches none of it, and no peer
/// can reach it, so only posting a request needs care.
pub(super) struct Registration {
    region: NonNull<sys::ibv_mr>,
    addresses: Range<usize>,
    pub(super) domain: Arc<Domain>,
}

// SAFETY: as for `Domain`.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

impl Registration {
    pub(super) fn new(
        domain: &Arc<Domain>,
        bytes: NonNull<[u8]>,
        writable: bool,
    ) -> io::Result<Self> {
        let access = if writable { sys::ibv_access_flags::IBV_ACCESS_LOCAL_WRITE.0 } else { 0 };
        // SAFETY: the domain is live, and the kernel checks the range.
        let region = unsafe {
            sys::ibv_reg_mr(
                domain.domain.as_ptr(),
                bytes.as_ptr().cast(),
                bytes.len() as _,
                access as _,
            )
        };
        let addresses = bytes.addr().get()..bytes.addr().get() + bytes.len();
        Ok(Self { region: made(region)?, addresses, domain: domain.clone() })
    }

    /// # Panics
    ///
    /// Unless the bytes are registered here.
    pub(super) fn element(&self, start: *const u8, len: usize) -> sys::ibv_sge {
        assert!(
            self.addresses.start <= start.addr() && start.addr() + len <= self.addresses.end,
            "a buffer of another node"
        );
        // SAFETY: the region is live.
        let lkey = unsafe { self.region.as_ref().lkey };
        sys::ibv_sge { addr: start.expose_provenance() as u64, length: len as u32, lkey }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        // SAFETY: a queue pair holds every registration that its requests name.
        unsafe { sys::ibv_dereg_mr(self.region.as_ptr()) };
    }
}

pub(crate) struct Device {
    pub(super) context: NonNull<sys::ibv_context>,
    pub(super) notices: NonNull<sys::ibv_comp_channel>,
    pub(super) segments: Registration,
}

// SAFETY: as for `Domain`.
unsafe impl Send for Device {}
// SAFETY: as above.
unsafe impl Sync for Device {}

impl Device {
    /// Opens a device that `id` may use and that is not among `opened`, if there is one, and
    /// registers the segments. An id that is bound to no device may use any.
    pub(crate) fn open_another(
        id: &CmId,
        opened: &[Arc<Self>],
        area: SegmentArea,
    ) -> io::Result<Option<Self>> {
        let contexts = Contexts::list()?;
        contexts.iter().next().ok_or(rustix::io::Errno::NODEV)?;
        let is_wanted = |&context: &_| {
            id.context().is_none_or(|own| own == context)
                && opened.iter().all(|device| device.context != context)
        };
        let Some(context) = contexts.iter().find(is_wanted) else { return Ok(None) };
        // SAFETY: the list keeps the context open.
        unsafe {
            let domain = Arc::new(Domain {
                domain: made(sys::ibv_alloc_pd(context.as_ptr()))?,
                _contexts: contexts,
            });
            let segments = Registration::new(&domain, area.as_ptr(), true)?;
            let device = Self {
                context,
                notices: made(sys::ibv_create_comp_channel(context.as_ptr()))?,
                segments,
            };
            rustix::io::ioctl_fionbio(&device, true)?;
            Ok(Some(device))
        }
    }

    pub(crate) fn serves(&self, id: &CmId) -> bool {
        id.context() == Some(self.context)
    }

    /// Empties the descriptor of the notices that armed queues have sent.
    pub(crate) fn clear_notices(&self) {
        let (mut queue, mut context) = (ptr::null_mut(), ptr::null_mut());
        // SAFETY: the channel is live. A queue with a notice that is taken but not acknowledged
        // cannot be destroyed.
        unsafe {
            while sys::ibv_get_cq_event(self.notices.as_ptr(), &mut queue, &mut context) == 0 {
                sys::ibv_ack_cq_events(queue, 1);
            }
        }
    }
}

impl AsFd for Device {
    fn as_fd(&self) -> BorrowedFd<'_> {
        // SAFETY: the descriptor is open as long as the channel is.
        unsafe { BorrowedFd::borrow_raw(self.notices.as_ref().fd) }
    }
}

impl Drop for Device {
    fn drop(&mut self) {
        // SAFETY: every completion queue holds the device, so none is left.
        unsafe { sys::ibv_destroy_comp_channel(self.notices.as_ptr()) };
    }
}

struct Pages(NonNull<[u8]>);

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the mapping is our own, and nothing refers to it.
        let _ = unsafe { mm::munmap(self.0.as_ptr().cast(), self.0.len()) };
    }
}

/// A registered part of a file. Only the device reads it, so a file that shrinks raises no signal.
pub(crate) struct Mapping {
    registration: Registration,
    pages: Pages,
    positions: Range<u64>,
}

// SAFETY: the pages are never accessed through this.
unsafe impl Send for Mapping {}
// SAFETY: as above.
unsafe impl Sync for Mapping {}

impl Mapping {
    /// `positions` must start at a page.
    pub(crate) fn new(device: &Device, file: &File, positions: Range<u64>) -> io::Result<Self> {
        let file = file.descriptor().ok_or(io::ErrorKind::Unsupported)?;
        let len = (positions.end - positions.start) as usize;
        // SAFETY: a new mapping disturbs nothing.
        let start = unsafe {
            mm::mmap(
                ptr::null_mut(),
                len,
                ProtFlags::READ,
                MapFlags::SHARED,
                file,
                positions.start,
            )?
        };
        let pages = Pages(NonNull::slice_from_raw_parts(made(start.cast())?, len));
        Ok(Self {
            registration: Registration::new(&device.segments.domain, pages.0, false)?,
            pages,
            positions,
        })
    }

    pub(crate) fn size(&self) -> usize {
        self.pages.0.len()
    }

    pub(crate) fn covers(&self, device: &Device, positions: &Range<u64>) -> bool {
        Arc::ptr_eq(&self.registration.domain, &device.segments.domain)
            && self.positions.start <= positions.start
            && positions.end <= self.positions.end
    }

    pub(super) fn element(&self, positions: &Range<u64>) -> sys::ibv_sge {
        let start = self
            .pages
            .0
            .cast::<u8>()
            .as_ptr()
            .wrapping_add((positions.start - self.positions.start) as usize);
        self.registration.element(start, (positions.end - positions.start) as usize)
    }
}
