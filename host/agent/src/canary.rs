//! What keeps a canary from running beside another allocation.

use piton_lifecycle::Placement;

/// The obstacle and its fix.
pub fn obstacle(canary: &Placement, other: &Placement) -> Option<(String, &'static str)> {
    let (own, others) = (canary.group(), other.group());
    let exclusive = |placement: &Placement| {
        let ports = placement.group().ports.iter().filter(|port| !port.ignore_collision);
        Vec::from_iter(ports.filter_map(|port| port.fixed))
    };
    if let Some(port) = exclusive(canary).iter().find(|port| exclusive(other).contains(port)) {
        let why = format!("its canary could never get port {port}");
        return Some((why, "set `canary = 0`, or remove `static`"));
    }
    for request in own.volumes.values() {
        for held in others.volumes.values().filter(|it| it.source == request.source) {
            let Some((wanted, has)) = request.csi.as_ref().zip(held.csi.as_ref()) else { continue };
            let both_write = !request.read_only && !held.read_only;
            if wanted.access_mode != has.access_mode || !has.access_mode.is_shared(both_write) {
                let why = format!(
                    "its canary could never claim volume {}, which is held as {}",
                    request.source, has.access_mode
                );
                return Some((why, "set `canary = 0`, so that the old allocation stops first"));
            }
        }
    }
    own.ephemeral_disk.sticky.then(|| {
        let why = "its canary could not inherit the sticky disk, whose data would be lost";
        (why.into(), "set `canary = 0`, or remove `sticky` and `migrate`")
    })
}
