//! One thread writes, reads and does the node's I/O. There is no other, so no call may block.

use std::task::Poll;
use std::time::Duration;

use penstock::{EmitError, LOCAL, Node, PartitionId, Route};

/// They are many times the node's memory.
const COUNT: u64 = 1_000_000;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let node = Node::builder().memory(1 << 20).caller_driven().start()?;
    let numbers = PartitionId::new("numbers", 0);
    let mut writer = Some(node.writer(numbers, Route::forward())?);
    let mut gate = node.gate([(LOCAL, numbers)], 0)?;

    let (mut written, mut read) = (0_u64, 0_u64);
    loop {
        while let Some(open) = writer.as_mut().filter(|_| written < COUNT) {
            match open.try_emit(&written.to_le_bytes()) {
                Ok(()) => written += 1,
                Err(EmitError::Full { .. }) => break,
                Err(error) => return Err(error.into()),
            }
        }
        if let Some(done) = writer.take_if(|_| written == COUNT) {
            done.finish()?;
        }
        while let Poll::Ready(record) = gate.try_next_record()? {
            let Some(record) = record else {
                assert_eq!(read, COUNT);
                println!("{read} records came in order");
                return Ok(());
            };
            assert_eq!(*record, read.to_le_bytes());
            read += 1;
        }
        // It returns once either of the two calls is worth trying again.
        node.poll(Duration::MAX);
    }
}
