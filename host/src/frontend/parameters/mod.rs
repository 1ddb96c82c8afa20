//! Which of a model's weights are parameters.
//!
//! ONNX has only constants, and exporters merge, fold and drop those freely. [`Model::restored`] undoes that as far as
//! the file tells, and records a [`Doubt`] where it does not.

mod annotations;
mod pytorch;
mod sharing;
mod usage;
mod verdicts;
mod version_1;

use std::sync::Arc;

pub(crate) use annotations::{Annotations, Doubt, Kind, NodeRule, Role};
pub(crate) use pytorch::ExportedProgram;
pub(crate) use usage::VIEWS;
pub(crate) use verdicts::{Verdict, default_verdicts};

use super::Model;

/// What is known of where a model's weights came from.
#[derive(Clone, Debug, Default)]
pub(crate) struct Provenance {
    /// False for a model that was built in Rust, where nothing merges or folds weights behind their author's back.
    pub is_from_file: bool,
    /// The metadata of PyTorch's exporter, until restoring turns it into annotations.
    pub exported: Option<Arc<ExportedProgram>>,
    pub annotations: Arc<Annotations>,
    pub is_restored: bool,
}

impl Model {
    /// An equivalent model that has one weight for each parameter.
    pub(crate) fn restored(&self) -> Self {
        let mut model = self.clone();
        if std::mem::replace(&mut model.provenance.is_restored, true) {
            return model;
        }
        if let Some(exported) = model.provenance.exported.take() {
            model.provenance.annotations = Arc::new(pytorch::restore(&mut model, &exported));
        } else {
            sharing::restore(&mut model);
        }
        model
    }

    pub(crate) fn annotations_mut(&mut self) -> &mut Annotations {
        Arc::make_mut(&mut self.provenance.annotations)
    }
}
