//! Has a C++ compiler compare the declarations with NVIDIA's headers.

use std::env;
use std::io::Write;
use std::mem::offset_of;
use std::process::{Command, Stdio};

use super::{CONSTANTS, CUmemPoolProps, Cublas, Driver};

pub struct Declaration {
    pub name: &'static str,
    pub status: &'static str,
    /// The type of each as written, and its size.
    pub parameters: &'static [(&'static str, usize)],
}

const PRELUDE: &str = "
#include <cublas_v2.h>
#include <cuda.h>
#include <cstddef>
using c_void = void; using c_char = char; using u8 = unsigned char; using c_int = int; using c_uint = unsigned;
using c_longlong = long long; using usize = size_t; using f32 = float; using f64 = double;
";

fn in_cpp(rust_type: &str) -> String {
    match rust_type.split_once(' ') {
        Some(("*mut", target)) => format!("{}*", in_cpp(target)),
        Some(("*const", target)) => format!("{} const*", in_cpp(target)),
        _ => rust_type.into(),
    }
}

#[test]
#[ignore = "needs NVIDIA's headers and g++: ci/cuda runs it"]
fn the_declarations_are_those_of_nvidias_headers() {
    let mut source = String::from(PRELUDE);
    let mut values = vec![
        ("sizeof(CUmemPoolProps)".into(), size_of::<CUmemPoolProps>() as i32),
        ("offsetof(CUmemPoolProps, location)".into(), offset_of!(CUmemPoolProps, location) as i32),
    ];
    values.extend(CONSTANTS.iter().map(|&(name, value)| (name.to_string(), value)));
    let libraries = [Driver::DECLARATIONS, Cublas::DECLARATIONS];
    for Declaration { name, status, parameters } in libraries.into_iter().flatten() {
        let (types, sizes): (Vec<_>, Vec<_>) =
            parameters.iter().map(|&(rust_type, size)| (in_cpp(rust_type), size as i32)).unzip();
        source += &format!("{status} (*our_{name})({}) = {name};\n", types.join(", "));
        values.extend(types.iter().map(|name| format!("sizeof({name})")).zip(sizes));
    }
    source
        .extend(values.iter().map(|(name, value)| format!("static_assert({name} == {value});\n")));

    let headers = env::var("POLYBLAS_CUDA_HEADERS").expect("ci/cuda sets POLYBLAS_CUDA_HEADERS");
    let mut compiler = Command::new("g++")
        .args(["-fsyntax-only", "-isystem", &headers, "-xc++", "-"])
        .stdin(Stdio::piped())
        .spawn()
        .unwrap();
    compiler.stdin.take().unwrap().write_all(source.as_bytes()).unwrap();
    assert!(compiler.wait().unwrap().success());
}
