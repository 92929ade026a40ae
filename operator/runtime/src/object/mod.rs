//! The usual shape of a controller, one pass for each object of one kind, as a layer on the core.

mod children;
mod context;
mod controller;
mod events;
mod status;
mod stored;
mod without;

pub use self::{context::Context, controller::Controller, stored::Object};
