//! The host's side of the kernels in `kernels/*.cu`: their parameters, and how work is laid out for them.
//!
//! The operands of one call must have matching shapes, as those of a descriptor do.

mod elementwise;
mod index;
mod pool;
mod reduce;

pub(crate) use elementwise::Finish;
pub(crate) use pool::channel_order;

#[cfg(test)]
pub(crate) const PARAMETER_SIZES: [(&str, usize); 22] = {
    let (map, reduce) = (size_of::<elementwise::Map>(), size_of::<reduce::Reduce>());
    let pooling = size_of::<pool::Pooling>();
    [
        ("fill", map),
        ("fill_packed", map),
        ("copy", map),
        ("copy_packed", map),
        ("expand", map),
        ("from_f32", map),
        ("from_f64", map),
        ("scal", map),
        ("scal_packed", map),
        ("axpy", map),
        ("axpy_packed", map),
        ("finish", map),
        ("transpose", size_of::<elementwise::Transpose>()),
        ("dot", reduce),
        ("dot_packed", reduce),
        ("stats", reduce),
        ("max_pool", pooling),
        ("avg_pool", pooling),
        ("max_pool_in_teams", pooling),
        ("avg_pool_in_teams", pooling),
        ("max_pool_backward", pooling),
        ("avg_pool_backward", pooling),
    ]
};
