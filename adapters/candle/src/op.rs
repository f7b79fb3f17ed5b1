//! How an op of polyblas becomes a custom op of candle.

use std::sync::Arc;

use candle_core::backend::BackendStorage;
use candle_core::{
    Context, CpuStorage, CustomOp1, CustomOp2, CustomOp3, DType, Error, Layout, Result, Shape,
    Tensor, Var, WithDType,
};
use polyblas::backend::MAX_RANK;
use polyblas::{
    Element, Engine, Factor, PackedQuantised, Storage, TensorMut, TensorRef, Uninit, bf16, f16,
};

use crate::{engine, fallback, with_engine};

/// A layer's path in its `VarBuilder`, for the trace and the guard.
pub(crate) type Label = Option<Arc<str>>;

pub(crate) fn label(name: impl Into<Arc<str>>) -> Label {
    Some(name.into()).filter(|name| !name.is_empty())
}

/// An element type of both libraries.
pub(crate) trait Real: Element + WithDType {
    /// Quantised weights as a factor, which only `f32` has.
    fn quantised(_: &PackedQuantised) -> Option<Factor<'_, Self>> {
        None
    }

    fn scalar(value: f64) -> <Self as Element>::Scalar {
        polyblas::Scalar::from_f64(value)
    }
}

impl Real for f32 {
    fn quantised(weights: &PackedQuantised) -> Option<Factor<'_, Self>> {
        Some(weights.into())
    }
}
impl Real for f64 {}
impl Real for f16 {}
impl Real for bf16 {}

/// Evaluates `$body` with `$real` standing for a type that [`obstacle`] has admitted.
macro_rules! with_real {
    ($dtype:expr, |$real:ident| $body:expr) => {
        $crate::op::with_real!(@ $dtype, $real, $body, F32 f32, F64 f64, F16 polyblas::f16, BF16 polyblas::bf16)
    };
    (@ $dtype:expr, $real:ident, $body:expr, $($name:ident $type:ty),*) => {
        match $dtype {
            $(candle_core::DType::$name => {
                type $real = $type;
                $body
            })*
            other => Err(candle_core::Error::UnsupportedDTypeForOp(other, "polyblas")),
        }
    };
}
pub(crate) use with_real;

/// A function of one to three tensors of one type.
pub(crate) trait Op: Send + Sync + Sized + 'static {
    fn name(&self) -> &'static str;

    /// The shape of the result.
    fn shape(&self, inputs: &[&Tensor]) -> Result<Shape> {
        Ok(inputs[0].shape().clone())
    }

    /// Overwrites `y`.
    fn run<T: Real>(
        &self,
        engine: &Engine,
        inputs: &[TensorRef<'_, T>],
        y: TensorMut<'_, T>,
    ) -> polyblas::Result<()>;

    /// The same in candle's ops.
    fn by_candle(&self, inputs: &[&Tensor]) -> Result<Tensor>;

    /// The gradient of each input that candle tracks. By default it is that of [`Self::by_candle`].
    fn gradients(&self, inputs: &[&Tensor], dy: &Tensor) -> Result<Vec<Option<Tensor>>> {
        let leaves = inputs
            .iter()
            .map(|input| Var::from_tensor(&input.detach()))
            .collect::<Result<Vec<_>>>()?;
        let y = self.by_candle(&Vec::from_iter(leaves.iter().map(Var::as_tensor)))?;
        let mut gradients = (y * dy.detach())?.backward()?;
        let lacking = || Error::BackwardNotSupported { op: self.name() };
        leaves.iter().map(|leaf| gradients.remove(leaf).map(Some).ok_or_else(lacking)).collect()
    }

    /// Runs it on polyblas if that can take the inputs, and otherwise on candle.
    fn apply(self, label: &Label, inputs: &[&Tensor]) -> Result<Tensor> {
        let engine = labelled_engine(label)?;
        if let Some(reason) = obstacle(inputs) {
            return fallback::run(&engine, self.name(), reason, || self.by_candle(inputs));
        }
        let shape = self.shape(inputs).with_context(|| whereabouts(self.name(), &engine))?;
        let custom = Custom { op: self, engine, shape };
        match *inputs {
            [a, b, c] => a.apply_op3(b, c, custom),
            [a, b] => a.apply_op2(b, custom),
            _ => inputs[0].apply_op1(custom),
        }
    }
}

pub(crate) fn labelled_engine(label: &Label) -> Result<Engine> {
    engine()
        .map(|engine| label.as_ref().map(|label| engine.labelled(label.clone())).unwrap_or(engine))
}

/// Why polyblas cannot take these tensors.
pub(crate) fn obstacle(inputs: &[&Tensor]) -> Option<String> {
    inputs.iter().find_map(|input| {
        let (dtype, device) = (input.dtype(), input.device());
        if !matches!(dtype, DType::F32 | DType::F64 | DType::F16 | DType::BF16) {
            Some(format!("polyblas does not compute on {}", dtype.as_str()))
        } else if device.is_metal() {
            Some("polyblas has no backend for Metal".into())
        } else if device.is_cuda() && !cfg!(feature = "cuda") {
            Some("polyblas-candle was built without its `cuda` feature".into())
        } else {
            (input.rank() > MAX_RANK).then(|| format!("polyblas takes at most {MAX_RANK} axes"))
        }
    })
}

fn whereabouts(op: &str, engine: &Engine) -> String {
    format!(
        "polyblas: {op}{}",
        engine.label().map(|label| format!(" in {label}")).unwrap_or_default()
    )
}

/// An input's gradient, if candle tracks it.
pub(crate) fn if_tracked(
    input: &Tensor,
    gradient: impl FnOnce() -> Result<Tensor>,
) -> Result<Option<Tensor>> {
    input.track_op().then(gradient).transpose()
}

/// The elements that `layout` addresses in `storage`.
pub(crate) fn view<'a, T>(
    storage: &'a (impl Storage<T> + ?Sized),
    layout: &Layout,
) -> polyblas::Result<TensorRef<'a, T>> {
    let mut strides = [0; MAX_RANK];
    strides.iter_mut().zip(layout.stride()).for_each(|(to, &stride)| *to = stride as isize);
    TensorRef::strided(
        storage,
        layout.start_offset(),
        layout.dims(),
        &strides[..layout.dims().len()],
    )
}

pub(crate) struct Custom<O> {
    pub op: O,
    pub engine: Engine,
    pub shape: Shape,
}

impl<O: Op> Custom<O> {
    /// One of polyblas's results as candle's.
    pub fn adopted<R>(&self, result: polyblas::Result<R>) -> Result<R> {
        result.with_context(|| whereabouts(self.op.name(), &self.engine))
    }

    /// The elements of the result. Broadcasting lets small inputs ask for any number.
    pub fn len(&self) -> usize {
        self.shape.dims().iter().fold(1, |len, &dim| dim.saturating_mul(len))
    }

    fn on_cpu(&self, inputs: &[(&CpuStorage, &Layout)]) -> Result<(CpuStorage, Shape)> {
        with_real!(inputs[0].0.dtype(), |T| {
            let views = inputs
                .iter()
                .map(|(storage, layout)| self.adopted(view(storage.as_slice::<T>()?, layout)));
            let (views, mut y) =
                (views.collect::<Result<Vec<_>>>()?, self.adopted(Uninit::vec(self.len()))?);
            self.adopted(
                TensorMut::dense(&mut y, self.shape.dims())
                    .and_then(|y| self.op.run(&self.engine, &views, y)),
            )?;
            Ok((T::to_cpu_storage_owned(y.finish()), self.shape.clone()))
        })
    }

    fn backward<const N: usize>(
        &self,
        inputs: [&Tensor; N],
        dy: &Tensor,
    ) -> Result<[Option<Tensor>; N]> {
        let mut gradients =
            with_engine(&self.engine, || self.op.gradients(&inputs, dy))?.into_iter();
        Ok(inputs.map(|_| gradients.next().flatten()))
    }
}

/// Implements candle's trait for ops of so many inputs.
macro_rules! custom_op {
    ($trait:ident, $($input:ident $layout:ident),* => $gradients:ty) => {
        impl<O: Op> $trait for Custom<O> {
            fn name(&self) -> &'static str {
                self.op.name()
            }

            fn cpu_fwd(&self, $($input: &CpuStorage, $layout: &Layout),*) -> Result<(CpuStorage, Shape)> {
                self.on_cpu(&[$(($input, $layout)),*])
            }

            #[cfg(feature = "cuda")]
            fn cuda_fwd(&self, $($input: &candle_core::CudaStorage, $layout: &Layout),*) -> Result<(candle_core::CudaStorage, Shape)> {
                self.on_cuda(&[$(($input, $layout)),*])
            }

            fn bwd(&self, $($input: &Tensor,)* _: &Tensor, dy: &Tensor) -> Result<$gradients> {
                self.backward([$($input),*], dy).map(|[$($input),*]| ($($input),*))
            }
        }
    };
}
custom_op!(CustomOp1, a a_layout => Option<Tensor>);
custom_op!(CustomOp2, a a_layout, b b_layout => (Option<Tensor>, Option<Tensor>));
custom_op!(CustomOp3, a a_layout, b b_layout, c c_layout => (Option<Tensor>, Option<Tensor>, Option<Tensor>));
