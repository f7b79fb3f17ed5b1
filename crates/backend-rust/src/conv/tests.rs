use std::cell::RefCell;
use std::collections::BTreeSet;
use std::num::NonZeroUsize;

use polyblas_backend::{Backend, Call};
use polyblas_conformance::{Suite, Verdict, Workload};

use crate::{Isa, RustBackend};

#[test]
fn the_kit_reaches_every_kernel_in_each_pass() {
    for isa in Isa::available() {
        let backend = RustBackend::with_isa(isa, NonZeroUsize::MIN).unwrap();
        let reached = RefCell::new(BTreeSet::new());
        let note = |call: &Call| {
            if ["conv", "conv_backward_data", "conv_backward_weights"].contains(&call.op().name()) {
                reached
                    .borrow_mut()
                    .extend(call.kernel_name(&backend).map(|name| (call.op().name(), name)));
            }
            false
        };
        let _ran_nothing = Suite::new().only(note).run(&backend);
        let mut all = BTreeSet::new();
        for op in ["conv", "conv_backward_data", "conv_backward_weights"] {
            all.extend([(op, "patches"), (op, "depthwise")]);
            all.extend((op != "conv_backward_weights").then_some((op, "planes")));
            if isa != Isa::Portable && op != "conv_backward_weights" {
                all.extend([(op, "winograd 2x2"), (op, "winograd 4x4")]);
            }
        }
        assert_eq!(reached.into_inner(), all, "on {isa}");
    }
}

/// The rows of such a panel are shorter than a vector, so a whole store would spill into the next point, and past the last.
#[test]
fn winograd_packs_fewer_filters_than_a_vector_holds() {
    for isa in Isa::available() {
        let backend: &dyn Backend = &RustBackend::with_isa(isa, NonZeroUsize::MIN).unwrap();
        for line in [
            "conv f32 shape=2x37x20x20 filters=3 kernel=3x3 precision=fast w=packed",
            "conv_backward_data f32 shape=2x3x20x20 filters=37 kernel=3x3 precision=fast",
        ] {
            let verdict = Workload::new(&line.parse().unwrap(), None).unwrap().check(&backend);
            assert!(matches!(verdict, Ok(Verdict::Right { .. })), "{line} on {isa}: {verdict:?}");
        }
    }
}
