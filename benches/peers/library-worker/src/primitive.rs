//! oneDNN's primitives through its C interface. Everything that a call needs, its scratchpad
//! included, is made beforehand and held.

use std::ffi::{CStr, c_char, c_int};
use std::ptr::{self, null_mut};

use anyhow::{Result, ensure};
use harness::{Activation, Conv, ConvPass, Declined, Pool, PoolKind, Runner, Type};

use crate::{Owned, Raw, Symbols, repeat_bound};

const UNIMPLEMENTED: c_int = 3;
const CPU_ENGINE: c_int = 1;
const IN_ORDER_STREAM: c_int = 1;
const USER_SCRATCHPAD: c_int = 1;
const DIRECT_CONVOLUTION: c_int = 1;
const FORWARD_TRAINING: c_int = 64;
const FORWARD_INFERENCE: c_int = 96;
const QUERY_IMPLEMENTATION: c_int = 8;
const QUERY_ARGUMENT_LAYOUT: c_int = 255;
/// In place of an address: oneDNN allocates the memory.
const ALLOCATE: Raw = ptr::without_provenance_mut(usize::MAX);

/// `dnnl_dims_t`.
type Dims = [i64; 12];

fn dims(sizes: impl AsRef<[usize]>) -> Dims {
    std::array::from_fn(|axis| sizes.as_ref().get(axis).map_or(0, |&size| size as i64))
}

fn type_code(ty: Type) -> c_int {
    match ty {
        Type::F16 => 1,
        Type::Bf16 => 2,
        Type::F32 => 3,
        Type::F64 => 7,
    }
}

/// `dnnl_format_tag_t`.
#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Format {
    /// Whichever the primitive prefers.
    Any = 1,
    /// `nChw16c`.
    BlocksOf16 = 78,
    /// `nChw8c`.
    BlocksOf8 = 102,
}

/// A memory descriptor.
#[derive(Clone, Copy)]
pub struct Layout(Raw);

#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Memory(Raw);

/// A primitive descriptor.
#[derive(Clone, Copy)]
pub struct Descriptor(Raw);

#[derive(Clone, Copy)]
#[repr(i32)]
pub enum Argument {
    Source = 1,
    Result = 17,
    Weights = 33,
    Workspace = 64,
    Scratchpad = 80,
    SourceGradient = 129,
    ResultGradient = 145,
    WeightsGradient = 161,
}

#[repr(C)]
struct Binding(Argument, Memory);

pub enum Direction {
    Inference,
    Training,
    /// The gradient of this training pass.
    Backward(Descriptor),
}

/// Makes oneDNN's objects, and owns them: the handles that it gives out last as long as it does.
pub struct Builder {
    library: Symbols,
    owned: Owned,
    engine: Raw,
    stream: Raw,
}

/// Calls `dnnl_$name`, whose argument types are those given here, and checks its status.
macro_rules! dnnl {
    ($builder:ident, $name:literal, $($argument:expr => $type:ty),*) => {{
        let name = concat!("dnnl_", $name);
        // SAFETY: each use has the signature in dnnl.h, and passes handles that the builder owns.
        let status = unsafe {
            $builder.library.get::<unsafe extern "C" fn($($type),*) -> c_int>(name)?($($argument),*)
        };
        ensure!(status != UNIMPLEMENTED, Declined("it does not implement the case on this CPU"));
        ensure!(status == 0, "{name} gave status {status}");
    }};
}

/// Calls a constructor, whose first argument takes the new `$class`, and keeps that.
macro_rules! create {
    ($builder:ident, $class:literal, $name:literal $(, $argument:expr => $type:ty)*) => {{
        let mut object: Raw = null_mut();
        dnnl!($builder, $name, &mut object => &mut Raw $(, $argument => $type)*);
        // SAFETY: the object is new, and each class has a destructor that takes just the object.
        unsafe { $builder.owned.keep($builder.library, object, concat!("dnnl_", $class, "_destroy")) }?
    }};
}

impl Builder {
    pub fn new(library: Symbols) -> Result<Self> {
        let mut new =
            Self { library, owned: Owned::default(), engine: null_mut(), stream: null_mut() };
        new.engine = create!(new, "engine", "engine_create", CPU_ENGINE => c_int, 0 => usize);
        new.stream =
            create!(new, "stream", "stream_create", new.engine => Raw, IN_ORDER_STREAM => c_int);
        Ok(new)
    }

    pub fn strided<Sizes: AsRef<[usize]>>(
        &mut self,
        shape: Sizes,
        strides: Sizes,
        ty: Type,
    ) -> Result<Layout> {
        Ok(Layout(create!(self, "memory_desc", "memory_desc_create_with_strides",
            shape.as_ref().len() as c_int => c_int, &dims(shape) => &Dims, type_code(ty) => c_int, &dims(strides) => &Dims)))
    }

    pub fn formatted(
        &mut self,
        shape: impl AsRef<[usize]>,
        format: Format,
        ty: Type,
    ) -> Result<Layout> {
        Ok(Layout(create!(self, "memory_desc", "memory_desc_create_with_tag",
            shape.as_ref().len() as c_int => c_int, &dims(shape) => &Dims, type_code(ty) => c_int, format => Format)))
    }

    pub fn are_equal(&self, a: Layout, b: Layout) -> Result<bool> {
        // SAFETY: the signature in dnnl.h; `self` owns both layouts.
        Ok(unsafe {
            let equal: unsafe extern "C" fn(Raw, Raw) -> c_int =
                self.library.get("dnnl_memory_desc_equal")?;
            equal(a.0, b.0) != 0
        })
    }

    /// The layout in which a primitive takes an argument.
    pub fn layout(&self, descriptor: Descriptor, argument: Argument) -> Result<Layout> {
        // SAFETY: the signature in dnnl.h. The result belongs to the descriptor, which `self` owns.
        Ok(Layout(unsafe {
            let query: unsafe extern "C" fn(Raw, c_int, Argument) -> Raw =
                self.library.get("dnnl_primitive_desc_query_md")?;
            query(descriptor.0, QUERY_ARGUMENT_LAYOUT, argument)
        }))
    }

    /// The name of the code that oneDNN chose.
    pub fn implementation(&self, descriptor: Descriptor) -> Result<String> {
        let mut name = ptr::null();
        dnnl!(self, "primitive_desc_query", descriptor.0 => Raw, QUERY_IMPLEMENTATION => c_int,
            0 => c_int, &mut name => &mut *const c_char);
        // SAFETY: the query succeeded, so `name` is a C string of the descriptor.
        Ok(unsafe { CStr::from_ptr(name) }.to_string_lossy().into())
    }

    /// Binds an operand in the arena, which stays mapped for as long as any runner lives.
    pub fn memory(&mut self, layout: Layout, operand: &mut [u8]) -> Result<Memory> {
        self.memory_at(layout, operand.as_mut_ptr().cast())
    }

    /// Allocates an argument of a primitive.
    pub fn own_memory(&mut self, descriptor: Descriptor, argument: Argument) -> Result<Memory> {
        self.memory_at(self.layout(descriptor, argument)?, ALLOCATE)
    }

    fn memory_at(&mut self, layout: Layout, address: Raw) -> Result<Memory> {
        Ok(Memory(create!(self, "memory", "memory_create",
            layout.0 => Raw, self.engine => Raw, address => Raw)))
    }

    fn attributes(&mut self) -> Result<Raw> {
        let attributes = create!(self, "primitive_attr", "primitive_attr_create");
        dnnl!(self, "primitive_attr_set_scratchpad_mode", attributes => Raw, USER_SCRATCHPAD => c_int);
        Ok(attributes)
    }

    pub fn matmul(&mut self, [a, b, c]: [Layout; 3], accumulate: bool) -> Result<Descriptor> {
        let attributes = self.attributes()?;
        if accumulate {
            let sum = create!(self, "post_ops", "post_ops_create");
            dnnl!(self, "post_ops_append_sum", sum => Raw, 1.0 => f32, 0 => i32, 0 => c_int);
            dnnl!(self, "primitive_attr_set_post_ops", attributes => Raw, sum => Raw);
        }
        Ok(Descriptor(create!(self, "primitive_desc", "matmul_primitive_desc_create",
            self.engine => Raw, a.0 => Raw, b.0 => Raw, null_mut() => Raw, c.0 => Raw, attributes => Raw)))
    }

    pub fn reorder(&mut self, from: Layout, to: Layout) -> Result<Descriptor> {
        let attributes = self.attributes()?;
        Ok(Descriptor(create!(self, "primitive_desc", "reorder_primitive_desc_create",
            from.0 => Raw, self.engine => Raw, to.0 => Raw, self.engine => Raw, attributes => Raw)))
    }

    pub fn pooling(
        &mut self,
        direction: Direction,
        pool: &Pool,
        end_pad: [usize; 2],
        [x, y]: [Layout; 2],
    ) -> Result<Descriptor> {
        let attributes = self.attributes()?;
        let algorithm = match pool.kind {
            PoolKind::Max => 0x1ff,
            PoolKind::AvgIncludePad => 0x2ff,
            PoolKind::AvgExcludePad => 0x3ff,
        };
        // oneDNN counts dilation from 0.
        let [stride, kernel, dilation, start, end] =
            &[[pool.stride; 2], [pool.kernel; 2], [0; 2], [pool.pad; 2], end_pad].map(dims);
        let propagation = match direction {
            Direction::Inference => FORWARD_INFERENCE,
            Direction::Training => FORWARD_TRAINING,
            Direction::Backward(forward) => {
                return Ok(Descriptor(
                    create!(self, "primitive_desc", "pooling_backward_primitive_desc_create",
                    self.engine => Raw, algorithm => c_int, x.0 => Raw, y.0 => Raw,
                    stride => &Dims, kernel => &Dims, dilation => &Dims, start => &Dims, end => &Dims,
                    forward.0 => Raw, attributes => Raw),
                ));
            }
        };
        Ok(Descriptor(create!(self, "primitive_desc", "pooling_forward_primitive_desc_create",
            self.engine => Raw, propagation => c_int, algorithm => c_int, x.0 => Raw, y.0 => Raw,
            stride => &Dims, kernel => &Dims, dilation => &Dims, start => &Dims, end => &Dims,
            attributes => Raw)))
    }

    /// The layouts are those of x, w and y, or of their gradients.
    pub fn convolution(&mut self, conv: &Conv, [x, w, y]: [Layout; 3]) -> Result<Descriptor> {
        let attributes = self.attributes()?;
        let [stride, gaps, pad] =
            &[conv.stride, conv.dilation - 1, conv.pad].map(|size| dims([size; 2]));
        // No bias, and no forward primitive as a hint.
        let none: Raw = null_mut();
        Ok(Descriptor(match conv.pass {
            ConvPass::Forward => {
                create!(self, "primitive_desc", "convolution_forward_primitive_desc_create",
                self.engine => Raw, FORWARD_INFERENCE => c_int, DIRECT_CONVOLUTION => c_int,
                x.0 => Raw, w.0 => Raw, none => Raw, y.0 => Raw,
                stride => &Dims, gaps => &Dims, pad => &Dims, pad => &Dims, attributes => Raw)
            }
            ConvPass::BackwardData => {
                create!(self, "primitive_desc", "convolution_backward_data_primitive_desc_create",
                self.engine => Raw, DIRECT_CONVOLUTION => c_int, x.0 => Raw, w.0 => Raw, y.0 => Raw,
                stride => &Dims, gaps => &Dims, pad => &Dims, pad => &Dims, none => Raw, attributes => Raw)
            }
            ConvPass::BackwardWeights => {
                create!(self, "primitive_desc", "convolution_backward_weights_primitive_desc_create",
                self.engine => Raw, DIRECT_CONVOLUTION => c_int, x.0 => Raw, w.0 => Raw, none => Raw, y.0 => Raw,
                stride => &Dims, gaps => &Dims, pad => &Dims, pad => &Dims, none => Raw, attributes => Raw)
            }
        }))
    }

    pub fn eltwise(&mut self, activation: Activation, layout: Layout) -> Result<Descriptor> {
        let attributes = self.attributes()?;
        let (algorithm, alpha) = match activation {
            Activation::Relu => (0x20, 0.0),
            Activation::GeluTanh => (0x2b, 0.0),
            Activation::Silu => (0x2c, 1.0),
            Activation::Gelu => (0x31, 0.0),
        };
        Ok(Descriptor(create!(self, "primitive_desc", "eltwise_forward_primitive_desc_create",
            self.engine => Raw, FORWARD_INFERENCE => c_int, algorithm => c_int, layout.0 => Raw, layout.0 => Raw,
            alpha => f32, 0.0 => f32, attributes => Raw)))
    }

    /// Runs a primitive now.
    pub fn run(&mut self, descriptor: Descriptor, arguments: &[(Argument, Memory)]) -> Result<()> {
        let call = self.bind(descriptor, arguments)?;
        self.execute(&call)
    }

    pub fn runner(
        mut self,
        descriptor: Descriptor,
        arguments: &[(Argument, Memory)],
    ) -> Result<Runner<'static>> {
        let call = self.bind(descriptor, arguments)?;
        Ok(self.runner_of(vec![call]))
    }

    pub fn runner_of(self, calls: Vec<Call>) -> Runner<'static> {
        repeat_bound(move || calls.iter().try_for_each(|call| self.execute(call)))
    }

    pub fn bind(
        &mut self,
        descriptor: Descriptor,
        arguments: &[(Argument, Memory)],
    ) -> Result<Call> {
        let scratchpad = (Argument::Scratchpad, self.own_memory(descriptor, Argument::Scratchpad)?);
        let bindings = arguments.iter().copied().chain([scratchpad]);
        Ok(Call {
            primitive: create!(self, "primitive", "primitive_create", descriptor.0 => Raw),
            bindings: bindings.map(|(argument, memory)| Binding(argument, memory)).collect(),
            // SAFETY: the signature in dnnl.h.
            execute: unsafe { self.library.get("dnnl_primitive_execute") }?,
        })
    }

    /// On OpenMP's threads a primitive has finished when this returns.
    pub fn execute(&self, Call { primitive, bindings, execute }: &Call) -> Result<()> {
        // SAFETY: `self` owns the primitive and its memories, which have the layouts that it was made for.
        let status =
            unsafe { execute(*primitive, self.stream, bindings.len() as c_int, bindings.as_ptr()) };
        ensure!(status == 0, "dnnl_primitive_execute gave status {status}");
        Ok(())
    }
}

pub struct Call {
    primitive: Raw,
    bindings: Vec<Binding>,
    execute: unsafe extern "C" fn(Raw, Raw, c_int, *const Binding) -> c_int,
}
