fn main() -> piton_protogen::Result {
    piton_protogen::compile(&["csi.proto"], |builder, _| builder)
}
