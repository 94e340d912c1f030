//! Shows that long work is going on. Nothing is drawn unless standard error is a terminal.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

/// A spinner that clears itself when it is dropped.
pub(crate) fn spinner(doing: String) -> ProgressBar {
    let bar = undrawn_spinner().with_message(doing);
    bar.enable_steady_tick(Duration::from_millis(100));
    bar
}

/// The same, but it shows and turns only when it is ticked.
pub(crate) fn undrawn_spinner() -> ProgressBar {
    let style = ProgressStyle::with_template("{spinner} {msg} {elapsed}").expect("the template is valid");
    ProgressBar::new_spinner().with_style(style).with_finish(ProgressFinish::AndClear)
}
