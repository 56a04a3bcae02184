//! Code generated from `proto/nomad/`.

pub use packages::base::proto as base;
pub use packages::drivers::proto as driver;

pub mod controller {
    tonic::include_proto!("plugin");
}

/// Nested as the packages are, since one refers to the other.
mod packages {
    pub mod base {
        pub mod proto {
            tonic::include_proto!("hashicorp.nomad.plugins.base.proto");
        }
    }

    pub mod drivers {
        pub mod proto {
            tonic::include_proto!("hashicorp.nomad.plugins.drivers.proto");
        }
    }
}

impl From<&piton_driver::Exit> for driver::ExitStatus {
    fn from(exit: &piton_driver::Exit) -> Self {
        let signal = exit.signal.unwrap_or_default();
        Self { code: exit.code, signal, out_of_memory: exit.out_of_memory }
    }
}

/// Zero if it is missing or negative.
pub fn duration(given: Option<prost_types::Duration>) -> std::time::Duration {
    given.and_then(|it| it.try_into().ok()).unwrap_or_default()
}
