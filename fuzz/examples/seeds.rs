//! Writes the seed inputs of each target to DIRECTORY/TARGET.

use std::path::PathBuf;
use std::{env, fs, io};

use penstock_fuzz::*;

fn main() -> io::Result<()> {
    let root = PathBuf::from(env::args_os().nth(1).expect("usage: seeds DIRECTORY"));
    for (target, seeds) in [
        ("batch_files", batch_files::seeds()),
        ("batches", batches::seeds()),
        ("flash_mount", flash_mount::seeds()),
        ("kafka_requests", kafka_requests::seeds()),
        ("link_conversation", link_conversation::seeds()),
        ("link_frames", link_frames::seeds()),
        ("log_recovery", log_recovery::seeds()),
        ("record_framing", record_framing::seeds()),
        ("shm_scribbles", shm_scribbles::seeds()),
    ] {
        fs::create_dir_all(root.join(target))?;
        for (number, seed) in seeds.iter().enumerate() {
            fs::write(root.join(format!("{target}/seed-{number}")), seed)?;
        }
    }
    Ok(())
}
