//! A queue pair that owns whatever its requests point at, until they complete or it is destroyed.
//!
//! A message is a body and then a short tail. A receive is a segment and then room for a tail, so
//! the body lands at the start of the segment however long either is. Some devices receive into only
//! one piece of memory. There the whole message lands in a slot, and is copied to the segment.

use std::collections::VecDeque;
use std::ffi::CStr;
use std::ops::Range;
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::{io, mem};

use penstock_core::Buffer;
use penstock_core::transport::{Head, ReceiveBuffer};

use super::pages::Slots;
use super::{CmId, Device, Mapping, check, made, sys};

pub(crate) const TAIL_MAX: usize = Head::LEN_MAX + 16;
/// The most requests that are posted with one doorbell.
pub(crate) const CHAIN_MAX: usize = 16;
pub(crate) const SENDS_MAX: usize = 64;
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

/// The device's queue pair. Once it is dropped, the device touches none of its buffers.
struct Handle {
    id: CmId,
    queue_pair: *mut sys::ibv_qp,
}

impl Drop for Handle {
    fn drop(&mut self) {
        // SAFETY: the id is live and has this queue pair.
        self.id.without_events(|id| unsafe {
            sys::rdma_disconnect(id);
            sys::rdma_destroy_qp(id);
        });
    }
}

/// The fields are dropped in this order.
pub(crate) struct QueuePair {
    handle: Handle,
    sends: VecDeque<Body>,
    receives: VecDeque<Option<ReceiveBuffer>>,
    completions: CompletionQueue,
    send_slots: Slots,
    receive_slots: Slots,
    device: Arc<Device>,
    inline_max: usize,
    receives_max: usize,
    /// Whether a body lands in its segment, and only the tail in a slot.
    receives_in_place: bool,
    sends_done: u64,
    receives_done: u64,
    /// Completions after a failed one are dropped, so later ones would meet the wrong buffers.
    has_failed: bool,
}

// SAFETY: nothing in it belongs to a thread, and every use takes `&mut self`.
unsafe impl Send for QueuePair {}

impl QueuePair {
    /// Makes the queue pair of `id`, with a first receive that has no segment.
    pub(crate) fn new(
        id: CmId,
        device: Arc<Device>,
        window: usize,
        receive_elements_max: u32,
    ) -> io::Result<Self> {
        assert!(id.context() == Some(device.context));
        let receives_max = window + 1;
        let context = device.context.as_ptr();
        let entries = (SENDS_MAX + receives_max) as i32;
        // SAFETY: the device is open, and the queue has an entry for every request there can be.
        let completions = CompletionQueue(made(unsafe {
            sys::ibv_create_cq(context, entries, ptr::null_mut(), device.notices.as_ptr(), 0)
        })?);
        let create = |max_recv_sge, max_inline_data| {
            // SAFETY: zeroes are valid attributes, and the id, domain and queue are of one device.
            unsafe {
                let mut wanted: sys::ibv_qp_init_attr = mem::zeroed();
                wanted.send_cq = completions.0.as_ptr();
                wanted.recv_cq = completions.0.as_ptr();
                wanted.qp_type = sys::ibv_qp_type::IBV_QPT_RC;
                wanted.cap = sys::ibv_qp_cap {
                    max_send_wr: SENDS_MAX as u32,
                    max_recv_wr: receives_max as u32,
                    max_send_sge: 2,
                    max_recv_sge,
                    max_inline_data,
                };
                let domain = device.segments.domain.domain.as_ptr();
                check(id.without_events(|id| sys::rdma_create_qp(id, domain, &mut wanted)))?;
                Ok(wanted.cap.max_inline_data as usize)
            }
        };
        let (receive_elements, inline_max) = first_accepted(receive_elements_max, create)?;
        // SAFETY: the id is live, and has just been given its queue pair.
        let handle = Handle { queue_pair: unsafe { (*id.raw()).qp }, id };

        let receives_in_place = receive_elements > 1;
        let body_size = if receives_in_place { 0 } else { device.segment_capacity };
        let send_slots = Slots::new(&device, SENDS_MAX, TAIL_MAX)?;
        let receive_slots = Slots::new(&device, receives_max, body_size + TAIL_MAX)?;
        let mut this = Self {
            handle,
            sends: VecDeque::with_capacity(SENDS_MAX),
            receives: VecDeque::with_capacity(receives_max),
            completions,
            send_slots,
            receive_slots,
            device,
            inline_max,
            receives_max,
            receives_in_place,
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
        self.handle.id.establish(dialled, receiver_not_ready_retries)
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
        let first = requests.as_mut_ptr();
        let mut count = 0;
        for (mut buffer, elements) in
            buffers.take(CHAIN_MAX.min(self.receives_max - self.receives.len())).zip(&mut elements)
        {
            let number = self.receives_done + self.receives.len() as u64;
            let segment = buffer.as_mut().map_or(&mut [][..], |it| it.unfilled());
            let (sg_list, num_sge) = if self.receives_in_place && !segment.is_empty() {
                let body = self.device.segments.element(segment.as_mut_ptr(), segment.len());
                pack(elements, Some(body), self.receive_slots.element(number, TAIL_MAX))
            } else {
                pack(elements, None, self.receive_slots.element(number, segment.len() + TAIL_MAX))
            };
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
            check(sys::ibv_post_recv(self.handle.queue_pair, first, &mut ptr::null_mut()))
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
        let first = requests.as_mut_ptr();
        let mut count = 0;
        for elements in elements.iter_mut().take(SENDS_MAX - self.sends.len()) {
            let number = self.sends_done + self.sends.len() as u64;
            let tail = self.send_slots.of(number).cast::<[u8; TAIL_MAX]>();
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
            let tail = self.send_slots.element(number, tail_len);
            self.sends.push_back(body);
            count += 1;
            // SAFETY: `count` is at most the length of `requests`.
            let request = unsafe { &mut *first.add(count - 1) };
            (request.sg_list, request.num_sge) = pack(elements, body_element, tail);
            request.wr_id = number;
            request.next = first.wrapping_add(count);
            request.opcode = sys::ibv_wr_opcode::IBV_WR_SEND;
            request.send_flags = if inline { sys::ibv_send_flags::IBV_SEND_INLINE.0 } else { 0 };
        }
        // SAFETY: the chain ends at its last request. Each body is held in `sends` and each tail is
        // left alone, until that request or a later one completes.
        count.checked_sub(1).map_or(Ok(0), |last| unsafe {
            (*first.add(last)).next = ptr::null_mut();
            (*first.add(last)).send_flags |= sys::ibv_send_flags::IBV_SEND_SIGNALED.0;
            check(sys::ibv_post_send(self.handle.queue_pair, first, &mut ptr::null_mut()))
                .map(|()| count)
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
                // Dropping a body runs wakers, which may panic. The count must be right by then.
                while self.sends_done <= number {
                    let body = self.sends.pop_front().expect("a send was posted");
                    self.sends_done += 1;
                    sent(body);
                }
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
        let slot = unsafe { &*self.receive_slots.of(self.receives_done) };
        let mut buffer = self.receives.pop_front().expect("a receive was posted");
        self.receives_done += 1;
        let segment = buffer.as_mut().map_or(&mut [][..], |it| it.unfilled());
        let len_in_segment = len.min(segment.len());
        let front = &mut segment[..len_in_segment];
        let rest = if self.receives_in_place {
            &slot[..len - front.len()]
        } else {
            front.copy_from_slice(&slot[..front.len()]);
            &slot[front.len()..len]
        };
        let end = last_bytes(front, rest);
        Arrival { buffer, len, end }
    }
}

/// Tries `create` with fewer and fewer receive elements and inline bytes, since devices differ in
/// both and say so only by refusing. Returns the elements, and what `create` returned.
fn first_accepted<T>(
    receive_elements_max: u32,
    mut create: impl FnMut(u32, u32) -> io::Result<T>,
) -> io::Result<(u32, T)> {
    let mut refusal = io::ErrorKind::InvalidInput.into();
    for elements in (1..=receive_elements_max).rev() {
        for inline_size in INLINE_SIZES {
            match create(elements, inline_size) {
                Ok(created) => return Ok((elements, created)),
                Err(error) => refusal = error,
            }
        }
    }
    Err(refusal)
}

/// The end of a message that is in two parts, with zeroes before it if it is short.
fn last_bytes(front: &[u8], rest: &[u8]) -> [u8; TAIL_MAX] {
    let mut end = [0; TAIL_MAX];
    let room = TAIL_MAX - rest.len();
    let from_front = room.min(front.len());
    end[room - from_front..room].copy_from_slice(&front[front.len() - from_front..]);
    end[room..].copy_from_slice(rest);
    end
}

/// Some devices take an element of no bytes for one of 2 GiB, so a missing body gets none.
fn pack(
    elements: &mut [sys::ibv_sge; 2],
    body: Option<sys::ibv_sge>,
    tail: sys::ibv_sge,
) -> (*mut sys::ibv_sge, i32) {
    let count = 1 + i32::from(body.is_some());
    for (place, element) in elements.iter_mut().zip(body.into_iter().chain([tail])) {
        *place = element;
    }
    (elements.as_mut_ptr(), count)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_device_gets_the_most_that_it_accepts() {
        for (elements_max, inline_max, expected) in
            [(30, 512, (2, 128)), (2, 0, (2, 0)), (1, 96, (1, 32))]
        {
            let create = |elements, inline| {
                let is_accepted = elements <= elements_max && inline <= inline_max;
                is_accepted.then_some(inline).ok_or(io::ErrorKind::InvalidInput.into())
            };
            assert_eq!(first_accepted(2, create).unwrap(), expected);
        }
    }
}
