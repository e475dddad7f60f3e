//! The gate's handle, and the calls that steer it.

pub mod open;

pub mod item;
pub mod read;

use std::ffi::{c_char, c_void};

use item::Loan;
use penstock::{Gate, InFlight, Node};

use crate::boundary::{Kind, Opaque, Slot, bytes, call, exclusive, free, output, text};
use crate::code::penstock_code;
use crate::error::{Failure, Result};
use crate::failures::cannot_restore;
use crate::fingerprint::Fingerprint;
use crate::names::penstock_position;
use crate::watch::penstock_watch;

/// Reads records from any number of local and remote channels, a buffer from each in turn. One
/// thread at a time may use it. What it lends is valid until the next call on it, other than
/// penstock_gate_position().
pub struct penstock_gate {
    /// This is `None` once the gate has been failed, or has joined a union.
    gate: Option<Gate>,
    /// The runtime panics at an index beyond these counts.
    channels: usize,
    inputs: usize,
    /// After a read it is too late to restore.
    has_read: bool,
    /// Restoring any of these again would repeat its records.
    restored: Vec<Fingerprint>,
    loan: Loan,
    node: Node,
}

impl Opaque for penstock_gate {
    const KIND: Kind = Kind::Gate;
}

impl penstock_gate {
    fn get(&mut self) -> Result<&mut Gate> {
        self.gate.as_mut().ok_or_else(gone)
    }

    fn take(&mut self) -> Result<Gate> {
        self.gate.take().ok_or_else(gone)
    }
}

#[cold]
fn gone() -> Failure {
    Failure::misuse("the gate has been failed or given to a union, and can only be freed")
}

fn check_index(index: u32, count: usize, what: &str) -> Result<usize> {
    if index as usize >= count {
        return Err(Failure::invalid(format_args!(
            "there is no {what} {index}: the gate has {count}"
        )));
    }
    Ok(index as usize)
}

/// Moves the channels of `other` behind those of `gate`, as its next input, so that one reader waits
/// on both. They must be of one node, and `other` must be neither read from nor watched yet.
///
/// Afterwards `other` can only be freed, which does not affect the union. If the union is refused
/// for one of those reasons, the channels of both are cancelled, and both can only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_union(
    gate: *mut penstock_gate,
    other: *mut penstock_gate,
) -> penstock_code {
    call(|| {
        let mut gate = exclusive(gate, "gate")?;
        let mut other = exclusive(other, "other")?;
        other.get()?;
        gate.gate = Some(gate.take()?.union(other.take()?)?);
        gate.channels += other.channels;
        gate.inputs += other.inputs;
        gate.restored.append(&mut other.restored);
        Ok(())
    })
}

/// Makes the gate also yield PENSTOCK_ITEM_INPUT_EVENT and PENSTOCK_ITEM_INPUT_ENDED. Call it after
/// forming the union, and before reading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_report_inputs(gate: *mut penstock_gate) -> penstock_code {
    call(|| exclusive(gate, "gate")?.get()?.report_inputs().map_err(Failure::misuse))
}

/// Stops reading one channel or, if `paused` is 0, resumes. A paused channel takes no more than its
/// credit, and its failure is still reported.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_pause_channel(
    gate: *mut penstock_gate,
    channel: u32,
    paused: i32,
) -> penstock_code {
    call(|| {
        let mut gate = exclusive(gate, "gate")?;
        let channel = check_index(channel, gate.channels, "channel")?;
        match paused {
            0 => gate.get()?.resume(channel),
            _ => gate.get()?.pause(channel),
        }
        Ok(())
    })
}

/// The same for every channel of one input of a union.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_pause_input(
    gate: *mut penstock_gate,
    input: u32,
    paused: i32,
) -> penstock_code {
    call(|| {
        let mut gate = exclusive(gate, "gate")?;
        let input = check_index(input, gate.inputs, "input")?;
        match paused {
            0 => gate.get()?.resume_input(input),
            _ => gate.get()?.pause_input(input),
        }
        Ok(())
    })
}

/// Makes the gate yield first what a gate with the same channels saved, or what was dealt to it.
/// Call it after forming the union, and before reading.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_restore(
    gate: *mut penstock_gate,
    data: *const c_void,
    len: usize,
) -> penstock_code {
    call(|| {
        let mut gate = exclusive(gate, "gate")?;
        let saved = bytes(data, len, "data")?;
        let in_flight = InFlight::from_bytes(saved).map_err(cannot_restore)?;
        let given = Fingerprint::of(saved);
        if gate.has_read {
            return Err(Failure::misuse("a gate is restored before it is read"));
        }
        if !in_flight.is_empty() && gate.restored.contains(&given) {
            return Err(Failure::misuse("the gate has restored this data already"));
        }
        gate.get()?.restore(&in_flight).map_err(cannot_restore)?;
        gate.restored.push(given);
        Ok(())
    })
}

/// Where a channel of a logged edge is: after the last record or event that was yielded from it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_position(
    gate: *mut penstock_gate,
    channel: u32,
    position: *mut penstock_position,
) -> penstock_code {
    call(|| {
        let found = exclusive(gate, "gate")?.get()?.position(channel as usize);
        let found = found.ok_or_else(|| Failure::invalid("the gate has no such logged channel"))?;
        output(position, "position")?.write(found.into());
        Ok(())
    })
}

/// Tells the producer of each pipelined channel that has ended that its records are safe. It is
/// needed only with `manual_acknowledgement`, and fails if any channel has.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_acknowledge(gate: *mut penstock_gate) -> penstock_code {
    call(|| Ok(exclusive(gate, "gate")?.get()?.acknowledge()?))
}

/// Fails every channel, and tells the producers why. The gate can then only be freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_fail(
    gate: *mut penstock_gate,
    reason: *const c_char,
) -> penstock_code {
    call(|| {
        let reason = text(reason, "reason")?;
        exclusive(gate, "gate")?.take()?.fail(reason);
        Ok(())
    })
}

/// Makes a watch, by which another thread can learn of a failure while the reader is busy. A gate
/// has one at a time.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_watch(
    gate: *mut penstock_gate,
    watch: *mut *mut penstock_watch,
) -> penstock_code {
    call(|| {
        let slot = Slot::new(watch, "watch")?;
        let mut gate = exclusive(gate, "gate")?;
        let watch = gate.get()?.watch();
        let watch = watch.ok_or_else(|| Failure::misuse("the gate has a watch already"))?;
        slot.fill(penstock_watch::of_channels(watch, &gate.node));
        Ok(())
    })
}

/// Frees the gate. That cancels each channel that it has not read to its end.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn penstock_gate_free(gate: *mut penstock_gate) {
    free(gate);
}
