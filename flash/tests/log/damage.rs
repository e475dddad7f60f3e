//! Bytes that change after they were written.

use std::collections::BTreeSet;

use crate::support::*;

const BLOCK: usize = 512;

/// The flash's contents with 40 records, and the record that each byte belongs to.
fn written<const UNIT: usize>() -> (Vec<u8>, Vec<Option<u64>>) {
    let flash = Flash::<UNIT, BLOCK>::new(8, 0);
    let log = mount(&flash, REFUSE);
    let header = 48usize.next_multiple_of(UNIT);
    let mut owners = vec![None; 8 * BLOCK];
    for number in 0..40 {
        let before = flash.contents();
        append(&log, varied(number)).unwrap();
        let after = flash.contents();
        let is_new = |at: &usize| {
            before[*at] != after[*at] && (header..BLOCK - header).contains(&(at % BLOCK))
        };
        let first = (0..after.len()).find(is_new).unwrap();
        let last = (0..after.len()).rfind(is_new).unwrap();
        // A seal may end in bytes that look blank, so the size is worked out from the value's.
        let short = 8 + varied(number).1.len();
        let size = if last < first + short { short } else { short + 8 };
        owners[first..first + size].fill(Some(number));
    }
    (flash.contents(), owners)
}

fn damage_everywhere<const UNIT: usize>(len: usize) {
    let (contents, owners) = written::<UNIT>();
    let mut rng = fastrand::Rng::with_seed(len as u64);
    let mut losses = 0;
    for at in 0..contents.len() - len {
        let flash = Flash::<UNIT, BLOCK>::new(8, 0);
        flash.overwrite(0, &contents);
        let spoilt: Vec<_> = contents[at..][..len].iter().map(|it| it ^ 1 << rng.u8(..8)).collect();
        flash.overwrite(at, &spoilt);

        let log = mount(&flash, REFUSE);
        let records = read_all(&log);
        let touched: BTreeSet<_> = owners[at..][..len].iter().flatten().collect();
        for number in 0..40 {
            match records.get(&number) {
                Some(record) => assert_eq!(*record, varied(number)),
                None => assert!(touched.contains(&number), "damage at {at} cost record {number}"),
            }
        }
        let is_tail_lost = log.offsets().end < 40;
        assert!(!is_tail_lost || (log.cut_bytes() > 0 && log.epoch() > 0), "at {at}");
        losses += 40 - records.len();
        let offset = append(&log, small(0)).unwrap();
        assert_eq!(read_all(&mount(&flash, REFUSE))[&offset], small(0));
    }
    assert!(losses > 1000);
}

#[test]
fn damage_costs_only_the_records_that_it_touches() {
    for len in [1, 40] {
        damage_everywhere::<1>(len);
        damage_everywhere::<4>(len);
        damage_everywhere::<32>(len);
    }
}

#[test]
fn no_wrong_bit_gives_a_record_after_a_reset_another_offset() {
    let flash = Flash::<4, 256>::new(2, 0);
    for number in 0..3 {
        append(&mount(&flash, REFUSE), small(number)).unwrap();
    }
    let contents = flash.contents();
    // The second record lies behind the header, the first record, and the 36 bytes of a reset.
    for bit in 8 * (48 + 12 + 36)..8 * (48 + 12 + 36 + 12) {
        flash.overwrite(0, &contents);
        flash.overwrite(bit / 8, &[contents[bit / 8] ^ 1 << (bit % 8)]);
        assert_eq!(read_all(&mount(&flash, REFUSE)), [(0, small(0)), (2, small(2))].into());
    }
}

#[test]
fn a_block_that_is_lost_whole_is_reported_and_the_others_are_read() {
    let flash = Flash::<4, 256>::new(8, 0);
    let log = mount(&flash, REFUSE);
    for number in 0..50 {
        append(&log, small(number)).unwrap();
    }
    flash.overwrite(256, &[0; 256]);
    let log = mount(&flash, REFUSE);
    assert_eq!(block_on(log.read(13, &mut [0; 4])), Err(Error::Damaged { next: 26 }));
    assert!(read_all(&log).into_keys().eq((0..13).chain(26..50)));
}

#[test]
fn mounting_reads_the_headers_and_at_most_two_blocks() {
    let mut rng = fastrand::Rng::with_seed(0);
    for (count, garbage) in [(3, 0), (12_000, 0), (12_000, 4000)] {
        let flash = Flash::<1, 4096>::new(64, 0);
        let log = mount(&flash, DROP);
        for number in 0..count {
            append(&log, varied(number)).unwrap();
        }
        for block in 0..64 {
            let bytes: Vec<_> = (0..garbage).map(|_| rng.u8(..)).collect();
            flash.overwrite(block * 4096 + 48, &bytes);
        }
        let before = flash.bytes_read();
        mount(&flash, DROP);
        // Each block has two headers, and each of those lies in two chunks of 32 bytes.
        assert!(flash.bytes_read() - before <= 64 * 128 + 2 * 4096);
    }
}
