"""Unchanged programs with the library preloaded. `ci/blas` builds what the variables below name, and runs this."""

import json
import os
import re
import resource
import signal
import subprocess
import sys
import tempfile
import unittest
from collections import Counter
from itertools import product
from pathlib import Path

import each_name

HERE = Path(__file__).parent
BUILT = Path(os.environ["BUILT"])
NETLIB = Path(os.environ["NETLIB"])
POLYBLAS = BUILT / "polyblas"
PROGRAM = BUILT / "program"
PIP_PYTHON = Path(os.environ["PIP_PYTHON"])
WITH_LIMITS = HERE / "with_limits.py"
OF_NUMPY = {f"cblas_{p}{op}" for p in "sd" for op in ("gemm", "syrk", "gemv", "dot")}

# The crashes are meant.
resource.setrlimit(resource.RLIMIT_CORE, (0, 0))

needs_two_cores = unittest.skipIf(len(os.sched_getaffinity(0)) < 2, "needs two cores")


class Preloaded(unittest.TestCase):
    library = BUILT / "default" / "libpolyblas_blas.so"
    backend = "rust"

    def setUp(self):
        self.folder = Path(self.enterContext(tempfile.TemporaryDirectory()))
        self.trace = self.folder / "trace.log"

    def run_preloaded(self, *command, stdin="", status=0, **variables):
        environment = {
            "LD_PRELOAD": self.library,
            "LD_LIBRARY_PATH": NETLIB,
            "MKLROOT": os.environ["MKLROOT"],
            "POLYBLAS_BACKENDS": self.backend,
            "POLYBLAS_TRACE": self.trace,
        }
        done = subprocess.run(
            command,
            input=stdin,
            env=environment | variables,
            cwd=self.folder,
            capture_output=True,
            text=True,
            timeout=300,
            check=False,
        )
        self.assertEqual(done.returncode, status, done.stdout + done.stderr)
        return done

    def values(self, kind, key):
        """The value of `key` in each record of one kind."""
        pattern = rf'^polyblas {kind}(?: [^|\n]*?)? {key}="?([^" \n]*)'
        return re.findall(pattern, self.trace.read_text(), re.MULTILINE)

    def labels(self):
        return set(self.values("end", "label"))

    def replay(self, *options):
        command = [POLYBLAS, "replay", self.trace, "--backends", "rust", *options]
        return subprocess.run(command, capture_output=True, text=True, check=False)


class OnAnyBackend:
    def run_tester(self, tester, settings, routines):
        """Returns the report of one of Netlib's testers, which must have reached all of `routines`."""
        self.trace.unlink(missing_ok=True)
        stdin = (NETLIB / settings).read_text() if settings else ""
        report = self.run_preloaded(NETLIB / tester, stdin=stdin).stdout
        for summary in self.folder.glob("*.out"):
            report += summary.read_text()
            summary.unlink()
        self.assertNotRegex(report, r"FAIL|FATAL|SUSPECT|ABANDONED|\*\*\*\*\*")
        calls = Counter(self.values("end", "label"))
        self.assertLessEqual(set(routines), set(calls), tester)
        self.assertIn(self.backend, self.values("end", "backend"))
        # A backend that called back into the library would nest one call in another.
        self.assertTrue(self.values("begin", "call") == self.values("end", "call"))
        return report

    def test_netlib_level_1(self):
        for p in "sd":
            names = [p + name for name in ("copy", "scal", "axpy", "dot")]
            for tester, pattern in ((f"xblat1{p}", "{}_"), (f"x{p}cblat1", "cblas_{}")):
                report = self.run_tester(tester, None, map(pattern.format, names))
                for name in names:
                    self.assertRegex(report, rf"(?i)\b(cblas_)?{name}\s+-+ PASS")

    def test_netlib_levels_2_and_3(self):
        for p in "sd":
            for level, names in ((2, [p + "gemv"]), (3, [p + "gemm", p + "syrk"])):
                tester, routines = f"xblat{level}{p}", [f"{name}_" for name in names]
                report = self.run_tester(tester, f"{p}blat{level}.in", routines)
                parts = ("TESTS OF ERROR-EXITS", "COMPUTATIONAL TESTS")
                for name, part in product(names, parts):
                    self.assertRegex(report, rf"{name.upper()} +PASSED THE {part}")
                tester, routines = f"x{p}cblat{level}", [f"cblas_{n}" for n in names]
                report = self.run_tester(tester, f"{p}in{level}", routines)
                parts = ("TESTS OF ERROR-EXITS", "COLUMN-MAJOR", "ROW-MAJOR")
                for routine, part in product(routines, parts):
                    self.assertRegex(report, rf"{routine} +PASSED THE {part}")

    def test_each_name_takes_integers_of_its_width(self):
        self.run_preloaded(sys.executable, HERE / "each_name.py")
        expected = [plain for plain, _, _ in each_name.symbols()]
        self.assertEqual(self.values("begin", "label"), expected)
        self.assertEqual(self.values("end", "label"), expected)

    @needs_two_cores
    def test_a_limit_on_openmp_is_obeyed(self):
        done = self.run_preloaded(PROGRAM, "openmp-limit", POLYBLAS_THREADS="2")
        self.assertEqual(done.stdout.split(), ["alone", "shared", "done"])

    def test_a_product_runs_on_the_backend_with_its_threads(self):
        self.run_preloaded(PROGRAM, "multiply", POLYBLAS_THREADS="2")
        self.assertEqual(self.values("begin", "label"), ["cblas_sgemm"])
        self.assertEqual(self.values("end", "backend"), [self.backend])
        # An MKL that is linked in has one thread.
        self.assertEqual(self.values("end", "threads"), ["2"])

    def test_threads_and_forked_children(self):
        self.run_preloaded(PROGRAM, "threads-and-forks", POLYBLAS_THREADS="2")
        self.assertEqual(self.values("trace", "threads"), ["2"] + ["1"] * 16)
        self.assertEqual(len(set(self.values("end", "pid"))), 17)
        calls = [Counter(self.values(kind, "call")) for kind in ("begin", "end")]
        self.assertEqual(*calls)

    def test_replay_names_the_call_that_crashed(self):
        self.run_preloaded(PROGRAM, "crash", status=-signal.SIGSEGV)
        done = self.replay()
        named = r"(?s)never finished.*copy f32 n=4.*cblas_scopy.*y=0x40"
        self.assertRegex(done.stdout + done.stderr, named)


class OnRust(OnAnyBackend, Preloaded):
    pass


class OnMkl(OnAnyBackend, Preloaded):
    """With `mkl-static` turned on, as another crate of a workspace could."""

    library = BUILT / "mkl" / "libpolyblas_blas.so"
    backend = "mkl"


class Wheels(Preloaded):
    """pip's NumPy and SciPy, each with an OpenBLAS of its own."""

    def test_numpy_is_traced(self):
        self.run_preloaded(PIP_PYTHON, HERE / "with_numpy.py")
        self.assertLessEqual(OF_NUMPY, self.labels())

    def test_scipy_is_traced_and_keeps_its_other_routines(self):
        self.run_preloaded(PIP_PYTHON, HERE / "with_scipy.py")
        ops = ("gemm", "syrk", "gemv", "copy", "scal", "axpy", "dot")
        self.assertLessEqual({f"{p}{op}_" for p in "sd" for op in ops}, self.labels())

    def test_the_guard_names_an_overflow_in_a_gram_matrix(self):
        # On the diagonal, in one square and in the last of several.
        for columns in (3, 200):
            program = f"import numpy; a = numpy.ones((5, {columns}), 'f4'); a[2, -1] = 1e20; a.T @ a"
            done = self.run_preloaded(
                PIP_PYTHON,
                "-c",
                program,
                status=-signal.SIGABRT,
                POLYBLAS_GUARD="error",
            )
            self.assertRegex(done.stderr, "error: cblas_ssyrk: `gemm f32 .*made here")

    @needs_two_cores
    def test_threadpoolctl_s_limits_are_obeyed(self):
        for library, variable in (("openblas", "OMP_NUM"), ("mkl", "POLYBLAS")):
            variables = {f"{variable}_THREADS": "2"}
            done = self.run_preloaded(PIP_PYTHON, WITH_LIMITS, library, **variables)
            self.assertEqual(done.stdout.split(), ["alone", "shared"])

    def test_our_own_variable_overrides_another_library_s(self):
        variables = {"POLYBLAS_THREADS": "2", "OPENBLAS_NUM_THREADS": "1"}
        done = self.run_preloaded(PIP_PYTHON, WITH_LIMITS, "openblas", **variables)
        self.assertEqual(done.stdout.split(), ["shared", "shared"])


class Programs(Preloaded):
    def test_numpy_runs_and_its_trace_replays(self):
        self.run_preloaded(sys.executable, HERE / "with_numpy.py")
        self.assertLessEqual(OF_NUMPY | {"dgemm_", "dgemv_", "dcopy_"}, self.labels())
        done = self.replay("--json")
        self.assertEqual(done.returncode, 0, done.stderr)
        rows = [json.loads(line) for line in done.stdout.splitlines()]
        self.assertIn("gemm f32 m=30 n=50 k=20", [row["op"] for row in rows])
        calls = sum(row["calls"] for row in rows)
        self.assertEqual(calls, len(self.values("end", "call")))

    def test_nothing_starts_before_the_first_call(self):
        done = self.run_preloaded(
            "/bin/sh", "-c", f"'{PROGRAM}' nothing", POLYBLAS_GUARD="bad"
        )
        self.assertEqual((done.stdout, done.stderr), ("done\n", ""))
        self.assertFalse(self.trace.exists())

    def test_thread_counts_of_other_libraries(self):
        for threads, variables in [
            (3, {"OMP_NUM_THREADS": "3,2"}),
            (5, {"MKL_NUM_THREADS": "5", "OMP_NUM_THREADS": "0"}),
            (6, {"OPENBLAS_NUM_THREADS": "6", "OMP_NUM_THREADS": "7"}),
            (7, {"POLYBLAS_THREADS": "7", "OMP_NUM_THREADS": "3"}),
            (3, {"MKL_NUM_THREADS": "3", "OMP_NUM_THREADS": "many"}),
        ]:
            self.run_preloaded(PROGRAM, "multiply", **variables)
            self.assertEqual(self.values("trace", "threads")[-1], str(threads))

    def test_a_bad_variable_aborts(self):
        for name in ("BACKENDS", "THREADS", "FALLBACK", "GUARD", "TRACE"):
            variables = {f"POLYBLAS_{name}": "no/such"}
            done = self.run_preloaded(
                PROGRAM, "multiply", status=-signal.SIGABRT, **variables
            )
            self.assertRegex(done.stderr, "^polyblas: error: cblas_sgemm: .*no/such")

    def test_a_guard_error_aborts_after_its_record(self):
        done = self.run_preloaded(
            PROGRAM, "overflow", status=-signal.SIGABRT, POLYBLAS_GUARD="error"
        )
        self.assertRegex(done.stderr, "cblas_sscal: `scal f32 n=4.*made here.*index 2")
        self.assertEqual(self.values("end", "error"), ["cblas_sscal:"])

    def test_a_guard_warning_does_not(self):
        done = self.run_preloaded(PROGRAM, "overflow", POLYBLAS_GUARD="warn")
        self.assertRegex(done.stderr, "^polyblas: warning: cblas_sscal")
        self.assertEqual(self.values("end", "warning"), ["cblas_sscal:"])

    def test_a_bad_argument_is_printed_and_the_call_returns(self):
        done = self.run_preloaded(PROGRAM, "bad-argument")
        self.assertIn("cblas_sgemm: parameter 9 (lda)", done.stderr)

    def test_a_linked_program_gets_its_own_handler(self):
        done = self.run_preloaded(BUILT / "linked", "bad-argument", LD_PRELOAD="")
        self.assertEqual(done.stdout, "handled cblas_sgemm 9\ndone\n")

    def test_the_released_and_the_tested_symbols_are_exported_and_no_others(self):
        released = (HERE / "symbols-0.1.0.txt").read_text().split()
        expected = {*released, *(name for _, name, _ in each_name.symbols())}
        for library in (OnRust.library, OnMkl.library):
            command = ["nm", "--dynamic", "--defined-only", "--just-symbols", library]
            symbols = subprocess.check_output(command, text=True).split()
            self.assertCountEqual(symbols, expected)


if __name__ == "__main__":
    unittest.main()
