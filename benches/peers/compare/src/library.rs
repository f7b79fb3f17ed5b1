//! The libraries that are compared, and how the worker of each is started.

use std::{env, path::PathBuf, process::Command};

use anyhow::{Context, Result, ensure};
use clap::{Args, ValueEnum};
use harness::{Case, Conv};

/// Something that has a column in the tables.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, ValueEnum)]
pub enum Library {
    Polyblas,
    /// Another build of polyblas, from --baseline.
    Baseline,
    /// polyblas with no list of backends, and MKL and oneDNN to choose from.
    Auto,
    /// polyblas with MKL listed first.
    OnMkl,
    /// polyblas with oneDNN listed first.
    OnOnednn,
    /// libpolyblas_blas.so.
    DropIn,
    Mkl,
    Openblas,
    Blis,
    /// oneDNN's dnnl_sgemm, and its other primitives in the layout that is given.
    Onednn,
    /// oneDNN's matmul primitive.
    OnednnMatmul,
    /// oneDNN, reordering images into the layout that it chooses and back.
    OnednnChosen,
    /// oneDNN, reordering channels into blocks and back.
    OnednnBlocked,
    Faer,
    Gemm,
    Matrixmultiply,
    Rten,
    Ggml,
    /// A held kernel of libxsmm: a limit, and no peer.
    Libxsmm,
    Torch,
    /// ONNX Runtime.
    Ort,
    /// ONNX Runtime, reordering channels into blocks and back.
    OrtBlocked,
    /// The machine's FMA and memory limits.
    Ceiling,
}

impl Library {
    pub fn name(self) -> String {
        self.to_possible_value().map(|value| value.get_name().into()).unwrap_or_default()
    }

    pub fn is_peer(self) -> bool {
        self.backends().is_none() && !matches!(self, Self::Libxsmm | Self::Ceiling)
    }

    /// Its list of backends, if it is polyblas.
    pub fn backends(self) -> Option<&'static str> {
        match self {
            Self::Polyblas | Self::Baseline | Self::DropIn => Some("rust"),
            Self::Auto => Some("auto"),
            Self::OnMkl => Some("mkl,rust"),
            Self::OnOnednn => Some("onednn,rust"),
            _ => None,
        }
    }

    /// Whether [`AVX2_VARIABLES`] keep it from wider instructions.
    pub fn can_be_capped(self, case: Case) -> bool {
        use Library::*;
        match self {
            Polyblas | Baseline | DropIn | Openblas | Blis | Libxsmm => true,
            Onednn | OnednnMatmul | OnednnChosen | OnednnBlocked => true,
            Auto | OnMkl | OnOnednn => false,
            // MKL heeds its cap only on Intel's CPUs, and PyTorch may hand it a product.
            Torch => !matches!(case, Case::Gemm(_) | Case::Conv(Conv { packed: false, .. })),
            Mkl | Faer | Gemm | Matrixmultiply | Rten | Ggml | Ort | OrtBlocked | Ceiling => false,
        }
    }
}

/// Where the workers and the libraries are.
#[derive(Args)]
#[command(next_help_heading = "Where things are")]
pub struct Locations {
    /// The folder in which `run` installs the peers
    #[arg(long, env = "POLYBLAS_DEPS", value_name = "DIR")]
    deps: PathBuf,
    /// The polyblas-worker to measure [default: the one beside this program]
    #[arg(long, value_name = "FILE")]
    ours: Option<PathBuf>,
    /// A second polyblas-worker to measure, such as a copy from before a change
    #[arg(long, value_name = "FILE")]
    baseline: Option<PathBuf>,
    /// The libpolyblas_blas.so to measure
    #[arg(long, value_name = "FILE")]
    drop_in: Option<PathBuf>,
    /// Cap every library to AVX2; on a wider host, those that cannot be capped are left out
    #[arg(long, help_heading = "What to measure")]
    pub avx2: bool,
}

const THREAD_VARIABLES: [&str; 7] = [
    "BLIS_NUM_THREADS",
    "MATMUL_NUM_THREADS",
    "MKL_NUM_THREADS",
    "OMP_NUM_THREADS",
    "OPENBLAS_NUM_THREADS",
    "POLYBLAS_THREADS",
    "RAYON_NUM_THREADS",
];

/// These would make a library log its calls, or keep it from choosing its own kernels.
const DISTURBING_VARIABLES: [&str; 12] = [
    "ATEN_CPU_CAPABILITY",
    "BLIS_ARCH_TYPE",
    "DNNL_MAX_CPU_ISA",
    "LIBXSMM_TARGET",
    "MKL_ENABLE_INSTRUCTIONS",
    "MKL_VERBOSE",
    "ONEDNN_MAX_CPU_ISA",
    "ONEDNN_VERBOSE",
    "OPENBLAS_CORETYPE",
    "POLYBLAS_GUARD",
    "POLYBLAS_ROUTES",
    "POLYBLAS_TRACE",
];

const AVX2_VARIABLES: [(&str, &str); 6] = [
    ("ATEN_CPU_CAPABILITY", "avx2"),
    // The place of `haswell` in BLIS's `arch_t`.
    ("BLIS_ARCH_TYPE", "3"),
    ("LIBXSMM_TARGET", "hsw"),
    ("ONEDNN_MAX_CPU_ISA", "AVX2"),
    ("OPENBLAS_CORETYPE", "Haswell"),
    ("POLYBLAS_ISA", "avx2"),
];

impl Locations {
    /// False for an optional library whose file was not given.
    pub fn has(&self, library: Library) -> bool {
        match library {
            Library::Baseline => self.baseline.is_some(),
            Library::DropIn => self.drop_in.is_some(),
            _ => true,
        }
    }

    /// The command that starts a worker on the operands in the file `arena`.
    pub fn command(&self, library: Library, threads: usize, arena: &str) -> Result<Command> {
        let this_program = env::current_exe()?;
        let beside = |name| this_program.with_file_name(name);
        let shared = |file| (beside("library-worker"), Some(self.deps.join(file)));
        let (program, shared_object) = match library {
            Library::Polyblas | Library::Auto | Library::OnMkl | Library::OnOnednn => {
                (self.ours.clone().unwrap_or(beside("polyblas-worker")), None)
            }
            Library::Baseline => (self.baseline.clone().context("no --baseline")?, None),
            Library::DropIn => (beside("library-worker"), self.drop_in.clone()),
            Library::Mkl => shared("peers-blas/lib/libmkl_rt.so"),
            Library::Openblas => shared("peers-blas/lib/libopenblas.so.0"),
            Library::Blis => shared("peers-blas/lib/libblis.so"),
            Library::Onednn
            | Library::OnednnMatmul
            | Library::OnednnChosen
            | Library::OnednnBlocked => shared("peers-blas/lib/libdnnl.so"),
            Library::Ggml => shared("peers-ggml/lib/libggml-cpu.so"),
            Library::Libxsmm => shared("peers-xsmm/libxsmm.so"),
            Library::Faer | Library::Gemm | Library::Matrixmultiply | Library::Rten => {
                (beside("crates-worker"), None)
            }
            Library::Torch => (self.deps.join("peers-torch/bin/python"), None),
            Library::Ort | Library::OrtBlocked => (self.deps.join("peers-onnx/bin/python"), None),
            Library::Ceiling => (beside("ceiling-worker"), None),
        };
        for file in shared_object.iter().chain([&program]) {
            ensure!(
                file.is_file(),
                "{} is missing: benches/peers/run installs and builds it",
                file.display()
            );
        }
        // Absolute, so that a bare file name is not looked up on a search path.
        let mut command = Command::new(std::path::absolute(program)?);
        if matches!(library, Library::Torch | Library::Ort | Library::OrtBlocked) {
            command.args(["-I", "-c", include_str!("../../python/worker.py")]);
        }
        command.args([&library.name(), &threads.to_string(), arena]);
        command.args(shared_object.map(std::path::absolute).transpose()?);
        command.envs(THREAD_VARIABLES.map(|name| (name, threads.to_string())));
        for name in DISTURBING_VARIABLES {
            command.env_remove(name);
        }
        if let Some(backends) = library.backends() {
            let vendors = std::path::absolute(self.deps.join("peers-blas"))?;
            command
                .env("POLYBLAS_BACKENDS", backends)
                .envs(["MKLROOT", "DNNLROOT"].map(|name| (name, &vendors)));
        }
        // Left to the scheduler, two spinning OpenMP threads at times share a core for a whole turn.
        if library.name().contains("onednn") || library == Library::Ggml {
            command.env("OMP_PROC_BIND", "true");
        }
        if self.avx2 {
            command.envs(AVX2_VARIABLES);
        }
        Ok(command)
    }
}
