//! The arguments of an MKL call, by the names of its signature.

use polyblas::{MatLayout, VecLayout};

use crate::logs::record::{Fault, integer};
use crate::output::quoted;

/// The values of a list up to its `closer`, and the text after it. Values such as `(nil)` and `{3,13}` stay whole.
pub fn split_list(text: &str, closer: char) -> Option<(Vec<&str>, &str)> {
    let (mut values, mut start, mut depth) = (Vec::with_capacity(18), 0, 0u32);
    for (at, c) in text.char_indices() {
        match c {
            '(' | '{' => depth += 1,
            ')' | '}' if depth > 0 => depth -= 1,
            c if depth == 0 && (c == ',' || c == closer) => {
                values.push(text[start..at].trim());
                start = at + 1;
                if c == closer {
                    return Some((values, &text[start..]));
                }
            }
            _ => {}
        }
    }
    None
}

/// Linux prints `0x7f3a` or `(nil)`, and Windows a fixed number of bare digits.
pub fn is_address(text: &str) -> bool {
    let is_hex = |digits: &str| digits.bytes().all(|byte| byte.is_ascii_hexdigit());
    text == "(nil)"
        || text.strip_prefix("0x").is_some_and(is_hex)
        || matches!(text.len(), 8 | 16) && is_hex(text)
}

pub struct Arguments<'a> {
    names: &'static [&'static str],
    values: &'a [&'a str],
}

impl<'a> Arguments<'a> {
    pub fn new(names: &'static [&'static str], values: &'a [&'a str]) -> Result<Self, Fault> {
        if values.len() != names.len() {
            return Err(Fault::malformed(format!(
                "it has {} arguments, but takes {}: {}",
                values.len(),
                names.len(),
                names.join(", ")
            )));
        }
        Ok(Self { names, values })
    }

    pub fn get(&self, name: &str) -> Option<&'a str> {
        let at = self.names.iter().position(|known| *known == name)?;
        Some(self.values[at])
    }

    fn text(&self, name: &str) -> &'a str {
        self.get(name).unwrap_or_default()
    }

    pub fn size(&self, name: &str) -> Result<usize, Fault> {
        integer(name, self.text(name))
    }

    pub fn signed(&self, name: &str) -> Result<isize, Fault> {
        integer(name, self.text(name))
    }

    /// To level 1 of BLAS, a negative length is an empty vector.
    pub fn vector_len(&self) -> Result<usize, Fault> {
        Ok(self.signed("n")?.max(0).unsigned_abs())
    }

    pub fn is_transposed(&self, name: &str) -> Result<bool, Fault> {
        match self.text(name) {
            "N" | "n" => Ok(false),
            "T" | "t" | "C" | "c" => Ok(true),
            other => Err(Fault::malformed(format!("{name} is {}, not N, T or C", quoted(other)))),
        }
    }

    /// The value of alpha or beta, unless the log has only its address.
    pub fn scalar(&self, name: &str) -> Result<Option<f64>, Fault> {
        let text = self.text(name);
        if is_address(text) {
            return Ok(None);
        }
        text.parse().map(Some).map_err(|_| {
            Fault::malformed(format!(
                "{name} is {}, which is neither an address nor a number",
                quoted(text)
            ))
        })
    }

    /// The column-major matrix that has `[rows, cols]` after the optional transposition.
    pub fn matrix(
        &self,
        ld_name: &str,
        [rows, cols]: [usize; 2],
        is_transposed: bool,
    ) -> Result<MatLayout, Fault> {
        if is_transposed {
            return Ok(self.matrix(ld_name, [cols, rows], false)?.t());
        }
        let ld = self.signed(ld_name)?;
        if !usize::try_from(ld).is_ok_and(|ld| ld >= rows) {
            return Err(Fault::malformed(format!(
                "{ld_name} is {ld}, less than the {rows} elements of a column"
            )));
        }
        Ok(MatLayout::new([rows, cols], [1, ld])?)
    }

    /// A vector, as a matrix of one row.
    pub fn row(&self, inc_name: &str, len: usize) -> Result<MatLayout, Fault> {
        Ok(VecLayout::new(len, self.signed(inc_name)?)?.into())
    }

    /// `one`, repeated as the routine's strided or grouped batch asks, if it has one.
    pub fn batched(&self, one: MatLayout, stride_name: &str) -> Result<MatLayout, Fault> {
        if self.get("batch_size").is_some() {
            Ok(one.batched(self.size("batch_size")?, self.signed(stride_name)?)?)
        } else if self.get("group_size").is_some() {
            let extent = |len: usize, stride: isize| (len as isize).saturating_mul(stride);
            let stride =
                extent(one.rows(), one.row_stride()).max(extent(one.cols(), one.col_stride()));
            Ok(one.batched(self.size("group_size")?, stride.max(1))?)
        } else {
            Ok(one)
        }
    }
}
