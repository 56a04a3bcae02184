//! A correct life passes the model, and each way of spoiling it is reported.

use tonic::Code;

use crate::scripted::model::Kind::*;
use crate::scripted::model::*;

const LIFE: [Kind; 10] = [
    Create,
    Attach,
    Stage,
    Publish,
    ControllerExpand,
    NodeExpand,
    Unpublish,
    Unstage,
    Detach,
    Delete,
];

/// What a correct orchestrator would send now.
fn correct(model: &Model, kind: Kind, name: &str) -> Call {
    let volume = model.storage().volumes.get(&vendor_id(name)).cloned().unwrap_or_default();
    Call {
        kind,
        authority: "localhost".into(),
        name: name.into(),
        volume_id: vendor_id(name),
        node_id: NODE_ID.into(),
        staging_path: format!("/staging/{name}"),
        target_path: format!("/target/{name}"),
        capabilities: vec![Capability { mode: 1, ..Capability::default() }],
        secrets: [("key".into(), "value".into())].into(),
        volume_context: volume.context,
        publish_context: volume.attachment.map(|made| made.publish_context).unwrap_or_default(),
        ..Call::default()
    }
}

fn send(model: &mut Model, call: Call, found: Found) -> Code {
    let (id, verdict) = model.begin(call, found);
    let code =
        verdict.and_then(|()| model.apply(id)).map_or_else(|status| status.code(), |_| Code::Ok);
    model.end(id, code);
    code
}

fn step(model: &mut Model, kind: Kind, name: &str) -> Code {
    send(model, correct(model, kind, name), Found::PREPARED)
}

/// A model whose volume `data` has lived up to and including `last`.
fn after(last: Kind) -> Model {
    let mut model = Model::default();
    for kind in LIFE.split_inclusive(|kind| *kind == last).next().into_iter().flatten() {
        assert_eq!(step(&mut model, *kind, "data"), Code::Ok);
    }
    model
}

#[test]
fn a_correct_life_with_every_call_repeated_is_clean() {
    let mut model = Model::default();
    for kind in LIFE {
        assert_eq!([(); 2].map(|()| step(&mut model, kind, "data")), [Code::Ok; 2]);
        assert_eq!(model.leftovers().is_empty(), matches!(kind, Create | Detach | Delete));
    }
    assert_eq!(model.violations(), [""; 0]);
}

#[test]
fn each_broken_duty_is_reported_and_refused() {
    type Spoil = fn(&mut Call, &mut Found, &mut Features);
    let cases: &[(Kind, Kind, Spoil, &str)] = &[
        (Create, Stage, |_, _, _| {}, "no attach has succeeded"),
        (Attach, Publish, |_, _, _| {}, "no stage has succeeded"),
        (Publish, Unstage, |_, _, _| {}, "still published"),
        (Stage, Detach, |_, _, _| {}, "still staged"),
        (Attach, Delete, |_, _, _| {}, "still attached"),
        (Attach, NodeExpand, |_, _, _| {}, "not mounted"),
        (Stage, Stage, |call, _, _| call.staging_path += "2", "second staging path"),
        (Stage, Unstage, |call, _, _| call.staging_path += "2", "staged elsewhere"),
        (Stage, Publish, |call, _, _| call.staging_path.clear(), "staged elsewhere"),
        (Stage, Publish, |call, _, _| call.target_path = "a".into(), "not absolute"),
        (Publish, Publish, |call, _, _| call.target_path += "2", "no second target"),
        (Publish, Publish, |call, _, _| call.readonly = true, "other arguments"),
        (Attach, Stage, |_, found, _| found.staging_dir = false, "staging directory"),
        (Stage, Publish, |_, found, _| found.target_parent = false, "parent is missing"),
        (Stage, Publish, |_, found, _| found.target = true, "created the target"),
        (Create, Attach, |call, _, _| call.volume_id = "data".into(), "volume id"),
        (Create, Attach, |call, _, _| call.node_id = "agent".into(), "node id"),
        (Attach, Detach, |call, _, _| call.node_id.clear(), "every node"),
        (Attach, Detach, |call, _, _| call.secrets.clear(), "secrets"),
        (Create, Attach, |call, _, _| call.volume_context.clear(), "volume context"),
        (Attach, Stage, |call, _, _| call.publish_context.clear(), "publish context"),
        (Create, Attach, |call, _, _| call.capabilities.clear(), "capability is missing"),
        (Create, Attach, |call, _, _| call.readonly = true, "PUBLISH_READONLY"),
        (Create, Attach, |call, _, _| call.capabilities[0].mode = 7, "SINGLE_NODE_MULTI_WRITER"),
        (Create, Attach, |call, _, _| call.instance.role = Role::Node, "does not offer"),
        (Create, Attach, |_, _, features| features.attach = false, "does not offer"),
        (Create, Create, |call, _, _| call.requisite = vec![Map::new()], "ACCESSIBILITY"),
        (Create, Probe, |call, _, _| call.authority = "%2Fcsi.sock".into(), ":authority"),
        (Publish, NodeExpand, |call, _, _| call.required_bytes = 1, "has not expanded"),
        (
            Attach,
            ControllerExpand,
            |_, _, features| features.expansion = Expansion::Offline,
            "offline",
        ),
    ];
    for (last, kind, spoil, expected) in cases {
        let mut model = after(*last);
        let (mut call, mut found) = (correct(&model, *kind, "data"), Found::PREPARED);
        spoil(&mut call, &mut found, &mut model.features);
        assert_eq!(send(&mut model, call, found), Code::FailedPrecondition, "{expected}");
        let violations = model.violations();
        assert!(matches!(&violations[..], [one] if one.contains(expected)), "{violations:?}");
    }
}

#[test]
fn the_nodes_limit_and_topology_are_duties() {
    let mut model = after(Attach);
    model.features.max_volumes = 1;
    model.features.topology = [("zone".into(), "a".into())].into();
    step(&mut model, Create, "far");
    model.features.topology = [("zone".into(), "b".into())].into();
    step(&mut model, Attach, "far");
    assert_eq!(
        model.violations(),
        [
            "Attach vendor-far: the volume's topology excludes this node",
            "Attach vendor-far: the node's volume limit is reached"
        ]
    );
}

#[test]
fn going_on_after_a_lost_reply_is_reported() {
    let mut model = after(Attach);
    let (id, _) = model.begin(correct(&model, Stage, "data"), Found::PREPARED);
    model.apply(id).unwrap();
    model.end(id, Code::Unavailable);
    step(&mut model, Publish, "data");
    assert_eq!(model.violations(), ["Publish vendor-data: no stage has succeeded"]);
}

#[test]
fn an_overlap_counts_only_while_the_first_caller_waits() {
    let mut model = after(Create);
    step(&mut model, Create, "other");
    let (held, _) = model.begin(correct(&model, Attach, "data"), Found::PREPARED);
    assert_eq!(step(&mut model, Attach, "other"), Code::Ok);
    assert_eq!((model.violations().len(), model.attach_overlaps()), (0, 1));
    assert_eq!(step(&mut model, Detach, "data"), Code::Aborted);
    model.abandon(held, model.log().len());
    assert_eq!(step(&mut model, Detach, "data"), Code::Aborted);
    assert_eq!(model.violations(), ["Detach vendor-data: Attach is still in flight"]);
}

#[test]
fn after_a_reboot_staging_is_owed_again_and_the_old_target_is_allowed() {
    let mut model = after(Publish);
    model.reboot();
    assert_eq!(model.leftovers(), ["vendor-data is attached"]);
    assert_eq!(step(&mut model, Publish, "data"), Code::FailedPrecondition);
    step(&mut model, Stage, "data");
    let publish = correct(&model, Publish, "data");
    assert_eq!(send(&mut model, publish, Found { target: true, ..Found::PREPARED }), Code::Ok);
}
