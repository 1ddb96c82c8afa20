//! Values that are known when compiling, and the forms that are derived from them once for all plans.

use std::any::Any;
use std::fmt;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, Weak};

use crate::error::Result;
use crate::sync::unpoisoned;
use crate::tensor::{DType, Tensor, TensorType};

/// A constant of at most this many bytes is a literal. Any shape fits.
pub(super) const LITERAL_BYTES: usize = 128;

/// A weight, or the result of folding. Clones are the same constant, and two are equal only if they are clones.
#[derive(Clone)]
pub(crate) struct Constant(Arc<Inner>);

struct Inner {
    id: u64,
    storage: Storage,
    /// The half-precision weight that this one is widened from.
    half: Option<Constant>,
    derived: Mutex<Vec<DerivedForm>>,
    summaries: Mutex<Vec<Box<dyn Any + Send>>>,
}

enum Storage {
    /// Cheap to make anew for each program, so it is compared by value, never packed, and read with no lock.
    Literal(Tensor),
    Weight(TensorType, Box<Mutex<Elements>>),
    /// Another constant under a new shape. It has no elements of its own, so packing either one packs both.
    Reshaped(TensorType, Constant),
}

enum Elements {
    Plain(Tensor),
    /// A plan reads them as they are, so they are never packed or released.
    KeptPlain(Tensor),
    /// As a derived form, with a function that gives them back from that.
    Packed(Constant, Box<Unpack>),
    /// With the length of the chain of released constants that ends here, and a function that computes them again.
    Released(usize, Box<dyn Fn() -> Tensor + Send>),
}

type Unpack = dyn Fn(&Tensor) -> Tensor + Send;

struct DerivedForm {
    key: Box<dyn Any + Send>,
    form: Weak<Inner>,
}

impl Constant {
    pub fn new(tensor: Tensor) -> Self {
        if tensor.ty().bytes() <= LITERAL_BYTES {
            return Self::literal(tensor);
        }
        Self::with_storage(Storage::Weight(
            tensor.ty().clone(),
            Box::new(Mutex::new(Elements::Plain(tensor))),
        ))
    }

    /// A constant that is known by its values, whatever its size, as is a table that an operator fills in.
    pub(super) fn literal(tensor: Tensor) -> Self {
        Self::with_storage(Storage::Literal(tensor))
    }

    /// This half-precision weight as float32, which takes no memory unless a plan reads its elements as they are.
    pub(super) fn widened(&self) -> Self {
        let ty = self.ty().with_dtype(DType::F32);
        let widen = |half: &Tensor| half.cast(DType::F32).expect("there is memory to widen a weight");
        let elements = Elements::Packed(self.clone(), Box::new(widen));
        Self::with_parts(Storage::Weight(ty, Box::new(Mutex::new(elements))), Some(self.clone()))
    }

    /// The half-precision weight that it is widened from, which a kernel may read instead.
    pub fn as_half(&self) -> Option<&Self> {
        self.0.half.as_ref()
    }

    /// [That](Self::as_half), or else itself.
    pub fn as_stored(&self) -> &Self {
        self.as_half().unwrap_or(self)
    }

    fn with_storage(storage: Storage) -> Self {
        Self::with_parts(storage, None)
    }

    fn with_parts(storage: Storage, half: Option<Self>) -> Self {
        static NEXT_ID: AtomicU64 = AtomicU64::new(0);
        let id = NEXT_ID.fetch_add(1, Ordering::Relaxed);
        Self(Arc::new(Inner { id, storage, half, derived: Mutex::default(), summaries: Mutex::default() }))
    }

    /// A number that no other constant has had.
    pub fn id(&self) -> u64 {
        self.0.id
    }

    pub fn ty(&self) -> &TensorType {
        match &self.0.storage {
            Storage::Literal(tensor) => tensor.ty(),
            Storage::Weight(ty, _) | Storage::Reshaped(ty, _) => ty,
        }
    }

    /// The elements of a literal.
    pub fn as_literal(&self) -> Option<&Tensor> {
        if let Storage::Literal(tensor) = &self.0.storage { Some(tensor) } else { None }
    }

    /// The elements, in row-major order. This costs a copy once the constant is [packed](Self::keep_packed).
    pub fn values(&self) -> Tensor {
        let elements = match &self.0.storage {
            Storage::Literal(tensor) => return tensor.clone(),
            Storage::Reshaped(ty, source) => return reshaped(&source.values(), ty),
            Storage::Weight(_, elements) => &mut *unpoisoned(elements.lock()),
        };
        match elements {
            Elements::Plain(tensor) | Elements::KeptPlain(tensor) => tensor.clone(),
            Elements::Packed(form, unpack) => unpack(&form.values()),
            Elements::Released(_, compute) => {
                let tensor = compute();
                *elements = Elements::Plain(tensor.clone());
                tensor
            }
        }
    }

    /// The tensor that it keeps in memory: its values, their packed form, or an empty one if they were released.
    pub fn stored(&self) -> Tensor {
        match &self.0.storage {
            Storage::Literal(tensor) => tensor.clone(),
            Storage::Reshaped(_, source) => source.stored(),
            Storage::Weight(_, elements) => match &*unpoisoned(elements.lock()) {
                Elements::Plain(tensor) | Elements::KeptPlain(tensor) => tensor.clone(),
                Elements::Packed(form, _) => form.stored(),
                Elements::Released(..) => Tensor::vector(Vec::<f32>::new()).expect("an empty shape is valid"),
            },
        }
    }

    /// The form that `make` gives the values. It is made once for each `key`, for as long as anything holds it.
    pub fn derive<K: Any + Send + PartialEq>(
        &self,
        key: K,
        make: impl FnOnce(&K, &Tensor) -> Result<Tensor>,
    ) -> Result<Self> {
        self.derive_with(key, |key| make(key, &self.values()).map(Self::new))
    }

    /// [Derives](Self::derive) a form and [keeps only that](Self::keep_packed). `pack` may spoil values that it finds
    /// unshared, once it can no longer fail.
    pub fn repack<K: Any + Send + PartialEq>(
        &self,
        key: K,
        pack: impl FnOnce(&K, &mut Tensor) -> Result<Tensor>,
        unpack: impl Fn(&Tensor) -> Tensor + Send + 'static,
    ) -> Result<Self> {
        self.derive_with(key, |key| {
            if let Storage::Weight(_, elements) = &self.0.storage
                && let elements = &mut *unpoisoned(elements.lock())
                && let Elements::Plain(tensor) = elements
            {
                let form = Self::new(pack(key, tensor)?);
                *elements = Elements::Packed(form.clone(), Box::new(unpack));
                return Ok(form);
            }
            let form = Self::new(pack(key, &mut self.values())?);
            self.keep_packed(&form, unpack);
            Ok(form)
        })
    }

    /// Whether anything holds a form that was derived under `key`.
    pub fn has_derived<K: Any + PartialEq>(&self, key: &K) -> bool {
        find_form(&unpoisoned(self.0.derived.lock()), key).is_some()
    }

    fn derive_with<K: Any + Send + PartialEq>(
        &self,
        key: K,
        make: impl FnOnce(&K) -> Result<Self>,
    ) -> Result<Self> {
        // The lock is held while packing, so that two threads never both do it.
        let mut derived = unpoisoned(self.0.derived.lock());
        if let Some(form) = find_form(&derived, &key) {
            return Ok(form);
        }
        let form = make(&key)?;
        derived.retain(|known| known.form.strong_count() > 0);
        derived.push(DerivedForm { key: Box::new(key), form: Arc::downgrade(&form.0) });
        Ok(form)
    }

    /// What `make` finds out about the values. It is found once for each type `T`, and kept.
    pub fn summary<T: Any + Send + Clone>(&self, make: impl FnOnce(&Tensor) -> Result<T>) -> Result<T> {
        let mut summaries = unpoisoned(self.0.summaries.lock());
        if let Some(known) = summaries.iter().find_map(|known| known.downcast_ref::<T>()) {
            return Ok(known.clone());
        }
        let summary = make(&self.values())?;
        summaries.push(Box::new(summary.clone()));
        Ok(summary)
    }

    /// Keeps only a derived `form`, from which `unpack` gives back every bit of the values. A literal stays as it is,
    /// and so does a constant that is [kept plain](Self::keep_plain).
    pub fn keep_packed(&self, form: &Self, unpack: impl Fn(&Tensor) -> Tensor + Send + 'static) {
        let Storage::Weight(ty, elements) = &self.owner().0.storage else { return };
        let mut elements = unpoisoned(elements.lock());
        if !matches!(*elements, Elements::KeptPlain(_)) {
            let ty = ty.clone();
            *elements = Elements::Packed(form.clone(), Box::new(move |form| reshaped(&unpack(form), &ty)));
        }
    }

    /// Keeps the values as they are from now on, so that all who read them share one copy. Returns their bytes, which
    /// stay where they are for as long as the constant lives.
    pub fn keep_plain(&self) -> *const [u8] {
        let mut elements = match &self.0.storage {
            Storage::Literal(tensor) => return tensor.bytes(),
            Storage::Reshaped(_, source) => return source.keep_plain(),
            Storage::Weight(_, elements) => unpoisoned(elements.lock()),
        };
        let tensor = match &*elements {
            Elements::KeptPlain(tensor) => return tensor.bytes(),
            Elements::Plain(tensor) => tensor.clone(),
            Elements::Packed(form, unpack) => unpack(&form.values()),
            Elements::Released(_, compute) => compute(),
        };
        let bytes = std::ptr::from_ref(tensor.bytes());
        *elements = Elements::KeptPlain(tensor);
        bytes
    }

    /// Frees the elements, unless they are packed. If they are ever asked for, `compute` brings them back to stay, from
    /// `sources`. Those may be released too, so a long chain keeps some of its links, and never nests deeply.
    pub(super) fn release(&self, sources: &[Self], compute: impl Fn() -> Tensor + Send + 'static) {
        const CHAIN_LIMIT: usize = 32;
        let chain = 1 + sources.iter().map(Self::released_chain).max().unwrap_or(0);
        if let Storage::Weight(_, elements) = &self.0.storage
            && let elements @ Elements::Plain(_) = &mut *unpoisoned(elements.lock())
            && chain <= CHAIN_LIMIT
        {
            *elements = Elements::Released(chain, Box::new(compute));
        }
    }

    fn released_chain(&self) -> usize {
        let Storage::Weight(_, elements) = &self.owner().0.storage else { return 0 };
        if let Elements::Released(chain, _) = *unpoisoned(elements.lock()) { chain } else { 0 }
    }

    /// The same elements as a tensor of `ty`, which has as many.
    pub(super) fn reshaped(&self, ty: &TensorType) -> Self {
        match self.as_literal() {
            Some(tensor) => Self::literal(reshaped(tensor, ty)),
            None => Self::with_storage(Storage::Reshaped(ty.clone(), self.owner().clone())),
        }
    }

    /// The constant that holds the elements: this one, unless it is a reshape.
    pub fn owner(&self) -> &Self {
        if let Storage::Reshaped(_, source) = &self.0.storage { source } else { self }
    }

    /// Whether anything else holds a clone of it, or a form that was derived from it.
    pub(super) fn is_shared(&self) -> bool {
        if Arc::strong_count(&self.0) > 1 {
            return true;
        }
        let Storage::Weight(_, elements) = &self.0.storage else { return self.form_holders() > 0 };
        let is_packed = matches!(*unpoisoned(elements.lock()), Elements::Packed(..));
        self.form_holders() > usize::from(is_packed)
    }

    fn form_holders(&self) -> usize {
        unpoisoned(self.0.derived.lock()).iter().map(|known| known.form.strong_count()).sum()
    }
}

fn find_form<K: Any + PartialEq>(forms: &[DerivedForm], key: &K) -> Option<Constant> {
    forms.iter().find(|known| known.key.downcast_ref() == Some(key))?.form.upgrade().map(Constant)
}

fn reshaped(tensor: &Tensor, ty: &TensorType) -> Tensor {
    tensor.reshaped(ty.shape()).expect("a reshape keeps the number of elements")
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
