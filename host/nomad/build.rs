fn main() -> piton_protogen::Result {
    let files = ["nomad/base.proto", "nomad/controller.proto", "nomad/driver.proto"];
    piton_protogen::compile(&files, |builder, _| builder.build_client(false))
}
