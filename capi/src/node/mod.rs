//! Starting, driving and closing a node.

mod settings;

use std::ffi::{CString, c_char, c_int};
use std::os::fd::AsRawFd;
use std::sync::OnceLock;
use std::thread::{self, Thread};

use penstock::{Attempt, Node};

use crate::boundary::{Kind, Opaque, Slot, call, free, output, shared};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::options::{penstock_options, settings};
use crate::timeout::{duration, ready, wait};

/// One pool of memory, and the connections that it shares with other nodes. Any number of threads
/// may use it at once.
pub struct penstock_node {
    node: Node,
    url: CString,
    listening: Vec<CString>,
}

impl Opaque for penstock_node {
    const KIND: Kind = Kind::Node;
}

impl penstock_node {
    pub(crate) fn get(&self) -> &Node {
        &self.node
    }
}

/// The standard library never frees the main thread's `Thread`, and points only into its middle,
/// which valgrind reports as possibly lost. The first to start a node is nearly always that thread,
/// and this keeps it plainly reachable.
static FIRST_STARTER: OnceLock<Thread> = OnceLock::new();

fn c_url(url: &str) -> Result<CString> {
    CString::new(url).map_err(|_| Failure::invalid("a URL holds a zero byte"))
}

/// Maps the node's memory, starts listening, and starts its I/O threads.
///
/// Options: memory, segment_size, record_size_max, channels, fetches, links, join_memory, spill_dir,
/// serve_logs_in, listen, listener_fd, advertise, keep_connected, token, tls_chain, tls_key,
/// tls_authorities, fall_back_to_tcp, connect_timeout_ms, peer_timeout_ms, io_threads, shm_spin_us,
/// rdma_spin_us, rdma_window, rdma_pinned_file_bytes, rdma_ack_timeout_ms, rdma_traffic_class.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_start(
    options: *const penstock_options,
    node: *mut *mut penstock_node,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(node, "node")?;
        FIRST_STARTER.get_or_init(thread::current);
        let node = settings::builder(&settings(options)?)?.start()?;
        let url = c_url(node.url())?;
        let listening = node.listening().map(c_url).collect::<Result<_>>()?;
        slot.fill(penstock_node { node, url, listening });
        Ok(())
    })
}

/// What gates name this node by: the advertised URL, or else the first that it listens on, or else
/// a unique name. The text is lent until the handle is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_url(
    node: *const penstock_node,
    url: *mut *const c_char,
) -> penstock_code {
    call(|| {
        output(url, "url")?.write(shared(node, "node")?.url.as_ptr());
        Ok(())
    })
}

/// One of the URLs that the node listens on, with its real port, or PENSTOCK_END past the last. The
/// text is lent until the handle is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_listening(
    node: *const penstock_node,
    index: usize,
    url: *mut *const c_char,
) -> penstock_code {
    call(|| {
        let node = shared(node, "node")?;
        output(url, "url")?.write(node.listening.get(index).ok_or(Failure::END)?.as_ptr());
        Ok(())
    })
}

/// Does the node's I/O on this thread, until the timeout has passed or a call of this thread that
/// timed out is worth repeating. It returns PENSTOCK_OK either way, and may return early.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_poll(
    node: *const penstock_node,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        shared(node, "node")?.node.poll(duration(timeout_ms));
        Ok(())
    })
}

/// A descriptor that is readable when the node has work, after penstock_node_prepare_wait(). It is
/// lent until the handle is freed. Only wait on it: do not read or close it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_fd(
    node: *const penstock_node,
    fd: *mut c_int,
) -> penstock_code {
    call(|| {
        output(fd, "fd")?.write(shared(node, "node")?.node.as_raw_fd());
        Ok(())
    })
}

/// For an event loop of your own. Call it just before each wait for the node's descriptor, on the
/// thread whose calls timed out. Wait at most `timeout_ms`, which is -1 for no limit, and then call
/// penstock_node_poll() with a timeout of 0. A node serves one such loop.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_prepare_wait(
    node: *const penstock_node,
    timeout_ms: *mut i32,
) -> penstock_code {
    call(|| {
        let timeout_ms = output(timeout_ms, "timeout_ms")?;
        let limit = shared(node, "node")?.node.prepare_wait();
        // Rounding down would make the loop spin through the last millisecond.
        let millis = limit.map(|limit| limit.as_nanos().div_ceil(1_000_000));
        timeout_ms.write(millis.map_or(-1, |millis| millis.try_into().unwrap_or(i32::MAX)));
        Ok(())
    })
}

/// Fails every writer and channel of one attempt that is open on this node, and tells their other
/// ends. Calls that are waiting on them return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_cancel(
    node: *const penstock_node,
    job: u64,
    attempt: u32,
) -> penstock_code {
    call(|| {
        shared(node, "node")?.node.cancel(Attempt { job, number: attempt });
        Ok(())
    })
}

/// Fails every channel that is still open, stops listening, and waits for the peers to hear, which
/// takes at most a second. After PENSTOCK_AGAIN the node goes on closing. Every handle must still be
/// freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_close(
    node: *const penstock_node,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let node = shared(node, "node")?;
        wait(node.get(), timeout_ms, || ready(node.get().try_close()))
    })
}

/// Frees the handle. The node runs on until every handle that was opened on it is freed too.
/// Freeing the last of them closes it, which can block for a second.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_free(node: *mut penstock_node) {
    free(node);
}
