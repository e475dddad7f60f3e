//! A queue pair that owns whatever its requests point at, until they complete or it is destroyed.
//!
//! A message is a body and then a short tail. A receive is a segment and then room for a tail, so
//! the body lands at the start of the segment however long either is.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use penstock_core::Buffer;
use penstock_core::transport::{Head, ReceiveBuffer};

use super::device::Registration;
use super::{CmId, Device, Mapping, check, made, sys};

pub(crate) const TAIL_MAX: usize = Head::LEN_MAX + 16;
/// The most requests that are posted with one doorbell.
pub(crate) const CHAIN_MAX: usize = 16;
pub(crate) const SENDS_MAX: usize = 64;
/// Devices differ in what they can inline, and say so only by refusing.
const INLINE_SIZES: [u32; 3] = [128, 32, 0];
/// A send's id is its number. No count of sends reaches this one.
const RECEIVE: u64 = u64::MAX;

pub(crate) enum Body {
    None,
    Segment(Buffer),
    /// That many bytes at the start of a lent segment.
    Copy(ReceiveBuffer, usize),
    File(Arc<Mapping>, Range<u64>),
}

pub(crate) struct Arrival {
    /// `None` for the first receive.
    pub(crate) buffer: Option<ReceiveBuffer>,
    pub(crate) len: usize,
    /// The message's last bytes, at the end of this.
    pub(crate) end: [u8; TAIL_MAX],
}

struct CompletionQueue(NonNull<sys::ibv_cq>);

impl Drop for CompletionQueue {
    fn drop(&mut self) {
        // SAFETY: its queue pair is gone, and its notices are acknowledged as they are taken.
        unsafe { sys::ibv_destroy_cq(self.0.as_ptr()) };
    }
}

/// A slot for each request. The device uses some while we use others, so it is never borrowed whole.
struct Tails(NonNull<[[u8; TAIL_MAX]]>);

impl Tails {
    fn new(slots: usize) -> Self {
        Self(NonNull::from(Box::leak(vec![[0; TAIL_MAX]; slots].into_boxed_slice())))
    }

    fn slot(&self, index: usize) -> *mut [u8; TAIL_MAX] {
        assert!(index < self.0.len());
        self.0.cast::<[u8; TAIL_MAX]>().as_ptr().wrapping_add(index)
    }
}

impl Drop for Tails {
    fn drop(&mut self) {
        // SAFETY: this is the box of `new`, and the queue pair is gone.
        drop(unsafe { Box::from_raw(self.0.as_ptr()) });
    }
}

/// The fields are dropped in this order, after the queue pair itself is destroyed.
pub(crate) struct QueuePair {
    sends: VecDeque<Body>,
    receives: VecDeque<Option<ReceiveBuffer>>,
    completions: CompletionQueue,
    tails_registration: Registration,
    tails: Tails,
    device: Arc<Device>,
    id: CmId,
    queue_pair: *mut sys::ibv_qp,
    inline_max: usize,
    receives_max: usize,
    sends_done: u64,
    receives_done: usize,
    /// Completions after a failed one are dropped, so later ones would meet the wrong buffers.
    has_failed: bool,
}

// SAFETY: nothing in it belongs to a thread, and every use takes `&mut self`.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Makes the queue pair of `id`, with a first receive that has no segment.
    pub(crate) fn new(id: CmId, device: Arc<Device>, window: usize) -> io::Result<Self> {
        assert!(id.context() == Some(device.context));
        let receives_max = window + 1;
        let tails = Tails::new(SENDS_MAX + receives_max);
        let bytes = NonNull::slice_from_raw_parts(tails.0.cast(), tails.0.len() * TAIL_MAX);
        let tails_registration = Registration::new(&device.segments.domain, bytes, true)?;
        let (context, entries) = (device.context.as_ptr(), tails.0.len() as i32);
        // SAFETY: the device is open, and the queue has an entry for every request there can be.
        let completions = CompletionQueue(made(unsafe {
            sys::ibv_create_cq(context, entries, ptr::null_mut(), device.notices.as_ptr(), 0)
        })?);
        let create = |max_inline_data| {
            // SAFETY: zeroes are valid attributes, and the id, domain and queue are of one device.
            unsafe {
                let mut wanted: sys::ibv_qp_init_attr = mem::zeroed();
                (wanted.send_cq, wanted.recv_cq) = (completions.0.as_ptr(), completions.0.as_ptr());
                wanted.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
                let (max_send_wr, max_recv_wr) = (SENDS_MAX as u32, receives_max as u32);
                wanted.cap = sys::ibv_qp_cap {
                    max_send_wr,
                    max_recv_wr,
                    max_send_sge: 2,
                    max_recv_sge: 2,
                    max_inline_data,
                };
                let domain = device.segments.domain.domain.as_ptr();
                check(id.without_events(|id| sys::rdma_create_qp(id, domain, &mut wanted)))?;
                io::Result::Ok(((*id.raw()).qp, wanted.cap.max_inline_data as usize))
            }
        };
        let [most, less, none] = INLINE_SIZES;
        let (queue_pair, inline_max) =
            create(most).or_else(|_| create(less)).or_else(|_| create(none))?;
        let mut this = Self {
            sends: VecDeque::with_capacity(SENDS_MAX),
            receives: VecDeque::with_capacity(receives_max),
            completions,
            tails_registration,
            tails,
            device,
            id,
            queue_pair,
            inline_max,
            receives_max,
            sends_done: 0,
            receives_done: 0,
            has_failed: false,
        };
        this.post_receives([None].into_iter())?;
        Ok(this)
    }

    pub(crate) fn establish(
        &mut self,
        dialled: bool,
        receiver_not_ready_retries: u8,
    ) -> io::Result<()> {
        self.id.establish(dialled, receiver_not_ready_retries)
    }

    pub(crate) fn device(&self) -> &Arc<Device> {
        &self.device
    }

    pub(crate) fn sends_in_flight(&self) -> usize {
        self.sends.len()
    }

    /// Posts as many of `buffers` as make a chain.
    pub(crate) fn post_receives(
        &mut self,
        buffers: impl Iterator<Item = Option<ReceiveBuffer>>,
    ) -> io::Result<()> {
        // SAFETY: zeroes are valid for these plain structures.
        let (mut requests, mut elements): (
            [sys::ibv_recv_wr; CHAIN_MAX],
            [[sys::ibv_sge; 2]; CHAIN_MAX],
        ) = unsafe { mem::zeroed() };
        let (first, mut count) = (requests.as_mut_ptr(), 0);
        for (mut buffer, elements) in
            buffers.take(CHAIN_MAX.min(self.receives_max - self.receives.len())).zip(&mut elements)
        {
            let segment = buffer
                .as_mut()
                .map(|it| it.unfilled())
                .map(|it| self.device.segments.element(it.as_mut_ptr(), it.len()));
            let tail = self
                .tails_registration
                .element(self.receive_tail(self.receives.len()).cast(), TAIL_MAX);
            let (sg_list, num_sge) = pack(elements, segment, tail);
            self.receives.push_back(buffer);
            count += 1;
            // SAFETY: `count` is at most the length of `requests`.
            unsafe {
                first.add(count - 1).write(sys::ibv_recv_wr {
                    wr_id: RECEIVE,
                    next: first.add(count),
                    sg_list,
                    num_sge,
                })
            };
        }
        // SAFETY: the chain ends at its last request. Each segment is held in `receives` and each
        // tail is left alone, until the request completes.
        count.checked_sub(1).map_or(Ok(()), |last| unsafe {
            (*first.add(last)).next = ptr::null_mut();
            check(sys::ibv_post_recv(self.queue_pair, first, &mut ptr::null_mut()))
        })
    }

    /// Posts what `next` gives, up to a chain. It fills in a tail, and returns the tail's length with
    /// the body. Only the last is signalled. Returns how many there were.
    pub(crate) fn post_sends(
        &mut self,
        mut next: impl FnMut(&mut [u8; TAIL_MAX]) -> Option<(Body, usize)>,
    ) -> io::Result<usize> {
        // SAFETY: zeroes are valid for these plain structures.
        let (mut requests, mut elements): (
            [sys::ibv_send_wr; CHAIN_MAX],
            [[sys::ibv_sge; 2]; CHAIN_MAX],
        ) = unsafe { mem::zeroed() };
        let (first, mut count) = (requests.as_mut_ptr(), 0);
        for elements in elements.iter_mut().take(SENDS_MAX - self.sends.len()) {
            let number = self.sends_done + self.sends.len() as u64;
            let tail = self.tails.slot(number as usize % SENDS_MAX);
            // SAFETY: the send that last had this slot has completed.
            let Some((mut body, tail_len)) = next(unsafe { &mut *tail }) else { break };
            let body_element = match &mut body {
                Body::None => None,
                Body::Segment(buffer) => {
                    Some(self.device.segments.element(buffer.as_ptr(), buffer.len()))
                }
                Body::Copy(buffer, len) => {
                    Some(self.device.segments.element(buffer.unfilled()[..*len].as_ptr(), *len))
                }
                Body::File(mapping, positions) => Some(mapping.element(positions)),
            };
            let inline = body_element.is_none() && tail_len <= self.inline_max;
            let tail = self.tails_registration.element(tail.cast(), tail_len.min(TAIL_MAX));
            self.sends.push_back(body);
            count += 1;
            // SAFETY: `count` is at most the length of `requests`.
            let request = unsafe { &mut *first.add(count - 1) };
            (request.sg_list, request.num_sge) = pack(elements, body_element, tail);
            (request.wr_id, request.next) = (number, first.wrapping_add(count));
            request.opcode = sys::ibv_wr_opcode::IBV_WR_SEND;
            request.send_flags = if inline { sys::ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        }
        // SAFETY: the chain ends at its last request. Each body is held in `sends` and each tail is
        // left alone, until that request or a later one completes.
        count.checked_sub(1).map_or(Ok(0), |last| unsafe {
            (*first.add(last)).next = ptr::null_mut();
            (*first.add(last)).send_flags |= sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
            check(sys::ibv_post_send(self.queue_pair, first, &mut ptr::null_mut())).map(|()| count)
        })
    }

    /// Takes a batch of completions, and returns whether there were any. After an error, what the
    /// requests hold stays here until the queue pair is destroyed.
    pub(crate) fn poll(
        &mut self,
        mut sent: impl FnMut(Body),
        mut arrived: impl FnMut(Arrival),
    ) -> io::Result<bool> {
        if self.has_failed {
            return Ok(false);
        }
        let mut batch = [const { mem::MaybeUninit::<sys::ibv_wc>::uninit() }; 2 * CHAIN_MAX];
        // SAFETY: the queue is live, and the batch has room for as many as are asked for.
        let count = unsafe {
            sys::ibv_poll_cq(
                self.completions.0.as_ptr(),
                batch.len() as i32,
                batch.as_mut_ptr().cast(),
            )
        };
        let count =
            usize::try_from(count).map_err(|_| io::Error::other("the completion queue failed"))?;
        for completion in batch[..count].iter().map(mem::MaybeUninit::as_ptr) {
            // SAFETY: these two are always filled in, and the status text is static.
            let number = unsafe {
                if (*completion).status != sys::ibv_wc_status::IBV_WC_SUCCESS {
                    self.has_failed = true;
                    return Err(io::Error::other(match (*completion).status {
                        sys::ibv_wc_status::IBV_WC_RETRY_EXC_ERR => {
                            "the peer stopped answering".into()
                        }
                        status => CStr::from_ptr(sys::ibv_wc_status_str(status)).to_string_lossy(),
                    }));
                }
                (*completion).wr_id
            };
            if number == RECEIVE {
                // SAFETY: the length is filled in for a receive that has succeeded.
                arrived(self.take_receive(unsafe { (*completion).byte_len } as usize));
            } else {
                self.sends.drain(..=(number - self.sends_done) as usize).for_each(&mut sent);
                self.sends_done = number + 1;
            }
        }
        Ok(count > 0)
    }

    /// Makes the next completion send a notice to the device's descriptor.
    pub(crate) fn arm(&mut self) -> io::Result<()> {
        // SAFETY: the queue is live.
        check(unsafe { sys::ibv_req_notify_cq(self.completions.0.as_ptr(), 0) })
    }

    /// Receives complete in the order that they were posted.
    fn take_receive(&mut self, len: usize) -> Arrival {
        // SAFETY: the receive that had this slot has completed, and it is not yet posted again.
        let tail = unsafe { &*self.receive_tail(0) };
        let mut buffer = self.receives.pop_front().expect("a receive was posted");
        self.receives_done = (self.receives_done + 1) % self.receives_max;
        let segment = buffer.as_mut().map_or(&[][..], |it| it.unfilled());
        let (in_segment, in_tail) =
            (&segment[..len.min(segment.len())], &tail[..len.saturating_sub(segment.len())]);
        let mut end = [0; TAIL_MAX];
        let (before, last) = end.split_at_mut(TAIL_MAX - in_tail.len());
        let (shared, room) = (before.len().min(in_segment.len()), before.len());
        before[room - shared..].copy_from_slice(&in_segment[in_segment.len() - shared..]);
        last.copy_from_slice(in_tail);
        Arrival { buffer, len, end }
    }

    fn receive_tail(&self, place: usize) -> *mut [u8; TAIL_MAX] {
        self.tails.slot(SENDS_MAX + (self.receives_done + place) % self.receives_max)
    }
}

/// Some devices take an element of no bytes for one of 2 GiB, so a missing body gets none.
fn pack(
    elements: &mut [sys::ibv_sge; 2],
    body: Option<sys::ibv_sge>,
    tail: sys::ibv_sge,
) -> (*mut sys::ibv_sge, i32) {
    let count = 1 + i32::from(body.is_some());
    elements
        .iter_mut()
        .zip(body.into_iter().chain([tail]))
        .for_each(|(place, element)| *place = element);
    (elements.as_mut_ptr(), count)
}

impl Drop for QueuePair {
    fn drop(&mut self) {
        // SAFETY: the id is live and has this queue pair. Once that is destroyed, the device touches
        // none of its buffers.
        self.id.without_events(|id| unsafe {
            sys::rdma_disconnect(id);
            sys::rdma_destroy_qp(id);
        });
    }
}
