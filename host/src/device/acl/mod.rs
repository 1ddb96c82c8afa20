//! Huawei's Ascend cards.

mod driver;
mod offline;
mod replay;

use std::sync::Arc;

use anabranch_core::DeviceInfo;
use driver::{Card, Session};
pub use offline::OfflineModel;

use super::DeviceKind;
use super::accelerator::{DEFAULT_STREAMS, Runtime, Vendor, VendorKernels};
use super::backend::{BackendOptions, DeviceId, Properties};
use super::threads::{EVENT_LIMIT, STREAM_LIMIT};
use crate::compile::CompiledPlan;
use crate::error::Result;
use crate::targets::{Target, acl};

/// The streams that are not counted as ours: captures, copies and CANN's own operators take some.
const SPARE_STREAMS: usize = 40;

/// Of the driver's events, one of ours takes two, and queued work takes more.
const EVENTS_FOR_ONE: usize = 4;

pub(super) struct Ascend(Arc<Card>);

impl Ascend {
    /// Each card, of which there is at least one.
    pub fn open_all() -> Result<Vec<Result<Self>>> {
        let session = Session::start()?;
        Ok((0..session.devices()?).map(Self::open).collect())
    }

    pub fn open(ordinal: u32) -> Result<Self> {
        Card::open(ordinal).map(|card| Self(Arc::new(card)))
    }
}

impl Vendor for Ascend {
    fn runtime(&self) -> Arc<dyn Runtime> {
        Arc::clone(&self.0) as _
    }

    fn properties(&self) -> Result<Properties> {
        let [streams, events] = self.0.available()?;
        Ok(Properties {
            id: DeviceId::unique(),
            kind: DeviceKind::Ascend,
            name: format!("acl:{}", self.0.context.ordinal),
            description: self.0.description()?,
            default_streams: DEFAULT_STREAMS,
            stream_limit: STREAM_LIMIT.min(streams - SPARE_STREAMS.min(streams / 2)),
            event_limit: EVENT_LIMIT.min(events / EVENTS_FOR_ONE),
            in_flight_limit: 1,
        })
    }

    fn info(&self) -> &DeviceInfo {
        &self.0.info
    }

    fn target(&self, options: BackendOptions) -> Target {
        let card = Arc::clone(&self.0);
        Target::Acl(acl::Target {
            name: card.info.name().to_owned(),
            arithmetic: card.arithmetic(),
            allows_tf32: options.allows_tf32,
            workspace_bytes: Arc::new(move |call| card.workspace_bytes(call)),
        })
    }

    fn load(&self, plan: &CompiledPlan, options: BackendOptions) -> Result<Box<dyn VendorKernels>> {
        Ok(Box::new(replay::LoadedKernels::new(&self.0, plan, options)?))
    }
}
