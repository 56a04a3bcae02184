//! Volume and config files, and files as editors save them.

use std::path::Path;

use piton_spec::hook::{Access, OnFailure, SecretSource, Source};
use piton_spec::volume::Content;
use serde_json::json;

use super::{CONFIG, GRANTS, JOB, VOLUME, VOLUME_JSON, file, job, volume};
use crate::source::MAX_FILE_BYTES;
use crate::{FileKind, SourceFile, parse_config, sniff};

#[test]
fn a_volume_means_the_same_in_hcl1_json_and_hcl2() {
    let spec = volume(VOLUME).unwrap().value;
    assert_eq!((spec.capacity_min_bytes, spec.capacity_max_bytes), (1_000_000_000, 1 << 30));
    assert_eq!(spec.content, Some(Content::Snapshot("snap-1".into())));
    assert_eq!(json!(spec.parameters), json!({ "csi.example/tier": "${fast}", "iops": "3000" }));
    assert_eq!(json!(spec.required_topologies), json!([{ "zone": "a" }, { "zone": "b" }]));
    assert_eq!(spec.secrets["key"].expose(), "hunter2");

    assert_eq!(volume(VOLUME_JSON).unwrap().value, spec);
    let hcl2 =
        (VOLUME.replace("parameters {", "parameters = {").replace("segments {", "segments = {"))
            .replace("${fast}", "$${fast}")
            .replace("3000", "3 * 1000");
    assert_eq!(volume(&hcl2).unwrap().value, spec);
}

#[test]
fn any_json_reads_as_serde_json_reads_it() {
    fn value(rng: &mut fastrand::Rng, depth: u32) -> serde_json::Value {
        let text = |rng: &mut fastrand::Rng| -> String {
            (0..4)
                .map(|_| rng.choice(['a', '"', '\\', '\n', '#', '/', '}', 'é', '\0']).unwrap())
                .collect()
        };
        match rng.u8(..if depth == 0 { 3 } else { 5 }) {
            0 => rng.i64(..).into(),
            1 => text(rng).into(),
            2 => rng.bool().into(),
            3 => (0..rng.u8(..4)).map(|_| value(rng, depth - 1)).collect(),
            _ => (0..rng.u8(..4)).map(|_| (text(rng), value(rng, depth - 1))).collect(),
        }
    }
    use crate::lang::{Content, loose};
    let mut rng = fastrand::Rng::with_seed(4);
    for _ in 0..500 {
        let value = json!({ "v": value(&mut rng, 4) });
        for text in [format!("{value}"), format!("{value:#}")] {
            assert_eq!(loose::to_value(Content::Body(loose::parse(&text).unwrap())), value);
        }
    }
}

#[test]
fn a_config_resolves_paths_and_reads_hooks() {
    let config = parse_config(&file(CONFIG), Path::new("/etc/piton"), GRANTS).unwrap().value;
    assert_eq!(config.data_dir.unwrap(), Path::new("/etc/piton/data"));
    assert_eq!(config.node.dynamic_ports, 21000..=21999);
    assert_eq!((config.tasks.allow_raw_exec, config.images.max_layer_bytes), (false, 1 << 30));
    assert_eq!(config.host_volumes["certs"].path, Path::new("/etc/ssl/certs"));

    let [owner, template] = &config.hooks[..] else { panic!() };
    assert_eq!(owner.source, Some(Source::File("/etc/piton/hooks/owner.wasm".into())));
    assert_eq!((owner.order, owner.on_failure), (Some(50), Some(OnFailure::Ignore)));
    assert_eq!((owner.memory_bytes, &*owner.select.job[0]), (Some(64 << 20), "db-*"));
    assert_eq!(owner.grants.as_ref().unwrap().access("volumes"), Some(Access::Write));
    assert_eq!(owner.secrets["token"], SecretSource::Env("TOKEN".into()));
    assert_eq!(owner.config, json!({ "uid": 999, "modes": { "data": "0700" } }));
    assert_eq!(
        (template.enabled, &template.grants, &template.config),
        (false, &None, &owner.config)
    );

    assert_eq!(parse_config(&file(""), Path::new("/"), GRANTS).unwrap().value, Default::default());
}

#[test]
fn how_a_file_is_saved_changes_nothing() {
    let ways: [fn(&str) -> String; 6] = [
        |text| format!("\u{feff}{text}"),
        |text| text.replace('\n', "\r\n"),
        |text| text.replace('\n', "\r"),
        |text| text.replace(" = ", "\t=\t").replace("\n  ", "\n\t"),
        |text| text.trim_end().into(),
        |text| format!("# 日本語 “é”\n/* \" */\n{text}// end"),
    ];
    let config = |text: &str| parse_config(&file(text), Path::new("/"), GRANTS).unwrap();
    for save in ways {
        assert_eq!(job(&save(JOB)).unwrap(), job(JOB).unwrap());
        assert_eq!(volume(&save(VOLUME)).unwrap(), volume(VOLUME).unwrap());
        assert_eq!(config(&save(CONFIG)), config(CONFIG));
    }
}

#[test]
fn a_file_that_is_not_small_utf8_text_is_refused() {
    let dir = tempfile::tempdir().unwrap();
    for (bytes, ending) in [
        (b"a\nb = \"\xe9\"".to_vec(), "f:2:6: this is not UTF-8 text; save the file as UTF-8"),
        (vec![b' '; MAX_FILE_BYTES + 1], "keep large data in a volume or an image"),
    ] {
        std::fs::write(dir.path().join("f"), bytes).unwrap();
        let error = SourceFile::read(&dir.path().join("f")).unwrap_err().to_string();
        assert!(error.ends_with(ending), "{error}");
    }
}

#[test]
fn a_file_is_read_in_the_encoding_that_its_byte_order_mark_names() {
    let text = format!("\u{feff}# é 日本語\r\n{JOB}");
    for encode in [u16::to_le_bytes, u16::to_be_bytes] {
        let bytes: Vec<_> = text.encode_utf16().flat_map(encode).collect();
        let read = SourceFile::read_from("f".into(), Ok(&bytes[..])).unwrap();
        assert_eq!(job(&read.text).unwrap(), job(JOB).unwrap());
    }
    let unmarked: Vec<_> = JOB.encode_utf16().flat_map(u16::to_le_bytes).collect();
    let read = SourceFile::read_from("f".into(), Ok(&unmarked[..]));
    let error = read.and_then(|read| job(&read.text)).unwrap_err().to_string();
    assert!(error.contains("UTF-8"), "{error}");
}

#[test]
fn files_are_told_apart_even_when_broken() {
    for (text, kind) in [
        (JOB, FileKind::Job),
        (VOLUME, FileKind::Volume),
        (VOLUME_JSON, FileKind::Volume),
        (CONFIG, FileKind::Config),
    ] {
        assert_eq!(sniff(&file(text)), kind);
        assert_eq!(sniff(&file(&format!("{text} ]"))), kind);
    }
    assert_eq!(sniff(&file("job = \"a\"\nplugin_id = \"b\"")), FileKind::Vars);
    assert_eq!(sniff(&SourceFile::new("prod.vars.hcl", "data_dir = 1")), FileKind::Vars);
    assert_eq!(sniff(&file("# Notes\n\nRun it.")), FileKind::Unknown);
}

#[test]
fn a_block_devices_mount_options_are_dropped_with_a_warning() {
    let parsed = volume(
        "type = \"csi\"\nid = \"v\"\nplugin_id = \"p\"\nmount_options { fs_type = \"ext4\" }\n\
         capability {\naccess_mode = \"single-node-writer\"\nattachment_mode = \"block-device\"\n}",
    );
    let crate::Parsed { value, warnings } = parsed.unwrap();
    assert_eq!(value.mount_options, Default::default());
    assert!(warnings[0].to_string().contains("`mount_options` is ignored"));
}
