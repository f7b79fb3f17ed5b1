//! Which CPU this is, as far as Linux tells.

use std::fs::File;
use std::io::{BufRead, BufReader};

/// The fields of the first processor in `/proc/cpuinfo`. On other systems there are none.
pub(crate) struct Cpu(Vec<(String, String)>);

impl Cpu {
    pub fn of_host() -> Self {
        let lines =
            File::open("/proc/cpuinfo").into_iter().flat_map(|file| BufReader::new(file).lines());
        Self::from_lines(lines.map_while(Result::ok))
    }

    fn from_lines(lines: impl Iterator<Item = String>) -> Self {
        let field = |line: String| {
            line.split_once(':').map(|(key, value)| (key.trim().into(), value.trim().into()))
        };
        Self(lines.map_while(field).collect())
    }

    fn field(&self, name: &str) -> Option<&str> {
        self.0.iter().find(|(key, _)| key == name).map(|(_, value)| value.as_str())
    }

    pub fn name(&self) -> &str {
        self.field("model name").unwrap_or(std::env::consts::ARCH)
    }

    /// The name with the model's numbers, since virtual machines give one name to many models.
    pub fn identity(&self) -> String {
        let numbers = ["cpu family", "model", "CPU implementer", "CPU part"];
        let numbers =
            numbers.iter().filter_map(|key| Some(format!(", {key} {}", self.field(key)?)));
        numbers.fold(self.name().to_owned(), |identity, number| identity + &number)
    }

    pub fn is_intel(&self) -> bool {
        self.field("vendor_id") == Some("GenuineIntel")
    }

    pub fn has(&self, flag: &str) -> bool {
        self.field("flags").is_some_and(|flags| flags.split(' ').any(|known| known == flag))
    }
}

#[cfg(test)]
impl From<&str> for Cpu {
    fn from(cpuinfo: &str) -> Self {
        Self::from_lines(cpuinfo.lines().map(str::to_owned))
    }
}

#[test]
fn only_the_first_processor_counts() {
    let cpu =
        Cpu::from("cpu family\t: 25\nmodel\t\t: 1\nmodel name\t: AMD EPYC\n\nflags\t: avx2\n");
    assert_eq!(cpu.identity(), "AMD EPYC, cpu family 25, model 1");
    assert!(!cpu.is_intel() && !cpu.has("avx2"));
    assert_eq!(Cpu::from("").identity(), std::env::consts::ARCH);
}
