//! Progress bars. They are drawn on standard error, only if it is a terminal, and leave no trace.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A spinner with a message, until [`set`] gives it a length.
pub fn spinner() -> ProgressBar {
    let bar = ProgressBar::new_spinner().with_finish(ProgressFinish::AndClear);
    bar.set_style(style("{spinner} {elapsed:>3} {wide_msg}"));
    if !bar.is_hidden() {
        bar.enable_steady_tick(Duration::from_millis(200));
    }
    bar
}

/// Shows how much of the work is done.
pub fn set(bar: &ProgressBar, done: u64, all: u64) {
    if bar.length() != Some(all) {
        bar.set_style(style("{spinner} {elapsed:>3} {bar:30} {human_pos}/{human_len} {wide_msg}"));
        bar.set_length(all);
    }
    bar.set_position(done);
}

fn style(template: &str) -> ProgressStyle {
    ProgressStyle::with_template(template).expect("the template is valid")
}
