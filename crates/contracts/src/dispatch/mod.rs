//! From a request to a running kernel: [`registry`] binds contracts to code, [`planner`] chooses among them, and
//! a [`plan`] makes the call.

pub(crate) mod operand;
pub(crate) mod plan;
pub(crate) mod planner;
pub(crate) mod registry;
