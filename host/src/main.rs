//! The `piton` command.

use piton as _;

fn main() {}
