mod listener;
mod settings;
