//! The keys of one JSON object, read with errors that name them.

use std::sync::Arc;

use polyblas_backend::{DType, Result};
use serde_json::{Map, Value};

use super::invalid;
use crate::bits::round;
use crate::cases::joined;
use crate::cost::product;

fn number(value: &Value) -> Option<f64> {
    match value.as_str() {
        Some("nan") => Some(f64::NAN),
        Some("inf") => Some(f64::INFINITY),
        Some("-inf") => Some(f64::NEG_INFINITY),
        _ => Some(round(DType::F32, value.as_f64()?)).filter(|number| number.is_finite()),
    }
}

pub(super) struct Fields(Map<String, Value>);

impl Fields {
    pub fn parse(text: &[u8]) -> Result<Self> {
        match serde_json::from_slice(text) {
            Ok(Value::Object(fields)) => Ok(Self(fields)),
            Ok(_) => Err(invalid("it is not a JSON object")),
            Err(error) => {
                let message = error.to_string();
                let cause = message.split(" at line ").next().unwrap_or_default();
                // Python's `json` writes these two words by default.
                let rest = text.get(error.column().saturating_sub(1)..).unwrap_or_default();
                let hint = match rest.starts_with(b"NaN") || rest.starts_with(b"Infinity") {
                    true => r#"; write the strings "nan", "inf" and "-inf""#,
                    false => "",
                };
                Err(invalid(format_args!(
                    "it is not JSON: {cause} at column {}{hint}",
                    error.column()
                )))
            }
        }
    }

    pub fn has(&self, key: &str) -> bool {
        self.get(key).is_ok()
    }

    fn get(&self, key: &str) -> Result<&Value> {
        let value = self.0.get(key).filter(|value| !value.is_null());
        value.ok_or_else(|| invalid(format_args!("\"{key}\" is missing")))
    }

    pub fn word(&self, key: &str) -> Result<&str> {
        let is_word = |text: &&str| {
            !text.is_empty() && text.chars().all(|c| c.is_ascii_alphanumeric() || c == '_')
        };
        let word = self.get(key)?.as_str().filter(is_word);
        word.ok_or_else(|| invalid(format_args!("\"{key}\" is not a string of one word")))
    }

    fn list<T>(
        &self,
        key: &str,
        wanted: &str,
        read: impl Fn(&Value) -> Option<T>,
    ) -> Result<Vec<T>> {
        let items = self.get(key)?.as_array();
        let items = items.ok_or_else(|| invalid(format_args!("\"{key}\" is not a list")))?;
        let read = |(index, item)| {
            read(item).ok_or_else(|| invalid(format_args!("{key}[{index}] is not {wanted}")))
        };
        items.iter().enumerate().map(read).collect()
    }

    pub fn sizes(&self, key: &str) -> Result<Vec<usize>> {
        self.list(key, "a size", |size| size.as_u64()?.try_into().ok())
    }

    pub fn size(&self, key: &str) -> Result<u64> {
        self.get(key)?.as_u64().ok_or_else(|| invalid(format_args!("\"{key}\" is not a size")))
    }

    /// The word of an op line for a list of sizes.
    pub fn per_axis(&self, key: &str) -> Result<String> {
        Ok(format!("{key}={}", joined(self.sizes(key)?, "x")))
    }

    /// The words of an op line for the kernel, stride, dilation and padding.
    pub fn windows(&self) -> Result<String> {
        let [kernel, stride, dilation] =
            ["kernel", "stride", "dilation"].map(|key| self.per_axis(key));
        let pads = self.list("pad", "a pair of sizes", |pair| match pair.as_array()?.as_slice() {
            [lo, hi] => Some(format!("{}:{}", lo.as_u64()?, hi.as_u64()?)),
            _ => None,
        });
        Ok(format!("{} {} {} pad={}", kernel?, stride?, dilation?, pads?.join("x")))
    }

    /// `len` bytes, as two hexadecimal digits each.
    pub fn bytes(&self, key: &str, len: usize) -> Result<Arc<[f64]>> {
        let digits = self.get(key)?.as_str().and_then(|text| {
            text.chars().map(|digit| digit.to_digit(16)).collect::<Option<Vec<_>>>()
        });
        match digits.ok_or_else(|| {
            invalid(format_args!("\"{key}\" is not a string of hexadecimal digits"))
        })? {
            digits if digits.len() as u64 == product([2, len]) => {
                Ok(digits.chunks(2).map(|pair| f64::from(16 * pair[0] + pair[1])).collect())
            }
            digits => Err(invalid(format_args!(
                "\"{key}\" has {} digits, but the weights take {len} bytes",
                digits.len()
            ))),
        }
    }

    pub fn numbers(&self, key: &str, shape: &[usize]) -> Result<Arc<[f64]>> {
        self.tensor(key, shape, r#"an f32, "nan", "inf" or "-inf""#, number)
    }

    pub fn tensor(
        &self,
        key: &str,
        shape: &[usize],
        wanted: &str,
        read: fn(&Value) -> Option<f64>,
    ) -> Result<Arc<[f64]>> {
        let (values, count) = (self.list(key, wanted, read)?, product(shape.iter().copied()));
        if values.len() as u64 != count {
            let (len, shape) = (values.len(), joined(shape, "x"));
            return Err(invalid(format_args!(
                "\"{key}\" has {len} values, but its shape {shape} has {count}"
            )));
        }
        Ok(values.into())
    }
}
