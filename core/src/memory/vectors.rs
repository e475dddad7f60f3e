//! Running a loop with AVX2, on a processor that has it.

#![allow(unsafe_code)]

/// Calls `work`. Only code that is inlined into this call gets the wider instructions.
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
