//! An executable's plans: the latest, and a bounded number for other shapes, all on one copy of the weights.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use super::CompileOptions;
use super::demand::Demand;
use super::fetches::Fetches;
use super::signature::Given;
use super::sink::Ending;
use super::state::State;
use super::variant::Variant;
use crate::compile::draft::{Draft, halving};
use crate::device::Device;
use crate::error::{Context, Result, ensure, invalid};
use crate::frontend::{Bindings, Model};
use crate::lower::{Code, Home};
use crate::plan::first_that_fits;
use crate::tensor::{Tensor, TensorType, Tensors};

pub(super) struct Plans {
    /// The most recently used comes first.
    variants: Vec<Variant>,
    /// What further plans are made from, if there can be any.
    model: Option<Model>,
    pub options: CompileOptions,
    pub device: Device,
    pub ending: Ending,
    streams: usize,
    constants: Constants,
    /// For the inputs and outputs that the plans hold.
    demand: Demand,
    /// How many plans have been made.
    pub made: u64,
}

impl Plans {
    /// Also returns the types of the pairs.
    pub fn new(
        device: Device,
        draft: Draft,
        model: Option<Model>,
        options: CompileOptions,
    ) -> Result<(Self, Vec<TensorType>)> {
        let mut plans = Self {
            variants: Vec::new(),
            model,
            options,
            device,
            ending: Ending::default(),
            streams: draft.streams,
            constants: Constants::default(),
            demand: Demand::new(),
            made: 0,
        };
        let is_attached = plans.options.sink.as_ref().is_some_and(|sink| sink.adds_kernels());
        let types = plans.add(draft, is_attached, None)?;
        Ok((plans, types))
    }

    pub fn latest(&self) -> &Variant {
        &self.variants[0]
    }

    pub fn latest_mut(&mut self) -> &mut Variant {
        &mut self.variants[0]
    }

    pub fn len(&self) -> usize {
        self.variants.len()
    }

    pub fn constant_bytes(&self) -> u64 {
        self.constants.bytes()
    }

    pub fn output_bytes(&self) -> u64 {
        self.latest().output_bytes + self.variants[1..].iter().map(Variant::result_bytes).sum::<u64>()
    }

    pub fn staging_bytes(&self) -> u64 {
        self.variants.iter().map(|variant| variant.loaded.staging_bytes()).sum()
    }

    /// Notes that the latest plan has run, and frees the inputs and outputs of far larger ones that no longer do.
    pub fn release_idle(&mut self) {
        let [latest, others @ ..] = &mut self.variants[..] else { return };
        let Some(largest) = others.iter().map(Variant::held_bytes).max() else { return };
        if let Some(limit) = self.demand.note(latest.held_bytes(), largest) {
            others.iter_mut().filter(|variant| variant.held_bytes() > limit).for_each(Variant::release);
        }
    }

    /// Makes the plan for these inputs the latest, compiling it if need be.
    pub fn select(&mut self, given: Given<'_>, is_launch: bool, state: &State) -> Result<()> {
        let is_attached = is_launch && self.variants.iter().any(|variant| variant.is_attached);
        if self.promote(given, is_attached) {
            return Ok(());
        }
        let Some(model) = self.model.as_ref().filter(|_| !is_attached) else {
            let only = || invalid!("the only plan uses its sink's queues and arrays, so launch it instead");
            let candidate = self.variants.iter().find(|variant| variant.is_attached == is_attached);
            return candidate.ok_or_else(only)?.signature.check_inputs(given);
        };
        let bindings = self.bindings(model, given, state)?;
        let streams = self.streams.min(self.device.available_streams() + self.spare_streams()).max(1);
        let model = model.clone();
        first_that_fits(halving(streams), |streams| {
            let draft = Draft::lower(&model, &bindings, &self.options, &self.device, streams)?;
            self.add(draft, false, Some(state)).map(drop).context(|| "planning for other inputs")
        })
    }

    /// Makes the plan for these inputs the latest, if there is one already.
    pub fn promote(&mut self, given: Given<'_>, is_attached: bool) -> bool {
        let fits = |variant: &Variant| variant.is_attached == is_attached && variant.signature.accepts(given);
        self.variants.iter().position(fits).inspect(|&at| self.variants[..=at].rotate_right(1)).is_some()
    }

    fn bindings(&self, model: &Model, given: Given<'_>, state: &State) -> Result<Bindings> {
        let constants = self.options.bindings.constants.clone();
        let mut examples: Tensors =
            state.types().map(|(name, ty)| Ok((name, Tensor::zeros(ty)?))).collect::<Result<_>>()?;
        let names = model.inputs().iter().map(|input| &input.name);
        let names: Vec<_> =
            names.filter(|name| constants.get(name).or(examples.get(name)).is_none()).collect();
        given.check_names(names.iter().copied())?;
        for (position, name) in names.into_iter().enumerate() {
            let usual =
                self.latest().signature.inputs.iter().find(|(other, _)| other == name).map(|(_, ty)| ty);
            examples.insert(
                name,
                given.get(position, name).expect("the names were checked").example(name, usual)?,
            );
        }
        Ok(Bindings { dims: Vec::new(), examples, constants, ..self.options.bindings })
    }

    /// The position of the plan that has gone unused for longest, if one may be dropped.
    fn stalest(&self) -> Option<usize> {
        self.variants.iter().rposition(|variant| !variant.is_attached).filter(|&position| position > 0)
    }

    fn spare_streams(&self) -> usize {
        self.variants
            .iter()
            .skip(1)
            .filter(|variant| !variant.is_attached)
            .map(|variant| variant.plan.streams())
            .sum()
    }

    fn add(&mut self, mut draft: Draft, is_attached: bool, state: Option<&State>) -> Result<Vec<TensorType>> {
        let sink = self.options.sink.as_ref();
        let attached = sink.filter(|_| is_attached);
        attached.map_or(Ok(()), |sink| sink.add_collectors(&mut draft, &self.device))?;
        let types = draft.pair(&self.options.pairs)?;
        ensure!(
            state.is_none_or(|state| state.types().map(|(_, ty)| ty).eq(&types)),
            "the state would have other shapes"
        );
        attached.map_or(Ok(()), |sink| sink.add_fetch(&mut draft, &self.device, &self.ending))?;
        let steps = sink.filter(|sink| sink.adds_kernels() == is_attached).map_or(1, |sink| sink.size);
        let (plan, mut code, signature) = draft.plan(&self.device, steps, &self.options)?;

        self.constants.share(&mut code, self.model.is_some());
        while let Some(stalest) = self.stalest().filter(|_| plan.streams() > self.device.available_streams())
        {
            self.variants.remove(stalest);
        }
        let feed = attached.and_then(|sink| sink.feed.as_ref()).map(|(queue, _)| queue);
        let fetches = Fetches::watch(&plan, &mut code, feed, &self.ending);
        let tuning = self.options.tuning;
        self.variants
            .insert(0, Variant::load(&self.device, plan, code, tuning, signature, fetches, is_attached)?);
        while let Some(stalest) =
            self.stalest().filter(|_| self.variants.len() - 1 > self.options.further_plans)
        {
            self.variants.remove(stalest);
        }
        self.made += 1;
        Ok(types)
    }
}

/// The constants that the plans use, by their length and first bytes.
#[derive(Default)]
struct Constants(HashMap<(usize, Vec<u8>), Vec<Weak<Home>>>);

impl Constants {
    const KEY_BYTES: usize = 32;

    /// Swaps each constant for an equal one that is already held, if `may_repeat`.
    fn share(&mut self, code: &mut Code, may_repeat: bool) {
        self.0.retain(|_, homes| {
            homes.retain(|home| home.strong_count() > 0);
            !homes.is_empty()
        });
        for home in &mut code.homes {
            let Some(bytes) = home.constant_bytes() else { continue };
            let alike =
                self.0.entry((bytes.len(), bytes[..bytes.len().min(Self::KEY_BYTES)].to_vec())).or_default();
            let is_equal = |other: &Arc<Home>| other.is_like(home) && other.constant_bytes() == Some(bytes);
            let equal = alike.iter().filter(|_| may_repeat).filter_map(Weak::upgrade).find(is_equal);
            let own = std::mem::replace(home, Home::Arena);
            *home = Home::Shared(equal.unwrap_or_else(|| {
                let own = Arc::new(own);
                alike.push(Arc::downgrade(&own));
                own
            }));
        }
    }

    fn bytes(&self) -> u64 {
        let held = self
            .0
            .iter()
            .map(|(&(len, _), homes)| len * homes.iter().filter(|home| home.strong_count() > 0).count());
        held.sum::<usize>() as u64
    }
}
