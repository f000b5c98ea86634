//! The progress bar of an upload or a download.

use indicatif::{ProgressBar, ProgressFinish, ProgressStyle};

use super::remote::plain;

/// It is drawn on standard error, and only if that is a terminal.
pub fn progress_bar(name: &str, length: Option<u64>) -> ProgressBar {
    let (bar, template) = match length {
        Some(length) => (ProgressBar::new(length), "{msg} {wide_bar} {bytes}/{total_bytes} {bytes_per_sec} {eta}"),
        None => (ProgressBar::no_length(), "{msg} {bytes} {bytes_per_sec}"),
    };
    let style = ProgressStyle::with_template(template).expect("our template");
    bar.with_style(style).with_message(plain(name)).with_finish(ProgressFinish::AndClear)
}
