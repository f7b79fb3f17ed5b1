//! The BLAS routines that can be replayed, and the calls that stand for them.

use polyblas::backend::{Axpy, CopyOp, Dot, Scal};
use polyblas::{Call, DType, Layout, MatLayout, VecLayout};

use super::arguments::{Arguments, is_address, split_list};
use crate::logs::record::{Fault, Product, ProductTypes, Record};

#[derive(Clone, Copy, PartialEq, Eq)]
enum Family {
    Gemm,
    GemmGroups,
    Gemv,
    Dot,
    Elementwise(Elementwise),
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Elementwise {
    Copy,
    Scal,
    Axpy,
}

type Signature = (&'static str, Family, &'static [&'static str]);

#[rustfmt::skip]
const SIGNATURES: [Signature; 11] = [
    ("GEMM", Family::Gemm,
        &["transa", "transb", "m", "n", "k", "alpha", "a", "lda", "b", "ldb", "beta", "c", "ldc"]),
    ("GEMM_BATCH", Family::GemmGroups,
        &["transa", "transb", "m", "n", "k", "alpha", "a", "lda", "b", "ldb", "beta", "c", "ldc",
          "group_count", "group_size"]),
    ("GEMM_BATCH_STRIDED", Family::Gemm,
        &["transa", "transb", "m", "n", "k", "alpha", "a", "lda", "stridea", "b", "ldb", "strideb",
          "beta", "c", "ldc", "stridec", "batch_size"]),
    ("GEMV", Family::Gemv, &["trans", "m", "n", "alpha", "a", "lda", "x", "incx", "beta", "y", "incy"]),
    ("GEMV_BATCH_STRIDED", Family::Gemv,
        &["trans", "m", "n", "alpha", "a", "lda", "stridea", "x", "incx", "stridex",
          "beta", "y", "incy", "stridey", "batch_size"]),
    ("COPY", Family::Elementwise(Elementwise::Copy), &["n", "x", "incx", "y", "incy"]),
    ("COPY_BATCH_STRIDED", Family::Elementwise(Elementwise::Copy),
        &["n", "x", "incx", "stridex", "y", "incy", "stridey", "batch_size"]),
    ("SCAL", Family::Elementwise(Elementwise::Scal), &["n", "alpha", "x", "incx"]),
    ("AXPY", Family::Elementwise(Elementwise::Axpy), &["n", "alpha", "x", "incx", "y", "incy"]),
    ("AXPY_BATCH_STRIDED", Family::Elementwise(Elementwise::Axpy),
        &["n", "alpha", "x", "incx", "stridex", "y", "incy", "stridey", "batch_size"]),
    ("DOT", Family::Dot, &["n", "x", "incx", "y", "incy"]),
];

pub const COLUMN_MAJOR: &str = "MKL's matrices are column-major. Each product is shown as the row-major one on the same \
                                memory, which swaps m with n and A with B";
const GEMV: &str = "A gemv is replayed as a gemm with m=1";
const NO_PRODUCT_SCALARS: &str =
    "The log omits alpha and beta: products are replayed with alpha=1 and beta=0";
const NO_SCAL_ALPHA: &str =
    "The log omits alpha: scal is replayed with alpha=-1, since a backend may skip alpha=1";
const NO_AXPY_ALPHA: &str = "The log omits alpha: axpy is replayed with alpha=1";
const COPY_ONTO_ITSELF: &str = "A copy onto itself is replayed between two buffers";
const POINTER_BATCH: &str =
    "A batch of pointers is replayed as a strided batch for each group, with no matrix shared";

#[derive(Clone, Copy)]
pub struct Routine {
    family: Family,
    names: &'static [&'static str],
    types: ProductTypes,
}

impl Routine {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.to_ascii_uppercase();
        let name = name.strip_suffix("_64").unwrap_or(&name);
        let (base, types) = match (name, name.split_at_checked(1)?) {
            ("GEMM_BF16BF16F32", _) => ("GEMM", [DType::Bf16, DType::Bf16, DType::F32]),
            ("GEMM_F16F16F32", _) => ("GEMM", [DType::F16, DType::F16, DType::F32]),
            (_, ("S", base)) => (base, [DType::F32; 3]),
            (_, ("D", base)) => (base, [DType::F64; 3]),
            (_, ("H", base)) => (base, [DType::F16; 3]),
            _ => return None,
        };
        let &(_, family, names) = SIGNATURES.iter().find(|(known, ..)| *known == base)?;
        Some(Self { family, names, types: ProductTypes(types) })
    }

    pub fn gemm_of(types: ProductTypes) -> Self {
        let (_, family, names) = SIGNATURES[0];
        Self { family, names, types }
    }

    pub fn record(self, name: &str, values: &[&str]) -> Result<Record, Fault> {
        let arguments = Arguments::new(self.names, values)?;
        let mut record = Record::default();
        let obstacle = match self.family {
            Family::Gemm => self.gemm(&arguments, &mut record),
            Family::GemmGroups => self.groups(&arguments, values, &mut record),
            Family::Gemv => self.gemv(&arguments, &mut record),
            Family::Dot => self.dot(&arguments, &mut record),
            Family::Elementwise(op) => self.elementwise(op, &arguments, &mut record),
        }?;
        Ok(match obstacle {
            Some(Obstacle(reason)) => Record::skipped(format!("{name} {reason}")),
            None => record,
        })
    }

    fn gemm(self, arguments: &Arguments<'_>, record: &mut Record) -> Translated {
        let [m, n, k] = ["m", "n", "k"].map(|name| arguments.size(name));
        let (m, n, k) = (m?, n?, k?);
        let a = arguments.matrix("lda", [m, k], arguments.is_transposed("transa")?)?;
        let b = arguments.matrix("ldb", [k, n], arguments.is_transposed("transb")?)?;
        let c = arguments.matrix("ldc", [m, n], false)?;
        // Cᵀ = Bᵀ·Aᵀ is the call as a row-major program wrote it, and has the shorter op line.
        let layouts = [
            arguments.batched(b.t(), "strideb")?,
            arguments.batched(a.t(), "stridea")?,
            arguments.batched(c.t(), "stridec")?,
        ];
        record.note(COLUMN_MAJOR);
        self.product(layouts, arguments, record)
    }

    fn groups(self, all: &Arguments<'_>, values: &[&str], record: &mut Record) -> Translated {
        if all.get("m").is_some_and(|m| m.starts_with("0x") || m.len() == 16 && is_address(m)) {
            return Ok(Some(Obstacle("whose sizes are not in the log")));
        }
        let count = all.size("group_count")?;
        let lists: Vec<Option<Vec<&str>>> =
            values.iter().map(|value| Some(split_list(value.strip_prefix('{')?, '}')?.0)).collect();
        let is_whole = |list: &Vec<&str>| list.len() == count && !list.contains(&"...");
        if count > 1 && lists.iter().all(Option::is_none) || !lists.iter().flatten().all(is_whole) {
            return Ok(Some(Obstacle("whose groups are not all in the log")));
        }
        // The `_64` forms print their 64-bit lists in halves, so the second group has a leading dimension of 0.
        if all.get("ldc").and_then(|list| list.split([',', '}']).nth(1)) == Some("0") {
            return Ok(Some(Obstacle("whose sizes MKL prints wrongly")));
        }
        record.note(POINTER_BATCH);
        for group in 0..count {
            let of_group = lists.iter().zip(values);
            let values: Vec<&str> = of_group
                .map(|(list, value)| list.as_ref().map_or(*value, |list| list[group]))
                .collect();
            if let Some(obstacle) = self.gemm(&Arguments::new(self.names, &values)?, record)? {
                return Ok(Some(obstacle));
            }
        }
        Ok(None)
    }

    /// `yᵀ = alpha·xᵀ·op(A)ᵀ + beta·yᵀ`
    fn gemv(self, arguments: &Arguments<'_>, record: &mut Record) -> Translated {
        let (m, n) = (arguments.size("m")?, arguments.size("n")?);
        let is_transposed = arguments.is_transposed("trans")?;
        let shape = match is_transposed {
            // Unlike gemm, gemv does not scale its output when the sum is empty.
            _ if m == 0 || n == 0 => [0, 0],
            true => [n, m],
            false => [m, n],
        };
        let a = arguments.matrix("lda", shape, is_transposed)?;
        let layouts = [
            arguments.batched(arguments.row("incx", a.cols())?, "stridex")?,
            arguments.batched(a.t(), "stridea")?,
            arguments.batched(arguments.row("incy", a.rows())?, "stridey")?,
        ];
        record.note(GEMV);
        self.product(layouts, arguments, record)
    }

    fn product(
        self,
        layouts: [MatLayout; 3],
        arguments: &Arguments<'_>,
        record: &mut Record,
    ) -> Translated {
        if !layouts[2].is_nested() {
            return Ok(Some(OVERLAP));
        }
        let mut product = Product::new(self.types, layouts);
        match (arguments.scalar("alpha")?, arguments.scalar("beta")?) {
            (Some(alpha), Some(beta)) => (product.fused.alpha, product.fused.beta) = (alpha, beta),
            _ => record.note(NO_PRODUCT_SCALARS),
        }
        record.add(product.call()?, 1);
        Ok(None)
    }

    fn dot(self, arguments: &Arguments<'_>, record: &mut Record) -> Translated {
        let len = arguments.vector_len()?;
        let x = VecLayout::new(len, arguments.signed("incx")?)?;
        let y = VecLayout::new(len, arguments.signed("incy")?)?;
        record.add(Call::new(Dot::new(x, y)?, self.types.0[2])?, 1);
        Ok(None)
    }

    fn elementwise(
        self,
        op: Elementwise,
        arguments: &Arguments<'_>,
        record: &mut Record,
    ) -> Translated {
        let (dtype, len) = (self.types.0[2], arguments.vector_len()?);
        let x = arguments.batched(arguments.row("incx", len)?, "stridex")?;
        let output = match op {
            Elementwise::Scal => x,
            Elementwise::Copy | Elementwise::Axpy => {
                arguments.batched(arguments.row("incy", len)?, "stridey")?
            }
        };
        if !output.is_nested() {
            return Ok(Some(OVERLAP));
        }
        let mut alpha_or = |assumed, note| {
            arguments.scalar("alpha").map(|alpha| {
                alpha.unwrap_or_else(|| {
                    record.note(note);
                    assumed
                })
            })
        };
        let call = match op {
            Elementwise::Scal => {
                Call::new(Scal::new(x), dtype)?.with_alpha(alpha_or(-1.0, NO_SCAL_ALPHA)?)
            }
            Elementwise::Axpy => {
                Call::new(Axpy::new(x, output)?, dtype)?.with_alpha(alpha_or(1.0, NO_AXPY_ALPHA)?)
            }
            Elementwise::Copy => {
                if len > 0 && arguments.get("x") == arguments.get("y") {
                    record.note(COPY_ONTO_ITSELF);
                }
                Call::new(CopyOp::new(x, output)?, dtype)?
            }
        };
        record.add(call, 1);
        Ok(None)
    }
}

/// What keeps a valid call from being replayed, worded to follow its routine's name.
struct Obstacle(&'static str);

const OVERLAP: Obstacle = Obstacle("whose output overlaps itself");

/// `None` once the calls are in the record.
type Translated = Result<Option<Obstacle>, Fault>;
