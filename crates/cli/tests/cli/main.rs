//! Runs the program as a user would.

mod check;
#[cfg(unix)]
mod crash;
mod inspect;
mod ops;
mod replay;
mod routes;

use std::io::Write;
use std::process::{Command, Stdio};

use serde_json::Value;

/// The program, with none of the caller's settings.
fn polyblas(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_polyblas"));
    for (name, _) in std::env::vars_os() {
        if name.to_string_lossy().starts_with("POLYBLAS_") || name == "COLUMNS" {
            command.env_remove(name);
        }
    }
    command.args(args).current_dir(env!("CARGO_MANIFEST_DIR"));
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    command
}

#[derive(Debug)]
struct Run {
    status: Option<i32>,
    stdout: String,
    stderr: String,
}

fn run(args: &[&str]) -> Run {
    feed(&mut polyblas(args), "")
}

fn feed(command: &mut Command, input: impl AsRef<[u8]>) -> Run {
    let mut child = command.spawn().unwrap();
    // The program may refuse before it has read everything.
    let _ = child.stdin.take().unwrap().write_all(input.as_ref());
    let output = child.wait_with_output().unwrap();
    Run {
        status: output.status.code(),
        stdout: String::from_utf8(output.stdout).unwrap(),
        stderr: String::from_utf8(output.stderr).unwrap(),
    }
}

impl Run {
    /// Asserts the exit status, and that the output has these phrases, however it is wrapped and aligned.
    #[track_caller]
    fn shows(&self, status: i32, phrases: &[&str]) -> &Self {
        let text = [&*self.stdout, &self.stderr].join(" ");
        let words = text.split_whitespace().collect::<Vec<_>>().join(" ");
        assert_eq!(self.status, Some(status), "{text}");
        for phrase in phrases {
            assert!(words.contains(phrase), "no `{phrase}` in:\n{text}");
        }
        self
    }

    #[track_caller]
    fn objects(&self) -> Vec<Value> {
        let object = |line| serde_json::from_str(line).expect(line);
        self.stdout.lines().map(object).collect()
    }
}
