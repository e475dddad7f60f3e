//! Serving a log to other nodes, and their acknowledgements.

use std::ffi::c_char;

use super::penstock_log;
use crate::boundary::{Slot, call, input, output, shared, text};
use crate::code::penstock_code;
use crate::error::Failure;
use crate::names::penstock_position;
use crate::node::penstock_node;
use crate::timeout::duration;
use crate::watch::penstock_watch;

/// Lets other nodes read `log` by `name`, in place of any log that had that name.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_serve_log(
    node: *const penstock_node,
    name: *const c_char,
    log: *const penstock_log,
) -> penstock_code {
    call(|| {
        shared(node, "node")?.get().serve_log(text(name, "name")?, shared(log, "log")?.readable());
        Ok(())
    })
}

/// Undoes penstock_node_serve_log(). Answers that are under way are finished.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_stop_serving_log(
    node: *const penstock_node,
    name: *const c_char,
) -> penstock_code {
    call(|| {
        shared(node, "node")?.get().stop_serving_log(text(name, "name")?);
        Ok(())
    })
}

/// Tells the node at `url` that every record before `position` in its log `name` has been taken
/// safely. The acknowledgement goes out only while `watch` is waited for.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_node_acknowledge_log(
    node: *const penstock_node,
    url: *const c_char,
    name: *const c_char,
    position: *const penstock_position,
    watch: *mut *mut penstock_watch,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(watch, "watch")?;
        let node = shared(node, "node")?;
        let position = (*input(position, "position")?).into();
        let sent = node.get().acknowledge_log(text(url, "url")?, text(name, "name")?, position);
        slot.fill(penstock_watch::of_acknowledgement(sent, node.get()));
        Ok(())
    })
}

/// Waits until a reader has acknowledged the records below `end_offset`, and gives the furthest
/// position that any has. The log deletes nothing by itself. This call does no node's I/O, and
/// penstock_node_poll() does not wait for it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_log_wait_acknowledged(
    log: *const penstock_log,
    end_offset: u64,
    position: *mut penstock_position,
    timeout_ms: i32,
) -> penstock_code {
    call(|| {
        let log = shared(log, "log")?;
        let position = output(position, "position")?;
        let found = log.readable().wait_acknowledged(end_offset, duration(timeout_ms));
        position.write(found.ok_or(Failure::AGAIN)?.into());
        Ok(())
    })
}
