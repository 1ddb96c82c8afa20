//! Training among several ranks, which here are threads. `host/tests` has the same over MPI.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Barrier, Mutex};

use anabranch::*;
use anabranch_tests::{digits, random};

use crate::support::*;

#[derive(Debug)]
struct Table {
    barrier: Barrier,
    offers: Mutex<Vec<Vec<u8>>>,
}

#[derive(Debug)]
struct Seat(usize, Arc<Table>);

impl Seat {
    /// What each rank has offered. Calls that do not match show as offers of different lengths.
    fn exchange(&self, offer: Vec<u8>) -> Result<Vec<Vec<u8>>, BoxedError> {
        self.1.offers.lock().unwrap()[self.0] = offer;
        self.1.barrier.wait();
        let all = self.1.offers.lock().unwrap().clone();
        self.1.barrier.wait();
        if all.iter().all(|offer| offer.len() == all[0].len()) { Ok(all) } else { Err("out of step".into()) }
    }
}

impl Communicator for Seat {
    fn rank(&self) -> usize {
        self.0
    }

    fn ranks(&self) -> usize {
        self.1.offers.lock().unwrap().len()
    }

    fn all_reduce(&self, values: &[f32], sums: &mut [f32]) -> Result<(), BoxedError> {
        let all = self.exchange(values.iter().flat_map(|value| value.to_ne_bytes()).collect())?;
        for (at, sum) in sums.iter_mut().enumerate() {
            *sum = all.iter().map(|offer| f32::from_ne_bytes(offer.as_chunks().0[at])).sum();
        }
        Ok(())
    }

    fn broadcast(&self, bytes: &mut [u8]) -> Result<(), BoxedError> {
        self.exchange(bytes.to_vec()).map(|all| bytes.copy_from_slice(&all[0]))
    }
}

/// Calls `train` on each rank, with its number and options that join it to the others.
fn on_ranks<T: Send>(ranks: usize, train: impl Fn(usize, TrainOptions) -> T + Sync) -> Vec<T> {
    let table = Arc::new(Table { barrier: Barrier::new(ranks), offers: Mutex::new(vec![Vec::new(); ranks]) });
    let rank = |number| train(number, TrainOptions::new().ranks(Arc::new(Seat(number, Arc::clone(&table)))));
    std::thread::scope(|scope| {
        let threads: Vec<_> = (0..ranks).map(|number| scope.spawn(move || rank(number))).collect();
        threads.into_iter().map(|thread| thread.join().unwrap()).collect()
    })
}

fn batches(samples: usize, batch: usize, epochs: u64) -> Batches {
    let label = Tensor::from_fn([samples], |sample| sample as i64 % 10).unwrap();
    let data = Dataset::new([("image", random(&[samples, 1, 8, 8], 1)), ("label", label)].into());
    data.unwrap().batches(batch, epochs, Some(3)).unwrap()
}

fn recipe(rate: f64) -> Recipe {
    Recipe::new(Loss::CrossEntropy, Optimizer::sgd(rate, 0.9).unwrap())
}

fn on(device: Device, streams: usize) -> CompileOptions {
    CompileOptions::new().device(device).streams(streams)
}

#[test]
fn ranks_reach_the_weights_of_one_however_the_batches_divide() {
    let model = digits(1).0;
    // The last batches give a rank its usual number of samples, fewer, and none.
    for (ranks, samples, batch, streams) in [(2, 47, 16, 1), (3, 41, 8, 2), (3, 20, 2, 1), (5, 23, 12, 3)] {
        let alone = TrainOptions::new().compile(on(Device::cpu(), 1)).random_weights(0);
        let expected = model.train(&recipe(0.01), batches(samples, batch, 2), alone).unwrap();
        let all = on_ranks(ranks, |rank, options| {
            let device =
                if rank == 1 { Simulation::new().seed(ranks as u64).start().device() } else { Device::cpu() };
            let options = options.compile(on(device, streams)).random_weights(rank as u64);
            model.train(&recipe(0.01), batches(samples, batch, 2), options).unwrap()
        });
        for trained in all {
            assert_eq!(trained.steps(), expected.steps());
            assert!((trained.loss().unwrap() - expected.loss().unwrap()).abs() < 1e-5);
            for ((name, actual), (_, expected)) in
                trained.model().weights().iter().zip(expected.model().weights().iter())
            {
                let is_close =
                    actual.to_f64().iter().zip(expected.to_f64()).all(|(a, b)| (a - b).abs() < 1e-5);
                assert!(is_close, "{name} on {ranks} ranks");
            }
        }
    }
}

#[test]
fn a_stop_on_one_rank_ends_all_at_the_same_step_with_the_same_bits() {
    let all = on_ranks(3, |rank, options| {
        let stop = Arc::new(AtomicBool::new(false));
        let options =
            options.compile(on(Device::cpu(), 2)).sink_size(3 + rank as u32).stop_when(Arc::clone(&stop));
        let options = options
            .on_progress(move |progress| stop.store(rank == 2 && progress.steps > 4, Ordering::Relaxed));
        digits(1).0.train(&recipe(0.01), batches(64, 8, 100), options).unwrap()
    });
    for trained in &all {
        assert!(matches!(trained.end(), End::Stopped));
        assert_eq!((trained.steps(), trained.model().weights()), (6, all[0].model().weights()));
    }
}

#[test]
fn ranks_that_differ_all_say_in_what() {
    for subject in ["the optimiser", "the model", "the data", "the number of batches"] {
        let outcomes = on_ranks(3, |rank, options| {
            let differs = |own: &str| rank == 2 && own == subject;
            let activation = Node::new("LeakyRelu", &["h"], &["y"])
                .attribute("alpha", if differs("the model") { 0.2 } else { 0.1 });
            let model = ModelBuilder::new(20).input(
                "image",
                DType::F32,
                [Dim::from("n"), 1.into(), 8.into(), 8.into()],
            );
            let model =
                model.weight("w", random(&[64, 10], 0)).node(Node::new("Flatten", &["image"], &["x"]));
            let model =
                model.node(Node::new("MatMul", &["x", "w"], &["h"])).node(activation).output("y").build()?;
            let batches = batches(
                16 + usize::from(differs("the data")),
                8,
                1 + u64::from(differs("the number of batches")),
            );
            let (recipe, options) =
                (recipe(if differs("the optimiser") { 0.2 } else { 0.1 }), options.data_id(&batches.id()));
            model.train(&recipe, batches, options)
        });
        outcomes
            .into_iter()
            .for_each(|outcome| assert_refused(outcome, ErrorKind::Invalid, &["rank 2 and rank 0", subject]));
    }
}

#[test]
fn ranks_notice_another_large_constant() {
    let outcomes = on_ranks(2, |rank, options| {
        let model = ModelBuilder::new(20)
            .input("image", DType::F32, [Dim::from("n"), 1.into(), 8.into(), 8.into()])
            .weight("w", random(&[64, 10], 0))
            .node(Node::new("Constant", &[], &["mask"]).attribute("value", random(&[64, 10], rank as u64)))
            .node(Node::new("Mul", &["w", "mask"], &["masked"]))
            .node(Node::new("Flatten", &["image"], &["x"]))
            .node(Node::new("MatMul", &["x", "masked"], &["y"]));
        model.output("y").build()?.train(&recipe(0.1), batches(16, 8, 1), options)
    });
    outcomes.into_iter().for_each(|outcome| assert_refused(outcome, ErrorKind::Invalid, &["the model"]));
}

#[test]
fn reductions_keep_their_order_on_a_stream_of_their_own_and_overlap_the_backward_pass() {
    let mut model =
        ModelBuilder::new(20).input("image", DType::F32, [Dim::from("n"), 1.into(), 8.into(), 8.into()]);
    model = model.node(Node::new("Flatten", &["image"], &["t0"]));
    for (layer, sizes) in [64, 128, 128, 128, 10].windows(2).enumerate() {
        let [x, w, h, y] =
            [("t", 0), ("w", 0), ("h", 0), ("t", 1)].map(|(name, ahead)| format!("{name}{}", layer + ahead));
        model = model
            .weight(&w, random(sizes, layer as u64))
            .node(Node::new("MatMul", &[&x, &w], &[&h]).named(&format!("layer {layer}")));
        model = model.node(Node::new("Tanh", &[&h], &[&y]));
    }
    let model = model.output("t4").build().unwrap();
    let traces = on_ranks(2, |rank, options| {
        let options = options.compile(on(Simulation::new().seed(rank as u64).start().device(), 1));
        model
            .train(&recipe(0.01), batches(256, 256, 1), options.trace(TracePoints::new()))
            .unwrap()
            .trace()
            .unwrap()
            .to_json()
    });
    for trace in traces {
        let trace: serde_json::Value = serde_json::from_str(&trace).unwrap();
        let spans = |word: &str| {
            let events = trace["traceEvents"].as_array().unwrap().iter();
            let events =
                events.filter(|event| event["ph"] == "X" && event["name"].as_str().unwrap().contains(word));
            Vec::from_iter(
                events.map(|event| ["tid", "ts", "dur"].map(|field| event[field].as_f64().unwrap())),
            )
        };
        let reductions: Vec<_> =
            (1..=4).map(|number| spans(&format!("all-reduce bucket {number}"))[0]).collect();
        assert!(reductions.is_sorted() && reductions.iter().all(|[stream, ..]| *stream == 1.0));
        for [_, start, length] in &reductions[..3] {
            let overlaps = |&[stream, from, time]: &[f64; 3]| {
                stream == 0.0 && from < start + length && *start < from + time
            };
            assert!(spans("gradient").iter().any(overlaps), "nothing runs beside the reduction at {start}");
        }
    }
}
