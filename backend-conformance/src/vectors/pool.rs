//! A vector of pooling, with fixed or adaptive windows.

use polyblas_backend::Result;

use super::{Check, Fields};

pub(super) fn checks(fields: &Fields) -> Result<Vec<Check>> {
    let (kind, shape, y_shape) =
        (fields.word("kind")?, fields.sizes("shape")?, fields.sizes("y_shape")?);
    let windows = match fields.has("adaptive") && !fields.has("kernel") {
        true => fields.per_axis("adaptive")?,
        false => format!("rounding={} {}", fields.word("rounding")?, fields.windows()?),
    };
    let problem = format!("{kind} {} {windows}", fields.per_axis("shape")?);
    let named = |key, shape| fields.numbers(key, shape).map(|values| (key, values));
    let (x, y) = (named("x", &shape)?, named("y", &y_shape)?);
    let mut checks = vec![Check::new("pool", &problem, vec![x.clone()], vec![y.clone()])];
    let mut saved = vec![x.clone()];
    if fields.has("indices") {
        let read = |index: &serde_json::Value| Some(index.as_i64()? as f64);
        let indices = ("indices", fields.tensor("indices", &y_shape, "an integer", read)?);
        checks.push(Check::new("pool", &problem, vec![x], vec![y, indices.clone()]));
        saved.push(indices);
    }
    if fields.has("dy") || fields.has("dx") {
        let (dy, dx) = (named("dy", &y_shape)?, named("dx", &shape)?);
        checks.extend(saved.into_iter().map(|saved| {
            Check::new("pool_backward", &problem, vec![saved, dy.clone()], vec![dx.clone()])
        }));
    }
    Ok(checks)
}
