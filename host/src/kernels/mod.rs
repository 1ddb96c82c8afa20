//! The tuned kernels, each written once over a portable SIMD interface. All work on `f32`, and images are
//! channels-last.

mod activation;
mod border;
mod dense;
mod normal;
mod output;
mod overlap;
mod pack;
mod patches;
mod product;
mod rows;
mod simd;
mod strided;
mod taps;
mod training;
mod window;
mod winograd;

pub(crate) use activation::Activate;
pub(crate) use border::Border;
pub(crate) use output::{Kernel, READ_LIMIT, Rows};
pub(crate) use overlap::OverlapAdd;
pub(crate) use pack::PanelLayout;
pub(crate) use patches::Patches;
pub(crate) use product::{Part, Product, TILE_ROWS};
pub(crate) use rows::{RowKernel, SumKernel};
pub(crate) use simd::Simd;
pub(crate) use strided::{Factor, StridedProduct};
pub(crate) use taps::{Taps, TapsKernel};
pub(crate) use training::{CrossEntropyGradient, UnaryGrad, UpdateKernel};
pub(crate) use window::{Combine, WindowKernel};
pub(crate) use winograd::{FilterTransform, Form, GRID_LIMIT, Guard, Winograd};
