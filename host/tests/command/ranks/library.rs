//! Programs that use `Mpi`. Each test has `mpirun` start this binary again, and its ranks then run the same test.

use std::ffi::c_int;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use anabranch::{Communicator, Mpi};
use mpi::collective::SystemOperation;
use mpi::topology::Color;
use mpi::traits::{Communicator as _, CommunicatorCollectives};
use mpi::{Threading, ffi};

use super::{finish, spawn};
use crate::support::Folder;

/// Gives the job's exit status and its standard error. A rank exits once it has run `program`.
fn job(ranks: usize, program: impl FnOnce()) -> (Option<i32>, String) {
    if std::env::var_os("OMPI_COMM_WORLD_RANK").is_some() {
        program();
        std::process::exit(0);
    }
    let (test, folder, mut mpirun) = (std::thread::current(), Folder::new(), Command::new("mpirun"));
    mpirun.args(["-n", &ranks.to_string()]).arg(std::env::current_exe().unwrap());
    mpirun.args(["--ignored", "--nocapture", "--exact", test.name().unwrap()]);
    let (status, [_, stderr]) = finish(spawn(&folder, &mut mpirun));
    (status, stderr)
}

#[track_caller]
fn assert_succeeds(ranks: usize, program: impl FnOnce()) {
    let (status, stderr) = job(ranks, program);
    assert_eq!(status, Some(0), "{stderr}");
}

fn sum(mpi: &Mpi, value: usize) -> usize {
    let mut sum = [0.0];
    mpi.all_reduce(&[value as f32], &mut sum).unwrap();
    sum[0] as usize
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_rank_that_panics_aborts_the_job() {
    let (status, stderr) = job(3, || {
        let mpi = Mpi::init().unwrap();
        assert_ne!(mpi.rank(), 1, "on purpose");
        sum(&mpi, 1);
    });
    assert!(status == Some(101) && stderr.contains("on purpose"), "{status:?}: {stderr}");
}

/// Ranks 1 and 2 leave after the first collective, and say why. They linger, so it is not `mpirun` that ends the job.
#[test]
#[ignore = "needs Open MPI"]
fn mpi_ranks_that_return_early_say_why_and_the_job_is_aborted() {
    let work = || {
        let mpi = Mpi::init().unwrap();
        if sum(&mpi, 1) == 4 && [1, 2].contains(&mpi.rank()) {
            return Err("no data");
        }
        mpi.broadcast(&mut [0]).map_err(|_| "no broadcast")
    };
    let (status, stderr) = job(4, || {
        eprintln!("outcome: {:?}", work());
        std::thread::sleep(Duration::from_secs(600));
    });
    let told =
        ["outcome", "no data", "a rank that has left the job"].map(|words| stderr.matches(words).count());
    assert_eq!((status, told), (Some(3), [2, 2, 1]), "{stderr}");
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_is_finalised_when_its_last_user_has_finished() {
    assert_succeeds(2, || {
        let (first, second) = (Mpi::init().unwrap(), Mpi::init().unwrap());
        drop(first);
        assert_eq!(sum(&second, 1), 2);
        drop(second);
        assert!(Mpi::init().unwrap_err().to_string().contains("has been finalised"));
    });
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_that_is_running_is_joined_apart_from_its_own_collectives_and_left_running() {
    assert_succeeds(3, || {
        let (universe, _) = mpi::initialize_with_threading(Threading::Serialized).unwrap();
        let (world, all) = (universe.world(), Mpi::init().unwrap());
        // Rank 0 starts the program's own collective before ours, and the others after. One communicator would mix them.
        let (mut ours, mut theirs) = (0, 0f32);
        mpi::request::scope(|scope| {
            if all.rank() > 0 {
                ours = sum(&all, 1);
            }
            let request =
                world.immediate_all_reduce_into(scope, &100f32, &mut theirs, SystemOperation::sum());
            if all.rank() == 0 {
                ours = sum(&all, 1);
            }
            request.wait();
        });
        assert_eq!((ours, theirs), (3, 300.0));
        drop(all);

        let half = Mpi::join(&world.split_by_color(Color::with_value(world.rank() % 2)).unwrap()).unwrap();
        assert_eq!(
            (half.ranks(), sum(&half, world.rank() as usize)),
            [(2, 2), (1, 1)][world.rank() as usize % 2]
        );
        drop(universe);
        assert!(half.broadcast(&mut [0]).unwrap_err().to_string().contains("has been finalised"));
    });
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_that_allows_only_one_thread_is_refused() {
    assert_succeeds(1, || {
        let _universe = mpi::initialize().unwrap();
        assert!(Mpi::init().unwrap_err().to_string().contains("MPI_THREAD_SERIALIZED"));
    });
}

static DAWDLES: AtomicBool = AtomicBool::new(false);
static IS_TESTING: AtomicBool = AtomicBool::new(false);

/// MPI's profiling interface lets a program wrap its functions. This one can be made to take a while.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Test(
    request: *mut ffi::MPI_Request,
    flag: *mut c_int,
    status: *mut ffi::MPI_Status,
) -> c_int {
    if DAWDLES.load(SeqCst) {
        IS_TESTING.store(true, SeqCst);
        std::thread::sleep(Duration::from_millis(100));
        IS_TESTING.store(false, SeqCst);
    }
    // SAFETY: the arguments are the caller's.
    unsafe { ffi::PMPI_Test(request, flag, status) }
}

/// Aborts with 99 if another thread is in `MPI_Test`.
#[unsafe(no_mangle)]
unsafe extern "C" fn MPI_Abort(ranks: ffi::MPI_Comm, status: c_int) -> c_int {
    // SAFETY: the communicator is the caller's.
    unsafe { ffi::PMPI_Abort(ranks, if IS_TESTING.load(SeqCst) { 99 } else { status }) }
}

#[test]
#[ignore = "needs Open MPI"]
fn mpi_abort_takes_its_turn_beside_a_collective_that_never_ends() {
    let (status, stderr) = job(2, || {
        let mpi = Arc::new(Mpi::init().unwrap());
        if mpi.rank() == 0 {
            DAWDLES.store(true, SeqCst);
            let reducer = Arc::clone(&mpi);
            std::thread::spawn(move || sum(&reducer, 1));
            while !IS_TESTING.load(SeqCst) {
                std::thread::yield_now();
            }
            mpi.abort(7);
        }
        std::thread::sleep(Duration::from_secs(600));
    });
    assert_eq!(status, Some(7), "{stderr}");
}
