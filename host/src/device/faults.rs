//! Fails each driver call in turn, on the simulator and on the CPU, and looks for what is left behind.

use std::sync::atomic::{AtomicIsize, AtomicU64, Ordering};
use std::sync::{Arc, mpsc};
use std::time::Duration;

use super::backend::{Progress, *};
use super::cpu::Cpu;
use super::work::{Work, WorkKind, WorkLabel, WorkName};
use crate::compile::LinkedPlan;
use crate::device::Reservation;
use crate::error::failure;
use crate::targets::Target;
use crate::*;

/// Uses every service, and leaves at the first error with work still queued.
fn scenario(device: &Device) -> Result<()> {
    device.info()?;
    let (x, producer, consumer) =
        (device.upload(&Tensor::scalar(1))?, device.create_stream()?, device.copy_stream()?);
    let (start, end) =
        (device.create_event_with(EventFlags::TIMING)?, device.create_event_with(EventFlags::TIMING)?);
    let (array, queue) =
        (TensorArray::growable(device, x.ty())?, TensorQueue::new(device, &[x.ty().clone()], 2)?);
    let (log, called) = mpsc::channel();

    consumer.wait(&start)?;
    consumer.callback(move |outcome| _ = log.send(outcome))?;
    producer.record(&start)?;
    for index in 0..3 {
        producer.upload(&Tensor::scalar(index as i32), &x)?;
        queue.put(&producer, &[&x], None)?;
        array.write(&consumer, index, &queue.pop(&consumer, None)?[0])?;
    }
    queue.put(&producer, &[&x], None)?;
    queue.pop_to_host(None)?;
    consumer.record(&end)?;
    end.elapsed_since(&start)?;
    called.try_recv().expect("the callback came before the record")?;
    assert_eq!(producer.read(&array.stack(&producer)?)?.values::<i32>()?, [0, 1, 2]);
    device.launch("fail", [], [], |[], []| Err("on purpose".into()))?;
    device.default_stream()?.recover()?;
    while !producer.is_done()? {}
    x.write(&Tensor::scalar(5))?;

    let mut graph = KernelGraphBuilder::new();
    let buffers = [
        graph.input("x", x.ty()),
        graph.feature("a", x.ty()),
        graph.feature("b", x.ty()),
        graph.output("y", x.ty()),
    ];
    for (stream, pair) in buffers.windows(2).enumerate() {
        graph.pin(Some(stream as u32));
        graph.kernel("pass", 1, [pair[0]], [pair[1]], |[from], [to]| {
            to.values::<i32>()?.copy_from_slice(from.values()?);
            Ok(())
        });
    }
    let inputs = Tensors::from([("x", x.read()?)]);
    let mut executable = graph.compile(&CompileOptions::new().device(device.clone()))?;
    assert_eq!(executable.run(&inputs)?.get("y"), inputs.get("x"));
    device.sync_all(Duration::from_secs(100))?;
    producer.destroy().and(device.destroy_all_events())
}

fn assert_clean(device: &Device) {
    _ = device.destroy_all_streams();
    let tables = device.tables();
    assert_eq!(
        [tables.streams.len(), tables.streams.busy(), tables.events.len(), tables.containers.len()],
        [0; 4]
    );
}

#[test]
fn no_failure_of_the_simulators_driver_leaks_or_hangs() {
    for seed in 0..4 {
        let (simulation, mut failures) = (Simulation::new().seed(seed), 0);
        let clean = simulation.start();
        scenario(&clean.device()).unwrap();
        for call in 0..clean.calls() {
            for simulator in [simulation.fail_call(call).start(), simulation.lose_device_at(call).start()] {
                if let Err(error) = scenario(&simulator.device()) {
                    assert_eq!(error.kind(), ErrorKind::Device, "call {call}: {error}");
                    failures += 1;
                }
                assert_clean(&simulator.device());
                assert_eq!(simulator.census(), Census::default(), "seed {seed}, call {call}");
            }
        }
        assert!(failures > clean.calls(), "only calls in drops may fail unreported");
    }
}

#[test]
fn no_failure_of_the_cpus_driver_leaks_or_hangs() {
    for failing in 0.. {
        let (calls, live) = (AtomicU64::new(0), AtomicIsize::new(0));
        let faulty = Arc::new(Faulty { cpu: Cpu::detect(), failing, calls, live, threads: Arc::new(()) });
        let device = Device::new(Arc::clone(&faulty) as _);
        let outcome = scenario(&device);
        assert_clean(&device);
        assert_eq!(
            (faulty.live.load(Ordering::Relaxed), Arc::strong_count(&faulty.threads)),
            (0, 1),
            "call {failing}"
        );
        if faulty.calls.load(Ordering::Relaxed) <= failing {
            outcome.unwrap();
            assert!(failing > 80);
            return;
        }
    }
}

/// The CPU, but for one call.
struct Faulty {
    cpu: Cpu,
    failing: u64,
    calls: AtomicU64,
    live: AtomicIsize,
    /// Each stream's thread keeps a clone until it has ended.
    threads: Arc<()>,
}

impl Faulty {
    fn cpu(&self) -> Result<&Cpu> {
        let is_failing = self.calls.fetch_add(1, Ordering::Relaxed) == self.failing;
        if is_failing { Err(failure!(Device, "injected")) } else { Ok(&self.cpu) }
    }

    fn count<H>(&self, made: Result<H>) -> Result<H> {
        made.inspect(|_| _ = self.live.fetch_add(1, Ordering::Relaxed))
    }

    /// A release happens even if its call is the one to fail.
    fn release(&self, release: impl FnOnce(&Cpu) -> Result<()>) -> Result<()> {
        self.live.fetch_sub(1, Ordering::Relaxed);
        self.cpu().map(drop).and(release(&self.cpu))
    }
}

macro_rules! forward {
    ($self:ident => $cpu:expr; $($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        fn $name(&$self, $($argument: $type),*) -> $result {
            $cpu.$name($($argument),*)
        }
    )*};
}

impl Backend for Faulty {
    forward! { self => self.cpu; properties() -> &Properties; }

    forward! { self => self.cpu()?;
        info() -> Result<DeviceInfo>;
        target(options: BackendOptions) -> Result<Target>;
        load(streams: &mut Reservation, plan: LinkedPlan, options: BackendOptions) -> Result<Box<dyn PlanRunner>>;
    }

    fn streams(&self) -> &dyn Streams {
        self
    }

    fn allocate(&self, bytes: usize) -> Result<MemoryHandle> {
        self.count(self.cpu()?.allocate(bytes))
    }

    fn free(&self, memory: MemoryHandle) -> Result<()> {
        self.release(|cpu| cpu.free(memory))
    }
}

impl Streams for Faulty {
    forward! { self => self.cpu.streams(); now() -> Duration; }

    forward! { self => self.cpu()?.streams();
        drain(stream: StreamHandle) -> Result<()>;
        submit(stream: StreamHandle, label: WorkLabel, request: Request) -> Result<()>;
        sync_stream(stream: StreamHandle, wait: Wait) -> Result<Progress>;
        sync_event(event: EventHandle, wait: Wait) -> Result<Progress>;
        elapsed(start: EventHandle, end: EventHandle) -> Result<Option<Duration>>;
        clear_failure(stream: StreamHandle) -> Result<()>;
    }

    fn create_stream(&self, priority: i32, flags: StreamFlags) -> Result<StreamHandle> {
        thread_local!(static TOKEN: std::cell::Cell<Option<Arc<()>>> = const { std::cell::Cell::new(None) });
        let stream = self.count(self.cpu()?.streams().create_stream(priority, flags))?;
        let token = Arc::clone(&self.threads);
        let keep_token = Request::Work(Work::bare(WorkKind::Callback(Box::new(|_| TOKEN.set(Some(token))))));
        self.cpu
            .streams()
            .submit(stream, WorkLabel::new(WorkName::Plain(""), None), keep_token)
            .map(|()| stream)
    }

    fn destroy_stream(&self, stream: StreamHandle) -> Result<()> {
        self.release(|cpu| cpu.streams().destroy_stream(stream))
    }

    fn create_event(&self, flags: EventFlags) -> Result<EventHandle> {
        self.count(self.cpu()?.streams().create_event(flags))
    }

    fn destroy_event(&self, event: EventHandle) -> Result<()> {
        self.release(|cpu| cpu.streams().destroy_event(event))
    }
}
