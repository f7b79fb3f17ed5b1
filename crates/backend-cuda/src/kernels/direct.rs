//! Launches of the kernels in `direct.cu`.

use polyblas_backend::{DType, Layout, MatLayout, Result};

use super::epilogue::{ActivationArgument, Epilogue};
use super::index::{Divisor, LANES, Strided, Walk};
use super::unfold::{Unfolded, UnfoldedArgument};
use crate::runtime::{Entry, Session, THREADS, Width};

/// A shorter sum is not worth a second launch.
const FEWEST_SHARED_TERMS: usize = 128;

#[repr(C)]
pub(super) struct Direct {
    /// The patches, the weights and the output.
    operands: [UnfoldedArgument; 3],
    threads: Walk,
    rows: i64,
    depth: i64,
    channels: i64,
    sets: i64,
    shares: i64,
    columns: Divisor,
    partials: u64,
    bias: Strided,
    beta: f64,
    activation: ActivationArgument,
    channels_last: u32,
    unused: u32,
}

impl Session<'_> {
    /// Computes an [`Unfolded::product`], whose sums are `scalar`s and may have no terms.
    pub fn direct_product(
        &mut self,
        operands: [Unfolded<'_>; 3],
        scalar: DType,
        Epilogue { beta, bias, activation }: Epilogue<'_>,
    ) -> Result<()> {
        let [patches, _, output] = &operands;
        let ([groups, rows, columns], [_, _, depth]) = (output.shape(), patches.shape());
        let sizes = operands.iter().flat_map(Unfolded::sizes);
        let width = Width::holding(sizes.chain(bias.map(|bias| bias.layout().span())));
        let entry = Entry { name: "direct", dtype: output.tensor.float()?, width };

        let sets = (groups * columns).div_ceil(LANES);
        let cells = rows * sets;
        let shares = match depth < FEWEST_SHARED_TERMS {
            true => 1,
            // One thread adds a cell's shares, so near the root of the depth they take as long as the shares' sums.
            false => {
                let room = self.most_scratch_elements(scalar) / LANES;
                let threads = room.min(self.resident_blocks(entry)? * THREADS);
                (threads / cells).clamp(1, 2 * depth.isqrt())
            }
        };
        let channels_last = if depth == 0 { output } else { patches }.is_channels_last();
        let walk = |shares| match channels_last {
            true => Walk::over([shares, rows, sets]),
            false => Walk::over([sets, rows, shares]),
        };
        let mut parameters = Direct {
            operands: operands.each_ref().map(Unfolded::argument),
            threads: walk(shares),
            rows: rows as i64,
            depth: depth as i64,
            channels: (groups * columns) as i64,
            sets: sets as i64,
            shares: shares as i64,
            columns: Divisor::new(columns),
            partials: match shares {
                1 => 0,
                _ => self.scratch(scalar, MatLayout::row_major(shares * LANES, cells)?)?.address(),
            },
            bias: bias.map(Strided::from).unwrap_or_default(),
            beta,
            activation: activation.into(),
            channels_last: channels_last.into(),
            unused: 0,
        };
        // SAFETY: the kernel takes a `Direct`, skips the padding, and writes either the output or each partial once.
        unsafe { self.launch(entry, (cells * shares).div_ceil(THREADS), &parameters) }?;
        if shares == 1 {
            return Ok(());
        }
        parameters.threads = walk(1);
        // SAFETY: this one takes a `Direct` too, and reads those partials.
        unsafe {
            self.launch(Entry { name: "add_shares", ..entry }, cells.div_ceil(THREADS), &parameters)
        }
    }
}
