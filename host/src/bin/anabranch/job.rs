//! Training as one of the ranks that a launcher has started.

use std::process::ExitCode;
use std::sync::Arc;

use anabranch::{Communicator, Device};

use crate::report::{Failure, usage};
use crate::{args, train};

/// Where Open MPI, MPICH and its relatives, and Slurm's `srun` say how many ranks they have started.
const SIZE_VARIABLES: [&str; 3] = ["OMPI_COMM_WORLD_SIZE", "PMI_SIZE", "SLURM_STEP_NUM_TASKS"];

/// This process's part in a job.
pub struct Job {
    pub communicator: Arc<dyn Communicator>,
    device: Device,
    local_ranks: usize,
}

impl Job {
    /// The same options, for this rank's device.
    pub fn device_args(&self, given: &args::DeviceArgs) -> args::DeviceArgs {
        args::DeviceArgs { device: self.device.name(), ..*given }
    }

    /// The most threads that a rank has to itself.
    pub fn cores(&self) -> usize {
        // SAFETY: this only reads a setting of the system.
        #[cfg(unix)]
        let all = unsafe { libc::sysconf(libc::_SC_NPROCESSORS_ONLN) };
        #[cfg(not(unix))]
        let all = Device::cpu().default_streams();
        (usize::try_from(all).unwrap_or(1) / self.local_ranks).max(1)
    }
}

pub fn train(arguments: &args::Train, as_json: bool) -> ExitCode {
    let launched =
        SIZE_VARIABLES.into_iter().find_map(|name| Some((name, std::env::var(name).ok()?.parse().ok()?)));
    let outcome = match launched {
        Some((variable, ranks @ 2..)) if !arguments.alone => join(arguments, as_json, variable, ranks),
        _ => train::train(arguments, None).map(|report| report.print(as_json)),
    };
    outcome.unwrap_or_else(|failure| failure.print(as_json))
}

#[cfg(not(feature = "mpi"))]
fn join(_: &args::Train, _: bool, variable: &str, ranks: usize) -> Result<ExitCode, Failure> {
    Err(usage!(
        "this is one of {ranks} ranks ({variable}), but the build has no MPI; build it with `--features mpi`, or give --alone to train separate copies"
    ))
}

/// Only rank 0 prints, but for a failure that it does not share.
#[cfg(feature = "mpi")]
fn join(arguments: &args::Train, as_json: bool, variable: &str, ranks: usize) -> Result<ExitCode, Failure> {
    /// Time for rank 0 to meet the same failure, tell of it, and end the job.
    const GRACE: std::time::Duration = std::time::Duration::from_secs(3);

    let mpi = Arc::new(anabranch::Mpi::init()?);
    if mpi.ranks() != ranks {
        return Err(usage!(
            "{ranks} ranks were started ({variable}), but MPI has joined {}; use the launcher of the MPI that this was built with, or srun's --mpi option",
            mpi.ranks()
        ));
    }
    crate::report::set_quiet(mpi.rank() > 0);
    let train = || {
        let device = open_own(&arguments.device_args.device, mpi.local_rank())?;
        let job = Job { communicator: Arc::clone(&mpi) as _, device, local_ranks: mpi.local_ranks() };
        train::train(arguments, Some(&job))
    };
    let failure = match train() {
        Ok(report) if mpi.rank() == 0 => return Ok(report.print(as_json)),
        Ok(report) => return Ok(report.status.into()),
        Err(failure) if mpi.rank() == 0 => failure,
        Err(failure) => {
            std::thread::sleep(GRACE);
            crate::report::set_quiet(false);
            failure.on_rank(mpi.rank())
        }
    };
    let status = failure.status;
    failure.print(as_json);
    mpi.abort(status)
}

/// A kind of accelerator with no number stands for that of the local rank. Where there are more ranks than devices,
/// as when the launcher shows each only one, the devices are dealt out in turn.
#[cfg(feature = "mpi")]
fn open_own(name: &str, local_rank: usize) -> anabranch::Result<Device> {
    let prefix = name.trim().to_ascii_lowercase();
    let kind = match prefix.as_str() {
        "cuda" => anabranch::DeviceKind::Cuda,
        "acl" => anabranch::DeviceKind::Ascend,
        _ => return Device::open(name),
    };
    // Listing opens every device, so it comes second.
    Device::open(&format!("{prefix}:{local_rank}")).or_else(|unavailable| {
        let mut usable = Device::available();
        usable.retain(|device| device.kind() == kind);
        local_rank.checked_rem(usable.len()).map(|at| usable.swap_remove(at)).ok_or(unavailable)
    })
}
