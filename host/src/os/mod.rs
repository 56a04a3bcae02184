//! Linux facilities that several layers need.
