//! Running any op line on seeded data.

use fastrand::Rng;
use polyblas_backend::{
    Access, Backend, Binding, Call, DType, Element, Layout, Operand, Outcome, Scalar, bf16, f16,
};

#[derive(Clone, Copy)]
pub enum Data {
    /// Every sum is exact, so every backend must agree to the bit.
    SmallIntegers,
    /// Every change in the order of a sum shows.
    Fractions,
}

trait Elements {
    fn bind(&mut self, offset: usize) -> Binding<'_>;
    fn values(&self) -> Vec<f64>;
}

impl<T: Element> Elements for Vec<T> {
    fn bind(&mut self, offset: usize) -> Binding<'_> {
        Binding::output(self, offset)
    }

    fn values(&self) -> Vec<f64> {
        self.iter().map(|value| value.widen().into()).collect()
    }
}

struct Blocks(Vec<u8>);

impl Elements for Blocks {
    fn bind(&mut self, offset: usize) -> Binding<'_> {
        Binding::output(&mut self.0, offset)
    }

    fn values(&self) -> Vec<f64> {
        self.0.iter().map(|&byte| byte.into()).collect()
    }
}

fn elements(operand: &Operand, data: Data, shift: usize, rng: &mut Rng) -> Box<dyn Elements> {
    fn typed<T: Element>(values: impl Iterator<Item = f64>) -> Box<dyn Elements> {
        Box::new(values.map(|value| T::narrow(Scalar::from_f64(value))).collect::<Vec<T>>())
    }
    if operand.dtype == DType::U8 {
        // Any two of these bytes are a finite scale.
        let bytes = std::iter::repeat_with(|| rng.u8(..0x40)).take(operand.layout.span());
        return Box::new(Blocks(std::iter::repeat_n(0, shift).chain(bytes).collect()));
    }
    let values = std::iter::repeat_with(|| match data {
        Data::SmallIntegers => rng.i8(-3..=3).into(),
        Data::Fractions => rng.f64() - 0.5,
    });
    let values = std::iter::repeat_n(0.0, shift).chain(values.take(operand.layout.span()));
    match operand.dtype {
        DType::F64 => typed::<f64>(values),
        DType::F16 => typed::<f16>(values),
        DType::Bf16 => typed::<bf16>(values),
        _ => typed::<f32>(values),
    }
}

/// What the call returns, and its outputs with their gaps. Operands start `shift` elements into their buffers.
pub fn run(call: &Call, backend: &dyn Backend, data: Data, shift: usize) -> (Outcome, Vec<f64>) {
    let (operands, mut rng) = (call.operands(), Rng::with_seed(7));
    let mut buffers: Vec<_> =
        operands.iter().map(|operand| elements(operand, data, shift, &mut rng)).collect();
    let bindings = buffers
        .iter_mut()
        .zip(&operands)
        .map(|(buffer, operand)| buffer.bind(shift + operand.layout.origin()));
    let outcome = call.run(&mut bindings.collect::<Vec<_>>(), &backend).unwrap();
    let outputs =
        buffers.iter().zip(&operands).filter(|(_, operand)| operand.access != Access::Read);
    (outcome, outputs.flat_map(|(buffer, _)| buffer.values().split_off(shift)).collect())
}
