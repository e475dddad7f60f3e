//! Capacity, wear, limits, and what a reset keeps.

use crate::support::*;

#[test]
fn a_kib_holds_64_readings_even_if_they_are_an_hour_apart() {
    for interval in [1, 1000, 3_600_000] {
        let flash = Flash::<4, 1024>::new(16, 0);
        let log = mount(&flash, REFUSE);
        let fits = |number: &i64| append(&log, (NOW + number * interval, vec![1; 4])).is_ok();
        let count = (0..).take_while(fits).count();
        assert!(count >= 16 * 64, "16 KiB hold {count} readings that are {interval} ms apart");
    }
}

#[test]
fn a_reset_keeps_the_identity_the_epoch_and_what_was_acknowledged() {
    let flash = Flash::<4, 256>::new(8, 0);
    let log = mount(&flash, REFUSE);
    for number in 0..30 {
        assert_eq!(append(&log, small(number)), Ok(number));
    }
    block_on(log.acknowledge(17)).unwrap();

    let log = mount(&flash, Config::new(8, WhenFull::Refuse));
    assert_eq!((log.identity(), log.epoch(), log.offsets(), log.cut_bytes()), (7, 0, 17..30, 0));
    assert_eq!(block_on(log.read(16, &mut [0; 4])), Err(Error::Gone { next: 17 }));
    assert_eq!(read_all(&log), (17..30).map(|number| (number, small(number))).collect());
}

#[test]
fn a_device_that_is_reset_after_each_reading_still_fills_its_blocks() {
    let flash = Flash::<4, 1024>::new(4, 0);
    let fits = |&number: &u64| append(&mount(&flash, REFUSE), small(number)).is_ok();
    assert_eq!((0..).take_while(fits).count(), 3 * 20);
    assert_eq!(flash.erases(), [1, 1, 1, 0]);
}

#[test]
fn a_full_log_that_refuses_can_be_acknowledged_a_record_at_a_time() {
    fn check<const UNIT: usize>(blocks: usize) {
        let flash = Flash::<UNIT, 512>::new(blocks, 0);
        let log = mount(&flash, REFUSE);
        let count = (0..).take_while(|&number| append(&log, small(number)).is_ok()).count() as u64;
        assert_eq!(append(&log, small(count)), Err(Error::Full));
        for offset in 1..=count {
            assert_eq!(block_on(log.acknowledge(offset)), Ok(()));
            assert_eq!(mount(&flash, REFUSE).offsets(), offset..count);
        }
        assert_eq!(append(&log, small(count)), Ok(count));
    }
    for blocks in [2, 3, 5] {
        check::<1>(blocks);
        check::<4>(blocks);
        check::<32>(blocks);
    }
}

#[test]
fn a_log_that_drops_keeps_the_newest_tells_its_reader_and_wears_evenly() {
    let flash = Flash::<8, 256>::new(6, 0);
    let mut log = mount(&flash, DROP);
    for number in 0..5000 {
        append(&log, small(number)).unwrap();
        if number % 997 == 0 {
            log = mount(&flash, DROP);
        }
    }
    let kept = log.offsets();
    assert!(kept.end - kept.start > 4 * 10, "only {kept:?} is left");
    assert_eq!(block_on(log.read(0, &mut [0; 4])), Err(Error::Gone { next: kept.start }));
    assert_eq!(read_all(&log), kept.map(|number| (number, small(number))).collect());
    let erases = flash.erases();
    assert!(erases.iter().max().unwrap() - erases.iter().min().unwrap() <= 1, "{erases:?}");
}

#[test]
fn the_longest_value_fits_and_a_longer_one_is_refused() {
    let mut config = REFUSE;
    config.value_max = usize::MAX;
    let log = mount(&Flash::<32, 256>::new(2, 0), config);
    assert_eq!(append(&log, (0, vec![1; 113])), Err(Error::TooLarge { limit: 112 }));
    assert_eq!(append(&log, (0, vec![1; 112])), Ok(0));

    let log = mount(&Flash::<1, 8192>::new(2, 0), config);
    assert_eq!(append(&log, (0, vec![1; 4096])), Err(Error::TooLarge { limit: 4095 }));
    append(&log, (-1, vec![1; 4095])).unwrap();
    assert_eq!(block_on(log.read(0, &mut [0; 9])), Err(Error::BufferTooSmall { needed: 4095 }));
    assert_eq!(read_all(&log)[&0], (-1, vec![1; 4095]));
    assert_eq!(block_on(log.acknowledge(2)), Err(Error::BeyondEnd { end: 1 }));
}

#[test]
fn a_wrong_range_is_refused_and_changes_nothing() {
    let flash = Flash::<4, 256>::new(8, 0);
    let try_range = |range| block_on(FlashLog::mount(Blocking(flash.clone()), range, REFUSE));
    let log = try_range(256..1280).unwrap();
    for number in 0..20 {
        append(&log, small(number)).unwrap();
    }
    let before = flash.contents();
    assert!(before[..256].iter().chain(&before[1280..]).all(|&byte| byte == 0xFF));
    for range in [0..256, 0..1000, 4..516, 0..4096, 512..512] {
        assert_eq!(try_range(range).unwrap_err(), Error::BadRange);
    }
    for range in [0..1024, 256..1536, 512..1536] {
        assert_eq!(try_range(range).unwrap_err(), Error::OtherRange);
    }
    assert_eq!(try_mount(&flash, Config::new(0, WhenFull::Refuse)).unwrap_err(), Error::NoIdentity);
    assert_eq!(flash.contents(), before);
}

#[test]
fn a_log_goes_on_after_its_flash_has_failed_for_a_while() {
    for calls in 0..40 {
        let flash = Flash::<4, 256>::new(8, calls as u64);
        let log = mount(&flash, REFUSE);
        flash.cut_power_after(calls);
        let count = (0..).take_while(|&number| append(&log, varied(number)).is_ok()).count() as u64;
        flash.restore_power();
        assert_eq!(append(&log, small(0)), Ok(count));
        let mut expected: Vec<_> = (0..count).map(varied).collect();
        expected.push(small(0));
        for log in [log, mount(&flash, REFUSE)] {
            assert_eq!(read_all(&log).into_values().collect::<Vec<_>>(), expected);
        }
    }
}
