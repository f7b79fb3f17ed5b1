//! The host's side of the kernels in `kernels/*.cu`: their parameters, and how work is laid out for them.
//!
//! The operands of one call must have matching shapes, as those of a descriptor do.

mod blocks;
mod direct;
mod elementwise;
mod epilogue;
mod index;
mod pool;
mod reduce;
mod rows;
mod tile;
mod unfold;

pub(crate) use blocks::Weights;
pub(crate) use epilogue::Epilogue;
pub(crate) use pool::{channel_order, gcd_and_inverse};
pub(crate) use unfold::{Tile, Unfolded, Windows};

#[cfg(test)]
pub(crate) const PARAMETER_SIZES: [(&str, usize); 30] = {
    let (map, reduce) = (size_of::<elementwise::Map>(), size_of::<reduce::Reduce>());
    let pooling = size_of::<pool::Pooling>();
    let (transfer, direct) = (size_of::<tile::Transfer>(), size_of::<direct::Direct>());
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
        ("activate", map),
        ("activate_packed", map),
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
        ("gather_tile", transfer),
        ("scatter_tile", transfer),
        ("direct", direct),
        ("add_shares", direct),
        ("softmax", size_of::<rows::Rows>()),
        ("normalise", size_of::<rows::Rows>()),
    ]
};

#[cfg(test)]
pub(crate) const F32_PARAMETER_SIZES: [(&str, usize); 2] = [
    ("widen_blocks", size_of::<blocks::Widening>()),
    ("multiply_blocks", size_of::<blocks::FewRows>()),
];
