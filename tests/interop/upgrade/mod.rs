//! Java Hudi judges version changes: what they leave, and every stage at which one can stop.

mod afterwards;
mod site;
mod stages;
