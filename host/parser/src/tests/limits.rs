//! No file may crash the agent, or make it work without bound.

use super::{CONFIG, GRANTS, JOB, VOLUME, VOLUME_JSON, eval, eval_with, file, job, volume};
use crate::{FileError, JobInputs, parse_config};

#[track_caller]
fn refused<T>(result: Result<T, FileError>, because: &str) {
    let error = result.err().expect("it was accepted");
    assert!(error.cause.contains(because), "{error}");
}

#[test]
fn deep_nesting_is_refused() {
    for opener in ["[", "(", "{a=", "!", "f(", "\"${", "a[", "1?1:"] {
        refused(eval(&opener.repeat(10_000)), "levels deep");
    }
    refused(job(&"a {\n".repeat(10_000)), "levels deep");
    refused(job(&format!("job \"j\" {{\n{}{{}}\n}}", "a ".repeat(10_000))), "labels");
    refused(volume(&"a {".repeat(10_000)), "levels deep");
    refused(eval(&format!("\"{}\"", "%{if true}".repeat(10_000))), "levels deep");
    refused(eval(&format!("1{}", "+1".repeat(10_000))), "128 operators");
    refused(eval(&format!("[]{}", "[*]".repeat(10_000))), "64 steps");
    refused(eval(&format!("{{{}}}", "a=1,".repeat(30_000))), "more than 20000");
}

#[test]
fn chains_of_locals_are_bounded() {
    let chain = |length: usize, link: &dyn Fn(usize) -> String| {
        let links: String = (0..length).map(|i| format!("l{i} = {}\n", link(i + 1))).collect();
        let locals = format!("locals {{\n{links}l{length} = \"x\"\n}}");
        eval_with(&locals, "1", &JobInputs::default())
    };
    refused(chain(2000, &|next| format!("local.l{next}")), "levels deep");
    refused(chain(100, &|next| format!("[local.l{next}]")), "nested more than");
    refused(chain(60, &|next| format!("\"${{local.l{next}}}${{local.l{next}}}\"")), "larger than");
}

#[test]
fn small_files_cannot_expand_to_much() {
    let cube =
        "[for a in range(1024) : [for b in range(1024) : [for c in range(1024) : 1 if false]]]";
    refused(eval(&format!("try({cube}, 1)")), "expands to too much");
    refused(eval("range(1e18)"), "at most 1024");
    refused(eval("format(\"%999999999999d\", 1)"), "width");
    let wide = "format(\"%4000s\", \"\")";
    for expr in [
        "indent(1e15, \"\\n\")".into(),
        "setproduct(range(1024), range(1024), range(1024))".into(),
        format!("replace({wide}, \" \", {wide})"),
        format!("regex_replace({wide}, \" \", {wide})"),
        format!("join({wide}, range(1024), range(1024))"),
    ] {
        refused(eval(&expr), "larger than");
    }
    let patterns = "constraint = [for n in range(1000) : { attribute = \"a\", regexp = n }]";
    refused(job(&format!("job \"j\" {{\n{patterns}\n}}")), "regexp constraints");
    let dynamic = "dynamic \"a\" {\nfor_each = range(1024)\ncontent {\n".repeat(3);
    refused(job(&format!("job \"j\" {{\n{dynamic}{}", "}\n".repeat(7))), "expands to too much");
}

#[test]
fn arithmetic_never_overflows() {
    refused(eval("1 / 0"), "division by zero");
    refused(eval("1 % 0"), "division by zero");
    refused(eval("1e308 * 10"), "not a finite number");
    for expr in ["9223372036854775807 + 1", "MIN / -1", "-(MIN)", "-(-9223372036854775808)"] {
        let value = eval(&expr.replace("MIN", "(-9223372036854775807 - 1)")).unwrap();
        assert_eq!(value.parse(), Ok(2f64.powi(63)), "{expr}");
    }
}

#[test]
fn a_damaged_file_is_accepted_or_gets_a_place_and_printable_text() {
    let pieces = [
        "",
        "\"",
        "{",
        "}",
        "[",
        "]",
        "${",
        "%{",
        "\n",
        "=",
        "<<E\n",
        "/*",
        "\\",
        "é",
        "\x1b",
        "-",
        ".",
        "null",
        "99999999999999999999",
        "-18446744073709551615",
        "../",
    ];
    let mut rng = fastrand::Rng::with_seed(5);
    for round in 0..1200 {
        let mut text = [JOB, VOLUME, VOLUME_JSON, CONFIG][round % 4].to_owned();
        for _ in 0..rng.u8(1..3) {
            let start = text.floor_char_boundary(rng.usize(..text.len()));
            let end = text.floor_char_boundary(start + rng.usize(..4));
            text.replace_range(start..end, rng.choice(pieces).unwrap());
        }
        let error = match round % 4 {
            0 => job(&text).err(),
            3 => parse_config(&file(&text), "/".as_ref(), GRANTS).err(),
            _ => volume(&text).err(),
        };
        if let Some(error) = error {
            let shown = error.to_string();
            assert!(
                error.line > 0 && !shown.replace('\n', "").contains(char::is_control),
                "{shown}\n{text}"
            );
            assert!(!shown.contains("\"hunter2"), "{shown}\n{text}");
        }
    }
}

#[test]
fn fuzzed_expressions_give_a_value_or_an_error_with_a_place() {
    let samples = [
        r#"[for i, x in range(1, 9, 2) : format("%03d-%s", x, upper("é")) if i % 2 == 0]"#,
        r#"{for k, v in merge({a = 1}, zipmap(["b"], [2.5])) : k => [v, -v * 3 / 2]...}"#,
        r#""a${substr("héllo", -3, 2)}%{ for x in ["p", "q"] ~} ${x} %{ endfor }${NOMAD_DC}""#,
        r#"try(jsondecode("{\"a\": [1]}").a[*][0], element(chunklist(split(",", "a,b"), 1), 7))"#,
        r#"regex_replace(indent(2, join("\n", sort(distinct(["b", "a"])))), "(a)", "$1$1")"#,
        r#"slice(flatten(setproduct([1, 2], ["x"])), 0, parseint("2", 10))[1 > 0 ? 0 : pow(2, 9)]"#,
        "<<-E\n  ${base64encode(trimspace(\" a \"))} ${lookup({a = null}, \"b\", max(1, 2))}\n  E",
    ];
    piton_testing::fuzz::run(&samples, |expr| match eval(expr) {
        Ok(value) => assert!(value.len() <= 32 << 20),
        // A panic in the parser is caught, and has no line.
        Err(error) => assert!(error.line > 0, "{error}"),
    });
}

#[test]
fn a_long_map_has_the_value_that_it_would_have_in_one_piece() {
    let item = |n: usize| match n % 5 {
        0 => format!("k{n} = \"}},${{1}}{{\" # a, }}\n"),
        1 => format!("\"k{n}\" : [\n{{ x = 1,\ny = 2 }}\n][0].x,"),
        2 => format!("k{n} = <<E\n}}\"\nE\n"),
        3 => format!("(\"k{n}\") = {{ for k in [\"a\"] : k => 1 }} /* , */,\n"),
        _ => format!("k{n} = true ? 1 : 2\n"),
    };
    let map =
        |range: std::ops::Range<usize>| format!("{{{}}}", range.map(item).collect::<String>());
    let pieces: Vec<_> = (0..10).map(|part| map(part * 100..part * 100 + 100)).collect();
    assert_eq!(
        eval(&map(0..1000)).unwrap(),
        eval(&format!("merge({})", pieces.join(","))).unwrap()
    );
    let whole = format!("a = {}", map(0..1000));
    assert_eq!(crate::lang::split_long_objects(&whole).matches("piton__part_").count(), 8);
    let repeated = eval(&map(0..1000).replace("k999 ", "k0 ")).unwrap();
    assert!(repeated.starts_with(r#"{"k0":1,"#) && !repeated.contains("k999"), "{repeated}");
    assert_eq!(
        eval(r#"{ k = "first", "k" = "second", j = 1, k = "last" }"#).unwrap(),
        r#"{"j":1,"k":"last"}"#
    );
}
