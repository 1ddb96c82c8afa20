//! Reads a `.plan` file, and runs it if the verifier accepts it.

#![no_main]

use anabranch::Plan;
use anabranch_fuzz::plans;
use libfuzzer_sys::fuzz_target;

fuzz_target!(|bytes: &[u8]| {
    // Anyone can mend the checksum, so what lies behind it is tried as well.
    let mut sealed = bytes.to_vec();
    if let Some((start, rest)) = sealed.split_at_mut_checked(16) {
        start[12..].copy_from_slice(&crc32fast::hash(rest).to_le_bytes());
    }
    Plan::from_binary(&sealed).or_else(|_| Plan::from_binary(bytes)).iter().for_each(plans::check);
});
