mod fuzz;
mod seeds;
mod stored;
