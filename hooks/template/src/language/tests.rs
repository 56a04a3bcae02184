//! The language and its functions, from source text to result.

use fastrand::Rng;

use super::{Error, Options, Value, World, render};

const DATA: &str = r#"{"a": {"b": [1, 2.5, "<x>"], "c": null}, "big": 1000000, "ok": true}"#;

fn env(name: &str) -> Option<String> {
    match name {
        "NAME" => Some("web".into()),
        "EMPTY" => Some(String::new()),
        "DATA" => Some(DATA.into()),
        _ => None,
    }
}

struct OnlyEnv;

impl World for OnlyEnv {
    fn env(&self, name: &str) -> crate::value::Result<Option<String>> {
        Ok(env(name))
    }

    fn read(&self, _: &str, _: &[Value]) -> crate::value::Result {
        Err("there is nothing to read".into())
    }

    fn has_given_secret(&self) -> bool {
        false
    }
}

const OPTIONS: Options = Options { open: "{{", close: "}}", strict: false, world: &OnlyEnv };

fn text(source: &str, options: &Options) -> Result<String, Error> {
    render(source, options).map(|bytes| String::from_utf8_lossy(&bytes).into_owned())
}

fn assert_renders(cases: &[(&str, &str)]) {
    for (source, result) in cases {
        assert_eq!(text(source, &OPTIONS).as_deref(), Ok(*result), "{source}");
    }
}

#[test]
fn actions_trim_markers_comments_and_literals_work_as_in_go() {
    assert_renders(&[
        ("a }} é", "a }} é"),
        ("a \n{{- 1 -}}\r\n b {{-2}}", "a1b -2"),
        ("a {{- /* }} */ -}} b{{/* c */}}", "ab"),
        (r#"{{"}}\t\u00e9\x41\101"}}{{`\n`}}"#, "}}\téAA\\n"),
        ("{{0x1f}} {{017}} {{0b11}} {{1_000}} {{'a'}} {{1e3}} {{.5}}", "31 15 3 1000 97 1000 0.5"),
        ("{{.}} {{.a.b}} {{true}}", "<no value> <no value> true"),
        (r#"{{"a" | printf "%s-%s" (toUpper "b") | len}}"#, "3"),
    ]);
}

#[test]
fn blocks_choose_repeat_and_scope_their_variables() {
    assert_renders(&[
        (r#"{{if 0}}a{{else if ""}}b{{else if 1}}c{{else}}d{{end}}"#, "c"),
        (r#"{{with ""}}a{{else with $x := "b"}}{{.}}{{$x}}{{end}}"#, "bb"),
        ("{{$x := 1}}{{if 1}}{{$x = 2}}{{$x := 3}}{{$x}}{{end}}{{$x}}", "32"),
        (r#"{{range $i, $e := split "," "a,b"}}{{$i}}{{$e}}{{.}}{{end}}"#, "0aa1bb"),
        (r#"{{range $k, $v := splitToMap "," "=" "b=1,a=2"}}{{$k}}{{$v}}{{end}}"#, "a2b1"),
        (
            "{{range 9}}{{if eq . 1}}{{continue}}{{else if eq . 3}}{{break}}{{end}}{{.}}{{end}}",
            "02",
        ),
        (r#"{{range loop 0}}a{{else}}b{{end}}{{range loop "2" 4}}{{.}}{{end}}"#, "b23"),
        (r#"{{template "t" 1}}{{define "t"}}<{{$}}>{{end}}{{block "u" 2}}{{.}}{{end}}"#, "<1>2"),
        (r#"{{define "t"}}a{{.}}{{end}}b{{executeTemplate "t" 1 | toUpper}}"#, "bA1"),
        (r#"{{or 0 "a" (mustEnv "X")}}{{and 1 0 (mustEnv "X")}}{{1 | and 2}}"#, "a01"),
    ]);
}

#[test]
fn json_is_read_and_written_as_in_go() {
    let with_data = |body| format!(r#"{{{{with env "DATA" | parseJSON}}}}{body}{{{{end}}}}"#);
    assert_renders(&[
        (&with_data("{{.a}} {{.big}} {{.x}}"), "map[b:[1 2.5 <x>] c:<nil>] 1e+06 <no value>"),
        (&with_data(r#"{{index . "a" "b" 1}} {{slice .a.b 2}} {{(.a).b | len}}"#), "2.5 [<x>] 3"),
        (
            &with_data("{{toJSON .a}}{{toJSON .big}}"),
            r#"{"b":[1,2.5,"\u003cx\u003e"],"c":null}1000000"#,
        ),
        (&with_data("{{slice .a.b 2 | toUnescapedJSONPretty}}"), "[\n  \"<x>\"\n]"),
    ]);
}

#[test]
fn printf_follows_go() {
    assert_renders(&[
        (r#"{{printf "%5d|%-5d|%05d|%+d|%.3d" 1 2 -3 4 5}}"#, "    1|2    |-0003|+4|005"),
        (r#"{{printf "%x %#X %#o %b %c %t %%" 255 255 8 5 233 true}}"#, "ff 0XFF 010 101 é true %"),
        (r#"{{printf "%4s|%.1s|%q|%x" "é" "éa" "a\n\"" "hi"}}"#, r#"   é|é|"a\n\""|6869"#),
        (
            r#"{{printf "%.2f %e %g %.3g %v" 1.005 1.5 1e-5 1234.5 0.1}}"#,
            "1.00 1.500000e+00 1e-05 1.23e+03 0.1",
        ),
        (r#"{{print 1 2 "a" 3}} {{println "a" 1}}"#, "1 2a3 a 1\n"),
        (
            r#"{{html "<'&"}} {{js "<'\n"}} {{urlquery "a b&"}}"#,
            r"&lt;&#39;&amp; \u003C\'\u000A a+b%26",
        ),
    ]);
}

#[test]
fn helpers_take_their_subject_last() {
    assert_renders(&[
        (
            r#"{{env "NAME"}}|{{env "X"}}|{{envOrDefault "X" "d"}}|{{envOrDefault "EMPTY" "d"}}"#,
            "web||d|",
        ),
        ("{{7 | subtract 2}} {{7 | divide 2}} {{7 | divide 2.0}} {{7 | modulo 4}}", "5 3 3.5 3"),
        ("{{add 1 2}} {{multiply 2 1.5}} {{minimum 1 2}} {{maximum 1 2.5}}", "3 3 1 2.5"),
        (
            r#"{{parseInt "-3"}} {{parseUint ""}} {{parseBool "T"}} {{parseFloat "1.50"}}"#,
            "-3 0 true 1.5",
        ),
        (
            r#"{{" a,,b " | split "," | join "+"}} {{split "," "" | len}} {{split "" "ab"}}"#,
            "a++b 0 [a b]",
        ),
        (r#"{{"-ab-" | trim "-" | trimPrefix "a" | trimSuffix "x"}}{{trimSpace " c\n"}}"#, "bc"),
        (r#"{{"a.b" | replaceAll "." "_"}} {{"ab" | regexReplaceAll "(a)" "${1}c"}}"#, "a_b acb"),
        (
            r#"{{toTitle "it's a-b mIX"}} {{toLower "É"}} {{regexMatch "^a+$" "aa"}}"#,
            "It's A-B MIX é true",
        ),
        (r#"{{"a\n\nb" | indent 2}}"#, "  a\n\n  b"),
        (r#"{{split "," "a,b" | contains "b"}} {{in "abc" "bd"}}"#, "true false"),
        (r#"{{$l := split "," "a,x"}}{{containsAny $l "a"}} {{containsAll $l "a"}}"#, "true false"),
        (
            r#"{{eq 2 1 2}} {{ne "a" "a"}} {{le 1 1}} {{gt "b" "a"}} {{not 0}}"#,
            "true false true true true",
        ),
        (
            r#"{{base64Encode "??>"}} {{base64URLEncode "??>"}} {{base64Decode "aG\nk="}}"#,
            "Pz8+ Pz8- hi",
        ),
        (r#"{{slice (sha256Hex "abc") 0 16}}"#, "ba7816bf8f01cfea"),
    ]);
}

#[test]
fn decoded_binary_data_is_written_as_it_is() {
    assert_eq!(render(r#"{{base64Decode "/wCA"}}"#, &OPTIONS), Ok(vec![0xff, 0, 0x80]));
}

#[test]
fn other_delimiters_leave_the_usual_ones_as_text() {
    let options = Options { open: "[[", close: "]]", ..OPTIONS };
    assert_eq!(text(r#"{{a}} [[- env "NAME" -]] !"#, &options).unwrap(), "{{a}}web!");
}

#[test]
fn a_missing_key_is_an_error_only_when_asked() {
    let source = r#"{{(splitToMap "," "=" "a=1").b}}"#;
    assert_eq!(text(source, &OPTIONS).unwrap(), "");
    let error = text(source, &Options { strict: true, ..OPTIONS }).unwrap_err();
    assert_eq!(error.to_string(), r#"line 1: the map has no key "b""#);
}

#[test]
fn an_error_names_its_line_and_its_cause() {
    for (source, cause) in [
        ("{{if 1}}\n\n", "lacks its `end`"),
        ("{{end}}", "found `end`"),
        ("{{1\n\n", "lacks its }}"),
        ("{{/* a\n", "comment is not closed"),
        ("{{\"a\n\"}}", "quote is not closed"),
        ("{{}}", "expected a value"),
        ("{{(1}}", "expected `)`"),
        ("{{1 2}}", "only a function"),
        ("{{break}}", "only inside `range`"),
        ("{{if 0}}{{evn 1}}{{end}}", r#"no function "evn""#),
        ("{{$x}}", "$x is not declared"),
        ("{{env}}", "env: it takes 1 argument(s), and got 0"),
        (r#"{{mustEnv "EMPTY"}}"#, r#""EMPTY" is empty or not set"#),
        (r#"{{add 1 "2"}}"#, "expected a number, found string"),
        ("{{divide 0 1}}", "division by zero"),
        ("{{eq 1 1.0}}", "cannot compare int with float64"),
        (r#"{{index "a" -1}}"#, "out of range"),
        (r#"{{printf "%d" "a"}}"#, "%d cannot print a string"),
        (r#"{{with nomadVar "a"}}{{.b}}{{end}}"#, "nomadVar: there is nothing to read"),
        (r#"{{scratch.Set "a" 1}}"#, "scratch: this function is not supported"),
        ("{{sprig_list 1}}", "not supported"),
    ] {
        let error = text(&format!("a\n{{{{1 -}}}}\n{source}"), &OPTIONS).unwrap_err();
        assert!(error.line == 3 && error.cause.contains(cause), "{source}: {error}");
    }
}

#[test]
fn a_runaway_template_meets_a_limit() {
    for (source, cause) in [
        (&*"{{if 1}}".repeat(10_000), "nest more than"),
        (&format!("{{{{{}}}}}", "(".repeat(10_000)), "nest more than"),
        (r#"{{define "t"}}{{template "t"}}{{end}}{{template "t"}}"#, "nest more than"),
        (r#"{{define "t"}}{{(executeTemplate "t")}}{{end}}{{template "t"}}"#, "nest more than"),
        (&format!("{{{{range 99999999}}}}{}{{{{end}}}}", "x".repeat(9999)), "longer than"),
        ("{{loop 99999999999}}", "at most"),
        (r#"{{printf "%99999999999d" 1}}"#, "at most"),
    ] {
        assert!(text(source, &OPTIONS).unwrap_err().cause.contains(cause), "{cause}");
    }
}

#[test]
fn a_jumble_of_syntax_renders_or_fails_on_one_of_its_lines() {
    let pieces: Vec<&str> = "{{~{{~{{ ~}}~}}~ }}~{{- ~ -}}~/*~*/~\n~ ~ ~ ~é~\"~`~'~\\~(~)~|~,~:=~=~$x~$~.~.a~1~-~0x~e\
        ~\"a\"~\"%\"~if ~with ~range ~{{else}}~{{end}}~define ~block ~template ~break~print ~printf ~index ~slice "
        .split('~')
        .collect();
    let mut random = Rng::with_seed(1);
    let mut rendered = 0;
    for _ in 0..30_000 {
        let middle: String =
            (0..random.usize(..10)).map(|_| pieces[random.usize(..pieces.len())]).collect();
        let source = format!("{{{{{middle}}}}}");
        match render(&source, &OPTIONS) {
            Ok(_) => rendered += 1,
            Err(error) => assert!((1..=source.lines().count()).contains(&error.line), "{source}"),
        }
    }
    assert!(rendered > 300, "too few of the samples were valid: {rendered}");
}

/// A random well-formed template, and what it must give.
fn generate(random: &mut Rng, depth: u32, open: &str, close: &str) -> (String, String) {
    let action = |random: &mut Rng, body: &str| match random.u8(..3) {
        0 => format!("{open}{body}{close}"),
        1 => format!("{open} {body}\n{close}"),
        _ => format!(" \n{open}- {body} -{close}\t"),
    };
    let word: String =
        (0..3).map(|_| random.choice(['a', 'é', '"', '\\', '-', '$']).unwrap()).collect();
    if depth == 0 {
        let literal = format!("{:?}", format!("{word}{close}{open}"));
        return (
            format!("{word}{}", action(random, &literal)),
            format!("{word}{word}{close}{open}"),
        );
    }
    let (first, first_result) = generate(random, depth - 1, open, close);
    let (second, second_result) = generate(random, depth - 1, open, close);
    let count = random.usize(..3);
    let keyword = random.choice(["if", "with", "range"]).unwrap();
    let result = match (keyword, count) {
        (_, 0) => second_result,
        ("range", _) => first_result.repeat(count),
        _ => first_result,
    };
    let [start, middle, end] =
        [&format!("{keyword} ({count})"), "else", "end"].map(|body| action(random, body));
    (format!("{start}{first}{middle}{second}{end}"), result)
}

#[test]
fn a_generated_template_gives_what_it_was_built_to_give() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let (open, close) =
            random.choice([("{{", "}}"), ("[[", "]]"), ("«", "»"), ("<%", "%>")]).unwrap();
        let (source, result) = generate(&mut random, 4, open, close);
        assert_eq!(text(&source, &Options { open, close, ..OPTIONS }), Ok(result), "seed {seed}");
    }
}

#[test]
fn fuzzed_templates_render_within_bounds_or_name_a_line() {
    let samples = [
        r#"{{range $i, $e := split "," "a,b"}}{{printf "%5d %q" $i $e}}{{else}}-{{end}}"#,
        r#"{{with $d := env "DATA" | parseJSON}}{{index $d.a.b 1 | toJSON | indent 2}}{{end}}"#,
        r#"{{define "t"}}{{if lt . 3}}{{template "t" (add . 1)}}{{.}}{{end}}{{end}}{{template "t" 0}}"#,
        r#"{{- range loop 2 9}}{{multiply . 7 | divide 2 | modulo 5}}{{/* c */}}{{end -}}"#,
        r#"{{slice "héllo" 1 3 | replaceAll "l" "LL" | base64Encode | len}}{{'a'}}{{1e3}}"#,
    ];
    piton_testing::fuzz::run(&samples, |source| match render(source, &OPTIONS) {
        Ok(bytes) => assert!(bytes.len() <= 16 << 20),
        Err(error) => assert!(error.line > 0, "{error}"),
    });
}
