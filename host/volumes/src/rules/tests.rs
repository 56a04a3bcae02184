use piton_parser::{SourceFile, parse_volume};
use piton_spec::id::{JobId, JobKey, NodeId};
use piton_spec::volume::AccessMode::*;

use super::super::record::NodeUse;
use super::super::record::Presence::{self, Uncertain};
use super::*;

fn alloc(name: &str) -> AllocId {
    AllocId::new(name).unwrap()
}

/// A volume of this mode, with a claim for each allocation: its name, whether it only reads, and
/// its publication.
fn volume(mode: AccessMode, shared: [Presence; 2], claims: &[(&str, bool, Presence)]) -> Volume {
    let file = format!(
        "type = \"csi\"\nid = \"v\"\nplugin_id = \"p\"\n\
         capability {{\naccess_mode = \"{mode}\"\nattachment_mode = \"file-system\"\n}}"
    );
    let spec = parse_volume(&SourceFile::new("v.hcl", file), &Default::default()).unwrap().value;
    let mut volume = Volume::new(spec, Phase::Ready);
    let node = NodeId::new("node").unwrap();
    volume.usage = Some(usage(&volume));
    let on_node = NodeUse {
        departed: Vec::new(),
        attachment: shared[0],
        vendor_node_id: String::new(),
        publish_context: [].into(),
        staging: shared[1],
        staging_dir: String::new(),
    };
    volume.nodes.insert(node.clone(), on_node);
    volume.claims.extend(claims.iter().map(|&(name, read_only, publication)| Claim {
        is_unconfirmed: false,
        alloc: alloc(name),
        job: JobKey { namespace: Default::default(), id: JobId::new("job").unwrap() },
        node: node.clone(),
        label: "data".into(),
        read_only,
        step: ClaimStep::Taken,
        publication,
        publish_dir: String::new(),
        mounted: false,
        last_error: None,
    }));
    volume
}

fn usage(volume: &Volume) -> Usage {
    Usage { capability: volume.spec.capabilities[0], mount_options: Default::default() }
}

#[test]
fn each_access_mode_admits_only_the_second_user_that_it_allows() {
    // The mode, whether the first and the second user only read, and whether both fit.
    for (mode, first, second, fits) in [
        (SingleNodeWriter, false, true, false),
        (SingleNodeReaderOnly, true, true, false),
        (MultiNodeReaderOnly, true, true, true),
        (MultiNodeSingleWriter, false, true, true),
        (MultiNodeSingleWriter, true, false, true),
        (MultiNodeSingleWriter, false, false, false),
        (MultiNodeMultiWriter, false, false, true),
    ] {
        let volume = volume(mode, [Present; 2], &[("a", first, Present)]);
        let verdict = admit(&volume, &usage(&volume), second);
        assert_eq!(verdict.is_ok(), fits, "{mode} {first} {second}");
        assert!(!matches!(verdict, Err(Denied::Never(_))));
    }
}

#[test]
fn a_user_that_has_made_no_call_yet_keeps_the_volume_staged() {
    let claims = [("a", false, Absent), ("b", false, Absent)];
    let volume = volume(MultiNodeMultiWriter, [Present; 2], &claims);
    assert!(permit(&volume, &alloc("a"), Step::Unstage).is_err());
    assert!(permit(&volume, &alloc("a"), Step::Free).is_ok());
}

#[test]
fn the_last_user_undoes_even_uncertain_effects_in_order() {
    let legal = |shared, publication| {
        let volume = volume(SingleNodeWriter, shared, &[("a", false, publication)]);
        [Step::Unstage, Step::Detach, Step::Free]
            .map(|step| permit(&volume, &alloc("a"), step).is_ok())
    };
    assert_eq!(legal([Uncertain, Uncertain], Uncertain), [false, false, false]);
    assert_eq!(legal([Uncertain, Uncertain], Absent), [true, false, false]);
    assert_eq!(legal([Uncertain, Absent], Absent), [true, true, false]);
    assert_eq!(legal([Absent, Absent], Absent), [true, true, true]);
}

#[test]
fn a_node_reaches_a_volume_if_it_matches_any_one_topology_whole() {
    let topology = |pairs: &[(&str, &str)]| -> Topology {
        pairs.iter().map(|(key, value)| (key.to_string(), value.to_string())).collect()
    };
    let node = topology(&[("Zone", "a"), ("rack", "1")]);
    assert!(reaches(&node, &[]));
    assert!(reaches(&node, &[topology(&[("zone", "b")]), topology(&[("zone", "a")])]));
    assert!(!reaches(&node, &[topology(&[("zone", "a"), ("rack", "2")])]));
}
