//! Values that are known when compiling, and the forms that are made from them once for all plans.

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::error::Result;
use crate::sync::unpoisoned;
use crate::tensor::{Tensor, TensorType};

/// A weight, or the result of folding. Clones are the same constant, and two are equal only if they are clones.
#[derive(Clone)]
pub(crate) struct Constant(Arc<Inner>);

struct Inner {
    id: u64,
    ty: TensorType,
    storage: Mutex<Storage>,
    /// The forms that were [derived](Constant::derive) from it, by their keys.
    derived: Mutex<Vec<(Box<dyn Any + Send>, Weak<Inner>)>>,
}

struct Storage {
    tensor: Tensor,
    /// Set if `tensor` is a packed form, to get the values back from it.
    unpack: Option<Box<Unpack>>,
}

type Unpack = dyn Fn(&Tensor) -> Tensor + Send;

impl Constant {
    pub fn new(tensor: Tensor) -> Self {
        static CONSTANTS: AtomicU64 = AtomicU64::new(0);
        Self(Arc::new(Inner {
            id: CONSTANTS.fetch_add(1, Ordering::Relaxed),
            ty: tensor.ty().clone(),
            storage: Mutex::new(Storage { tensor, unpack: None }),
            derived: Mutex::default(),
        }))
    }

    /// A number that no other constant has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn ty(&self) -> &TensorType {
        &self.0.ty
    }

    /// Whether it has no clone.
    pub fn is_unshared(&self) -> bool {
        Arc::strong_count(&self.0) == 1
    }

    /// The elements, in row-major order. This costs a copy once the constant is [packed](Self::keep_packed).
    pub fn values(&self) -> Tensor {
        let Storage { tensor, unpack } = &*unpoisoned(self.0.storage.lock());
        unpack.as_ref().map_or_else(|| tensor.clone(), |unpack| unpack(tensor))
    }

    /// The tensor that it keeps in memory: its values or their packed form.
    pub fn stored(&self) -> Tensor {
        unpoisoned(self.0.storage.lock()).tensor.clone()
    }

    /// The form that `make` gives the values. It is made once for each `key`, for as long as anything holds it.
    pub fn derive<K: Any + Send + PartialEq>(
        &self,
        key: K,
        make: impl FnOnce(&K, &Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        // The lock is held while packing, so that two threads never both do it.
        let mut derived = unpoisoned(self.0.derived.lock());
        let known = derived.iter().find(|(other, _)| other.downcast_ref() == Some(&key));
        if let Some(form) = known.and_then(|(_, form)| form.upgrade()) {
            return Ok(Self(form));
        }
        let form = Self::new(make(&key, &self.values())?);
        derived.retain(|(_, form)| form.strong_count() > 0);
        derived.push((Box::new(key), Arc::downgrade(&form.0)));
        Ok(form)
    }

    /// Keeps only `packed`, from which `unpack` gives back every bit of the values.
    pub fn keep_packed(&self, packed: Tensor, unpack: impl Fn(&Tensor) -> Tensor + Send + 'static) {
        *unpoisoned(self.0.storage.lock()) = Storage { tensor: packed, unpack: Some(Box::new(unpack)) };
    }
}

impl From<Tensor> for Constant {
    fn from(tensor: Tensor) -> Self {
        Self::new(tensor)
    }
}

impl PartialEq for Constant {
    fn eq(&self, other: &Self) -> bool {
        self.id() == other.id()
    }
}

impl fmt::Debug for Constant {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "Constant({})", self.ty())
    }
}
