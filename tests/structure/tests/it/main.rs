mod cases;
mod workspace;
