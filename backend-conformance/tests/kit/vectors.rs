use std::io::{self, BufReader};

use polyblas_backend::ErrorKind;
use polyblas_conformance::{Report, Suite, Vectors};

use crate::REFERENCE;

const MAX: &str = r#"{"kind":"max","rounding":"ceil","shape":[1,1,3],"kernel":[2],"stride":[2],"dilation":[1],"pad":[[0,0]],"x":[1,"nan",3],"y_shape":[1,1,2],"y":["nan",3],"indices":[1,2],"dy":[5,6],"dx":[0,5,6]}"#;
const AVERAGE: &str = r#"{"kind":"avg_exclude_pad","rounding":"floor","shape":[1,1,3],"kernel":[3],"stride":[1],"dilation":[1],"pad":[[0,0]],"x":[0.1,0.2,0.7],"y_shape":[1,1,1],"y":[0.333333343]}"#;
const ADAPTIVE: &str = r#"{"kind":"max","shape":[1,1,3],"adaptive":[2],"x":[1,5,3],"y_shape":[1,1,2],"y":[5,5],"indices":[1,1],"dy":[2,4],"dx":[0,6,0]}"#;
const CONV: &str = r#"{"op":"conv","shape":[1,1,4],"filters":1,"groups":1,"kernel":[2],"stride":[2],"dilation":[1],"pad":[[1,0]],"x":[1,2,3,4],"w":[1,10],"bias":[5],"y_shape":[1,1,2],"y":[15,37],"dy":[1,2],"dx":[10,2,20,0],"dw":[4,7]}"#;
/// Its output has room for a third window, which its gradients must not count.
const TRANSPOSED: &str = r#"{"op":"conv_transpose","shape":[1,1,2],"filters":1,"groups":1,"kernel":[2],"stride":[1],"dilation":[2],"pad":[[0,0]],"output_pad":[1],"x":[1,2],"w":[1,10],"y_shape":[1,1,5],"y":[1,2,10,20,0],"dy":[1,2,3,4,5],"dx":[31,42],"dw":[5,11]}"#;

fn checked(text: &str) -> Report {
    Suite::of_vectors(Vectors::read(text.as_bytes()).unwrap()).run(REFERENCE)
}

#[test]
fn a_file_may_have_a_bom_blank_lines_and_crlf() {
    let report = checked(&format!("\u{feff}{MAX}\r\n\r\n  \n{AVERAGE}"));
    report.assert_passed();
    // Four ops on four types, and one op on the two types that hold 0.1 as f32 has it; each in two layouts.
    assert_eq!(report.rows().iter().map(|row| row.passed).sum::<usize>(), (16 + 2) * 2);
}

#[test]
fn a_wrong_expected_value_fails_with_its_line() {
    for (vector, right, wrong, symptom) in [
        (MAX, r#""y":["nan",3]"#, r#""y":[1,3]"#, "y[0, 0, 0] is NaN, not 1.0"),
        (MAX, r#""y":["nan",3]"#, r#""y":["nan",3.001]"#, "y[0, 0, 1] is 3.0, not 3.001"),
        (MAX, r#""indices":[1,2]"#, r#""indices":[0,2]"#, "indices[0, 0, 0] is 1, not 0"),
        (MAX, r#""dx":[0,5,6]"#, r#""dx":[0,5,7]"#, "dx[0, 0, 2] is 6.0, not 7.0"),
        (MAX, "ceil", "floor", "y is 1x1x1, not 1x1x2"),
        (AVERAGE, "0.333333343", "0.33334", "not 0.33334"),
        (ADAPTIVE, r#""y":[5,5]"#, r#""y":[5,3]"#, "y[0, 0, 1] is 5.0, not 3.0"),
        (ADAPTIVE, r#""indices":[1,1]"#, r#""indices":[1,2]"#, "indices[0, 0, 1] is 1, not 2"),
        (ADAPTIVE, "[0,6,0]", "[0,2,4]", "dx[0, 0, 1] is 6.0, not 2.0"),
        (CONV, "[15,37]", "[15,37.01]", "y[0, 0, 1] is 37.0, not 37.01"),
        (CONV, "[10,2,20,0]", "[10,2,20,1]", "dx[0, 0, 3] is 0.0, not 1.0"),
        (CONV, "[4,7]", "[5,7]", "dw[0, 0, 0] is 4.0, not 5.0"),
        (CONV, "[[1,0]]", "[[1,1]]", "y is 1x1x3, not 1x1x2"),
        (TRANSPOSED, "[1,2,10,20,0]", "[1,2,10,20,1]", "y[0, 0, 4] is 0.0, not 1.0"),
        (TRANSPOSED, "[31,42]", "[31,43]", "y[0, 0, 1] is 42.0, not 43.0"),
        (TRANSPOSED, "[5,11]", "[5,12]", "dw[0, 0, 1] is 11.0, not 12.0"),
    ] {
        let report = checked(&format!("{vector}\n{}", vector.replace(right, wrong)));
        let first = &report.failures().first().expect(wrong).message;
        assert!(first.contains(symptom), "{first}");
        assert!(
            report.failures().iter().all(|failure| failure.message.ends_with("(line 2)")),
            "{report}"
        );
    }
}

#[test]
fn a_bad_line_is_an_error_with_its_number_and_cause() {
    for (good, bad, cause) in [
        (MAX, "[1]", "it is not a JSON object"),
        ("[0,5,6]}", "[0,5", "it is not JSON: EOF while parsing a list at column"),
        (r#""kernel":[2],"#, "", r#""kernel" is missing"#),
        (r#","dx":[0,5,6]"#, "", r#""dx" is missing"#),
        (r#""max""#, r#""median""#, "median"),
        (r#""max""#, r#""max layout=nwc""#, r#""kind" is not a string of one word"#),
        (r#""max""#, r#""avg_include_pad""#, "indices belong to max pooling"),
        (r#""stride":[2]"#, r#""stride":[0]"#, "the stride is 0"),
        (r#""stride":[2]"#, r#""stride":[-2]"#, "stride[0] is not a size"),
        (r#""stride":[2]"#, r#""stride":[2,2]"#, "the stride has 2 axes"),
        (r#""stride":[2]"#, r#""stride":2"#, r#""stride" is not a list"#),
        ("[[0,0]]", "[0]", "pad[0] is not a pair of sizes"),
        ("[1,1,3]", "[1,1,3000000000000]", r#""x" has 3 values, but its shape 1x1x3000000000000"#),
        (r#"[1,"nan",3]"#, r#"[1,"NaN!",3]"#, "x[1] is not an f32"),
        (r#"[1,"nan",3]"#, "[1,2,1e39]", "x[2] is not an f32"),
        (r#"[1,"nan",3]"#, "[1,NaN,3]", "write the strings"),
        (r#"[1,"nan",3]"#, "[1,-Infinity,3]", "write the strings"),
        ("[1,2]", "[1,2.5]", "indices[1] is not an integer"),
    ] {
        let text = format!("{MAX}\n\n{}\n", MAX.replace(good, bad));
        let error = Vectors::read(text.as_bytes()).expect_err(bad);
        let message = error.to_string();
        assert!(message.starts_with("line 3: ") && message.contains(cause), "{message}");
        assert_eq!(error.kind(), ErrorKind::InvalidArgument);
    }
}

#[test]
fn a_convolution_may_lack_any_gradient() {
    let passed = |text: &str| {
        let report = checked(text);
        report.assert_passed();
        report.rows().iter().map(|row| row.passed).sum::<usize>()
    };
    // The forward pass runs on a view and on packed weights; all run on four types in two layouts.
    assert_eq!([CONV, TRANSPOSED].map(passed), [4 * 8; 2]);
    assert_eq!(passed(&CONV.replace(r#""dx""#, r#""other""#)), 3 * 8);
    assert_eq!(passed(&CONV.replace(r#""dw""#, r#""other""#)), 3 * 8);
    assert_eq!(passed(&format!("{}}}", CONV.split_once(r#","dy""#).unwrap().0)), 2 * 8);
}

#[test]
fn a_bad_convolution_is_an_error_with_its_cause() {
    for (good, bad, cause) in [
        (r#""conv""#, r#""deconv""#, r#""op" is not "conv", "conv_transpose" or "gemm""#),
        (r#""groups":1"#, r#""groups":2"#, "2 groups do not divide 1 channels"),
        (r#""filters":1"#, r#""filters":-1"#, r#""filters" is not a size"#),
        ("[1,1,4]", "[4]", "the shape must be N, C and one to three spatial sizes"),
        ("[1,10]", "[1,10,100]", r#""w" has 3 values, but its shape 1x1x2 has 2"#),
        (r#""bias":[5]"#, r#""bias":[5,5]"#, r#""bias" has 2 values"#),
        (r#""dy":[1,2],"#, "", r#""dy" is missing"#),
    ] {
        let message = Vectors::read(CONV.replace(good, bad).as_bytes()).expect_err(bad).to_string();
        assert!(message.starts_with("line 1: ") && message.contains(cause), "{message}");
    }
}

#[test]
fn an_empty_or_endless_file_is_refused() {
    assert!(Vectors::read(&b"\n"[..]).unwrap_err().to_string().starts_with("there is no vector"));
    let endless = Vectors::read(BufReader::new(io::repeat(0)));
    assert_eq!(endless.unwrap_err().to_string(), "line 1: it is longer than 64 MiB");
}
