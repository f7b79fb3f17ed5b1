//! Finding a call among recorded routes, quickly.

use std::hash::{Hash, Hasher};

use polyblas_backend::{Call, Gemm, Op};

const FILTER_BITS: u32 = 16;

/// The slot of the backend that was recorded for each of some calls.
pub(super) struct Recorded {
    /// In the order of their fingerprints, and then of the file.
    routes: Vec<Route>,
    /// A bit for each fingerprint that has a route other than the default. Most calls look no further.
    filter: Box<[u64; 1 << (FILTER_BITS - 6)]>,
}

struct Route {
    fingerprint: u16,
    call: Call,
    slot: usize,
}

impl Recorded {
    /// `is_default` says whether a call would go to that slot anyway.
    pub fn new(routes: Vec<(Call, usize)>, is_default: impl Fn(&Call, usize) -> bool) -> Self {
        let twins: Vec<_> =
            routes.iter().filter_map(|(call, slot)| Some((transposed(call)?, *slot))).collect();
        let mut filter = Box::new([0; _]);
        let route = |(call, slot): (Call, usize)| {
            let fingerprint = fingerprint(call.op());
            filter[usize::from(fingerprint / 64)] |=
                u64::from(!is_default(&call, slot)) << (fingerprint % 64);
            Route { fingerprint, call: with_plain_scalars(call), slot }
        };
        let mut routes: Vec<_> = routes.into_iter().chain(twins).map(route).collect();
        routes.sort_by_key(|route| route.fingerprint);
        Self { routes, filter }
    }

    /// If this is false, calls of `op` take the default route.
    #[inline(always)]
    pub fn may_divert(&self, op: &Op) -> bool {
        let fingerprint = fingerprint(op);
        self.filter[usize::from(fingerprint / 64)] >> (fingerprint % 64) & 1 != 0
    }

    pub fn slot(&self, call: &Call) -> Option<usize> {
        let (fingerprint, call) = (fingerprint(call.op()), with_plain_scalars(call.clone()));
        let later =
            &self.routes[self.routes.partition_point(|route| route.fingerprint < fingerprint)..];
        let mut alike = later.iter().take_while(|route| route.fingerprint == fingerprint);
        alike.find(|route| route.call == call).map(|route| route.slot)
    }
}

/// Scalars count as 0, 1 or other, as they do in a replay.
fn with_plain_scalars(call: Call) -> Call {
    let plain = |scalar: f64| if scalar == 0.0 || scalar == 1.0 { scalar.abs() } else { 2.0 };
    let (alpha, beta) = (plain(call.alpha()), plain(call.beta()));
    call.with_alpha(alpha).with_beta(beta)
}

/// A plain product as Cᵀ = Bᵀ·Aᵀ. A log's column-major call is replayed in that form.
fn transposed(call: &Call) -> Option<Call> {
    let Op::Gemm(gemm) = call.op() else { return None };
    Gemm::new(*gemm.a(), *gemm.b(), *gemm.c()).ok().filter(|plain| plain == gemm)?;
    let twin = Call::new(Gemm::new(gemm.b().t(), gemm.a().t(), gemm.c().t()).ok()?, call.dtype());
    Some(twin.ok()?.with_alpha(call.alpha()).with_beta(call.beta()))
}

#[inline(always)]
fn fingerprint(op: &Op) -> u16 {
    let mut words = Folded(0);
    match op {
        // The sizes alone, since a tiny product has no time for more.
        Op::Gemm(gemm) => (gemm.m(), gemm.n(), gemm.k()).hash(&mut words),
        _ => op.hash(&mut words),
    }
    (words.finish() >> (u64::BITS - FILTER_BITS)) as u16
}

/// Two cycles for each word.
struct Folded(u64);

impl Hasher for Folded {
    #[inline(always)]
    fn write(&mut self, bytes: &[u8]) {
        for chunk in bytes.chunks(8) {
            let mut word = [0; 8];
            word[..chunk.len()].copy_from_slice(chunk);
            self.0 = self.0.rotate_left(19).wrapping_add(u64::from_le_bytes(word));
        }
    }

    #[inline(always)]
    fn finish(&self) -> u64 {
        self.0.wrapping_mul(0x9E37_79B9_7F4A_7C15)
    }
}
