//! Matrix products, through cuBLAS.

use std::ptr::null_mut;
use std::sync::Arc;

use cudarc::cublas::sys::{cublasContext, cublasMath_t, cublasOperation_t};

use super::api::foreign;
use super::graph::CAPTURES;
use super::{Gpu, Handle};
use crate::device::accelerator::Stream;
use crate::error::Result;
use crate::sync::unpoisoned;
use crate::targets::cuda::{Gemm, MatrixStack};

macro_rules! cublas {
    ($gpu:expr, $name:ident $arguments:tt) => {{
        let cublas = &$gpu.libraries.cublas;
        let status = $gpu.in_context(|| foreign!(cublas, cublas::$name $arguments));
        status.and_then(|status| cublas.check(stringify!($name), status))
    }};
}

fn operation(factor: MatrixStack) -> cublasOperation_t {
    if factor.is_transposed { cublasOperation_t::CUBLAS_OP_T } else { cublasOperation_t::CUBLAS_OP_N }
}

pub(in crate::device) struct Blas {
    gpu: Arc<Gpu>,
    handle: Handle<cublasContext>,
}

impl Blas {
    pub fn new(gpu: &Arc<Gpu>, allows_tf32: bool) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the pointer is to a local.
        unsafe { cublas!(gpu, cublasCreate_v2(&mut handle)) }?;
        let this = Self { gpu: Arc::clone(gpu), handle: Handle(handle) };
        let mode = if allows_tf32 {
            cublasMath_t::CUBLAS_TF32_TENSOR_OP_MATH
        } else {
            cublasMath_t::CUBLAS_DEFAULT_MATH
        };
        // SAFETY: the handle is alive.
        unsafe { cublas!(gpu, cublasSetMathMode(handle, mode)) }.map(|()| this)
    }

    /// Takes the addresses of the factors, the workspace and the result.
    ///
    /// # Safety
    ///
    /// As much at each as `gemm` describes is [lent](Stream#lending-memory).
    pub unsafe fn gemm(&mut self, stream: &Stream, gemm: &Gemm, addresses: &[u64]) -> Result<()> {
        let Gemm { count, rows: n, columns: m, depth: k, left, right, workspace_bytes } = *gemm;
        let [b, a, workspace, c] =
            [0, 1, 2, 3].map(|at| std::ptr::without_provenance_mut::<f32>(addresses[at] as usize));
        let (gpu, handle) = (&self.gpu, self.handle.0);
        // cuBLAS is column-major, so it is asked for the transpose: the right factor's times the left's.
        let (first, second, lda, ldb) = (operation(right), operation(left), right.pitch, left.pitch);
        // SAFETY: the scalars are read before each call returns, and the caller lends the rest.
        unsafe {
            // Setting the stream discards the workspace, and without one a captured product allocates.
            cublas!(gpu, cublasSetStream_v2(handle, stream.raw.ptr()))?;
            cublas!(gpu, cublasSetWorkspace_v2(handle, workspace.cast(), workspace_bytes))?;
            if count == 1 {
                return cublas!(
                    gpu,
                    cublasSgemm_v2(handle, first, second, m, n, k, &1.0, a, lda, b, ldb, &0.0, c, m)
                );
            }
            let (sa, sb, sc) = (right.stride, left.stride, i64::from(m) * i64::from(n));
            cublas!(
                gpu,
                cublasSgemmStridedBatched(
                    handle, first, second, m, n, k, &1.0, a, lda, sa, b, ldb, sb, &0.0, c, m, sc, count
                )
            )
        }
    }
}

impl Drop for Blas {
    fn drop(&mut self) {
        // Destroying a handle waits for the whole device.
        let _alone = unpoisoned(CAPTURES.write());
        // SAFETY: this is its last use.
        _ = unsafe { cublas!(self.gpu, cublasDestroy_v2(self.handle.0)) };
    }
}
