//! Expressions, functions and variables.

use super::{TASK, eval, eval_with, job, job_around};
use crate::{JobInputs, JobText, SourceFile, parse_job};

/// Each line is an expression, with `⏎` for a line end, and the JSON that Nomad 1.11 gives for it.
#[test]
fn expressions_have_their_recorded_values() {
    for line in include_str!("../testdata/expressions.txt").lines() {
        let (expr, value) = line.split_once(" ==> ").unwrap();
        assert_eq!(eval(&expr.replace('⏎', "\n")).as_deref(), Ok(value), "{expr}");
    }
}

#[test]
fn collections_work_as_in_terraform() {
    let all = r#"[length({ a = 1 }), reverse([1, 2]), index(["a", "b"], "b"), contains([1], 1)]"#;
    assert_eq!(eval(all).unwrap(), "[1,[2,1],1,true]");
    let all =
        r#"[tostring(1), tonumber("2"), tobool("true"), toset([2, 1, 2]), tomap({}), tolist([])]"#;
    assert_eq!(eval(all).unwrap(), r#"["1",2,true,[1,2],{},[]]"#);
}

#[test]
fn arithmetic_agrees_with_rust() {
    fn tree(rng: &mut fastrand::Rng, depth: u32) -> (String, i64) {
        if depth == 0 {
            let number = rng.i64(-9..10);
            return (number.to_string(), number);
        }
        let ((a, x), (b, y), (c, z)) = (tree(rng, depth - 1), tree(rng, depth - 1), tree(rng, 0));
        match rng.u8(..4) {
            0 => (format!("({a} + {b} * {c})"), x + y * z),
            1 => (format!("({a} - {b} - {c})"), x - y - z),
            2 if z != 0 => (format!("({a} * {b} % {c})"), x * y % z),
            _ => (
                format!("({a} < {b} || !({c} != 0) ? {a} : -{b})"),
                if x < y || z == 0 { x } else { -y },
            ),
        }
    }
    let mut rng = fastrand::Rng::with_seed(3);
    for _ in 0..100 {
        let (expr, value) = tree(&mut rng, 3);
        assert_eq!(eval(&expr).unwrap(), value.to_string(), "{expr}");
    }
}

#[test]
fn flags_beat_files_which_beat_the_environment_which_beats_defaults() {
    let pair = |value: &str| vec![("x".to_owned(), value.to_owned())];
    let value = |inputs: &JobInputs| eval_with("variables { x = 0 }", "var.x", inputs).unwrap();
    let mut inputs = JobInputs::default();
    assert_eq!(value(&inputs), "0");
    inputs.env_vars = pair("1");
    assert_eq!(value(&inputs), "1");
    inputs.var_files.push(SourceFile::new("a.vars", "x = 2"));
    assert_eq!(value(&inputs), "2");
    inputs.var_files.push(SourceFile::new("b.json", r#"{"x": 3}"#));
    assert_eq!(value(&inputs), "3");
    inputs.vars = pair("4");
    assert_eq!(value(&inputs), "4");
}

#[test]
fn a_flag_is_read_by_the_type_of_its_variable() {
    let with = |kind: &str, text: &str, expr| {
        let inputs = JobInputs { vars: vec![("x".into(), text.into())], ..JobInputs::default() };
        eval_with(&format!("variable \"x\" {{ type = {kind} }}"), expr, &inputs)
    };
    assert_eq!(with("string", "[1]", "var.x").unwrap(), r#""[1]""#);
    assert_eq!(with("list(string)", "[1]", "var.x").unwrap(), r#"["1"]"#);
    assert_eq!(with("object({ a = bool })", "{ a = true }", "var.x").unwrap(), r#"{"a":true}"#);
    let keys = with("set(string)", r#"["b", "a", "b"]"#, "[for k, v in var.x : k]");
    assert_eq!(keys.unwrap(), r#"["a","b"]"#);
    assert_eq!(
        with("number", "hunter2", "var.x").unwrap_err().to_string(),
        "f.hcl:1:1: the variable \"x\" has the wrong type: expected a number, not a string; \
         correct `-var x`"
    );
}

#[test]
fn an_undeclared_variable_is_an_error_as_a_flag_and_a_warning_in_a_file() {
    let file = job_around("variables { image = 1 }", "1");
    let inputs = JobInputs { vars: vec![("imgae".into(), "2".into())], ..JobInputs::default() };
    let complaint = r#"the job has no variable "imgae"; did you mean "image"?"#;
    assert_eq!(parse_job(&file, &inputs).unwrap_err().to_string(), format!("f.hcl: {complaint}"));
    let var_files = vec![SourceFile::new("v", "\nimgae = 2")];
    let parsed = parse_job(&file, &JobInputs { var_files, ..JobInputs::default() }).unwrap();
    assert_eq!(parsed.warnings, [format!("v:2:1: {complaint}")]);
}

#[test]
fn the_files_that_a_job_read_stand_in_for_the_disk() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("a"), "one\r\n").unwrap();
    std::fs::write(dir.path().join("b"), "").unwrap();
    let file = job_around("", r#"[file("./a"), fileexists("b"), fileexists("c")]"#);
    let on_disk = JobInputs { base_dir: Some(dir.path().into()), ..JobInputs::default() };
    let (parsed, files) =
        (parse_job(&file, &on_disk).unwrap(), JobText::evaluate(&file, &on_disk).unwrap().1);
    assert_eq!(parsed.value.header.meta["value"], r#"["one\r\n",true,false]"#);
    assert_eq!(parse_job(&file, &JobInputs { files, ..JobInputs::default() }), Ok(parsed));

    let absolute = format!("file({:?})", dir.path().join("a"));
    assert!(eval(&absolute).unwrap_err().cause.contains("not sent along"));
}

#[test]
fn what_a_job_passes_on_keeps_its_bytes() {
    let dir = tempfile::tempdir().unwrap();
    std::fs::write(dir.path().join("marked"), "\u{feff}hi").unwrap();
    let inputs = JobInputs { base_dir: Some(dir.path().into()), ..JobInputs::default() };
    let value = |expr| {
        parse_job(&job_around("", expr), &inputs).unwrap().value.header.meta["value"].clone()
    };
    assert_eq!(value(r#"filebase64("marked")"#), r#""77u/aGk=""#);
    assert_eq!(value("[<<E\na\rb\nE\n]"), r#"["a\rb\n"]"#);
}

#[test]
fn no_remark_quotes_a_sensitive_variable() {
    let rule = "validation {\ncondition = false\nerror_message = \"not ${var.v}\"\n}";
    for secret in ["hunter2".into(), "hunter2\\t\\r\\n".into(), "hunter2\\n\\\"".repeat(20)] {
        for (rule, setting) in [
            (rule, ""),
            ("", "type = var.v"),
            ("", "type = \"a ${var.v}\""),
            ("", "name = file(var.v)"),
        ] {
            let variable =
                format!("variable \"v\" {{\ndefault = \"{secret}\"\nsensitive = true\n{rule}\n}}");
            let text = format!("{variable}\njob \"j\" {{\n{setting}\n{TASK}\n}}");
            let error = job(&text).unwrap_err().to_string();
            assert!(error.contains("<redacted>") && !error.contains("hunter"), "{error}");
        }
    }
}

#[test]
fn what_a_function_makes_of_a_sensitive_variable_is_sensitive() {
    let variable = "variable \"v\" {\ndefault = \"hunter2\"\nsensitive = true\n}";
    let expr = r#"[base64encode("me:${var.v}"), join("-", ["open", var.v]), upper("open")]"#;
    let job = parse_job(&job_around(variable, expr), &JobInputs::default()).unwrap().value;
    assert_eq!(
        piton_spec::secret::redact(&job.header.meta["value"], &job.sensitive),
        r#"["<redacted>","open-<redacted>","OPEN"]"#
    );
}

#[test]
fn an_encoding_is_sensitive_even_if_it_holds_a_short_value_by_chance() {
    let variable = "variable \"v\" {\ndefault = [\"hunter2\", \"V\"]\nsensitive = true\n}";
    let file = job_around(variable, "base64encode(var.v[0])");
    let job = parse_job(&file, &JobInputs::default()).unwrap().value;
    let value = &job.header.meta["value"];
    assert_eq!(value, r#""aHVudGVyMg==""#);
    assert_eq!(piton_spec::secret::redact(value, &job.sensitive), r#""<redacted>""#);
}
