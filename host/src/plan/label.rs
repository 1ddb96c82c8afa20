//! What a kernel or a buffer is called.

use std::fmt;
use std::sync::Arc;

/// The parts of a name, which are joined only when someone reads it.
#[derive(Clone, Debug)]
pub(crate) struct Label {
    pub stem: Arc<str>,
    /// Says what part of the stem's work this is, as `" weights"` does.
    pub suffix: &'static str,
    /// For a tile, its number from 0 and the count of its operator's tiles.
    pub tile: Option<[u16; 2]>,
}

impl Label {
    pub fn new(stem: impl Into<Arc<str>>, suffix: &'static str) -> Self {
        Self { stem: stem.into(), suffix, tile: None }
    }
}

impl<S: AsRef<str> + ?Sized> From<&S> for Label {
    fn from(name: &S) -> Self {
        Self::new(name.as_ref(), "")
    }
}

impl fmt::Display for Label {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}{}", self.stem, self.suffix)?;
        match self.tile {
            Some([number, count]) if count > 1 => write!(f, " [{}/{count}]", number + 1),
            _ => Ok(()),
        }
    }
}
