//! What operators need in their second week: the recipes of the manual.
mod alerts;
mod congestion;
mod guards;
mod jobs;
mod reloading;
mod signing_in;
mod tokens;
mod traces;
mod trends;
mod upkeep;
