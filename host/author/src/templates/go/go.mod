module hook

go 1.25

require piton v0.0.0

require go.bytecodealliance.org/pkg v0.2.3 // indirect

// `piton hook build` writes the SDK here.
replace piton => ./generated/piton
