//! Running a loop with the widest vector instructions that the processor has.

#![allow(unsafe_code)]

/// Calls `work`, which must be inlined for this to have any effect.
#[inline(always)]
pub(crate) fn with_wide_vectors(work: impl FnOnce()) {
    #[cfg(all(feature = "std", target_arch = "x86_64"))]
    if std::arch::is_x86_feature_detected!("avx2") {
        #[target_feature(enable = "avx2")]
        fn with_avx2(work: impl FnOnce()) {
            work();
        }
        // SAFETY: the processor has just been found to have these instructions.
        return unsafe { with_avx2(work) };
    }
    work();
}
