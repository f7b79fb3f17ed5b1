//! A worker process. It is stopped between requests, because the idle threads of OpenMP, OpenBLAS
//! and ONNX Runtime spin, and would take time from the next library.

use std::fmt;
use std::io::{BufRead, BufReader, Write};
use std::os::unix::process::CommandExt;
use std::process::{Child, ChildStdin, ChildStdout, Command, ExitStatus, Stdio};

use anyhow::{Context, Result, bail};
use harness::{Reply, Request};

use crate::cores::{Cores, check};

/// The error of a worker that exited instead of replying.
#[derive(Debug)]
pub struct Ended(ExitStatus);

impl fmt::Display for Ended {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        write!(formatter, "the worker ended ({})", self.0)
    }
}

impl std::error::Error for Ended {}

pub struct Worker {
    cores: Cores,
    child: Child,
    requests: ChildStdin,
    replies: BufReader<ChildStdout>,
    pub version: String,
}

impl Worker {
    pub fn start(mut command: Command, threads: usize) -> Result<Self> {
        let cores = Cores::allowed(0..threads)?;
        // A stopped worker would never see its input end, so the kernel ends it with this process.
        // SAFETY: the hook only makes system calls, which are safe between fork and exec.
        unsafe {
            command.pre_exec(move || {
                check(libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL))?;
                cores.confine(0)
            })
        };
        let mut child = command.stdin(Stdio::piped()).stdout(Stdio::piped()).spawn()?;
        let requests = child.stdin.take().context("no pipe to the worker")?;
        let replies = BufReader::new(child.stdout.take().context("no pipe from the worker")?);
        let mut worker = Self { cores, child, requests, replies, version: String::new() };
        match worker.reply()? {
            Reply::Ready(version) => worker.version = version,
            reply => bail!("the worker began with {reply:?}"),
        }
        Ok(worker)
    }

    pub fn ask(&mut self, request: &Request) -> Result<Reply> {
        let line = serde_json::to_string(request)? + "\n";
        self.requests.write_all(line.as_bytes())?;
        // Not for a first call: the thread pool that it starts could inherit the confinement.
        if matches!(request, Request::Time { .. }) && self.cores.count() > 1 {
            self.wake_on_first_core()?;
        } else {
            self.signal(libc::SIGCONT);
        }
        self.reply()
    }

    /// Makes every library do its single-threaded work on the same core.
    fn wake_on_first_core(&self) -> Result<()> {
        let own = Cores::allowed(0..usize::MAX)?;
        Cores::allowed(0..1)?.confine(self.id())?;
        // Step aside, or the worker would preempt this process and start its call still confined.
        Cores::allowed(1..usize::MAX)?.confine(0)?;
        self.signal(libc::SIGCONT);
        self.cores.confine(self.id())?;
        Ok(own.confine(0)?)
    }

    fn reply(&mut self) -> Result<Reply> {
        let mut line = String::new();
        if self.replies.read_line(&mut line)? == 0 {
            bail!(Ended(self.child.wait()?));
        }
        self.signal(libc::SIGSTOP);
        serde_json::from_str(&line).with_context(|| format!("the worker printed {line:?}"))
    }

    fn id(&self) -> i32 {
        self.child.id() as i32
    }

    fn signal(&self, signal: i32) {
        // SAFETY: `kill` touches no memory. The child has not been reaped, so the id is still its own.
        unsafe { libc::kill(self.id(), signal) };
    }
}

impl Drop for Worker {
    fn drop(&mut self) {
        // It may have ended already.
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
