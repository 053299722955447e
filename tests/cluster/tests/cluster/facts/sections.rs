//! The examples of the manual, for tests that follow them to the letter.

use duely_harness::repository;

/// The code blocks in this language under one `##` heading of a page, such as `fan-out.md`.
#[track_caller]
pub fn blocks(page: &str, heading: &str, language: &str) -> Vec<String> {
    let text = std::fs::read_to_string(repository().join("docs").join(page)).unwrap();
    let section = text.split("\n## ").find(|section| section.lines().next() == Some(heading));
    let section = section.unwrap_or_else(|| panic!("{page} has no section {heading:?}"));
    let fence = format!("```{language}\n");
    let block = |rest: &str| rest.split("```").next().unwrap_or_default().to_owned();
    section.split(fence.as_str()).skip(1).map(block).collect()
}
