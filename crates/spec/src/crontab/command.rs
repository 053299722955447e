//! What can be told from the words of a command: whether a user stands first, and a job's name.

use super::line::first_word;

/// Words of the shell's grammar whose own part of a command runs no program of interest.
const CONDITIONS: [&str; 10] =
    ["if", "elif", "for", "while", "until", "case", "fi", "done", "esac", "select"];
/// Commands that only prepare for the work.
const PREPARES: [&str; 13] = [
    "cd", "test", "[", "[[", "command", "sleep", ".", "source", "export", "umask", "set", "true",
    "false",
];
/// Words that stand before the program that does the work.
const WRAPS: [&str; 23] = [
    "nice", "ionice", "nohup", "timeout", "flock", "sudo", "env", "exec", "chronic", "time", "sh",
    "bash", "zsh", "python", "perl", "php", "ruby", "node", "java", "bundle", "then", "else", "do",
];
/// Other common commands that are nobody's user name.
const COMMANDS: &str = "echo printf date cat ls cp mv rm mkdir rmdir touch ln chmod chown find grep \
    sed awk tar gzip zip du df rsync scp ssh curl wget make kill pkill killall pgrep logger \
    logrotate systemctl service run-parts certbot apt apt-get npm npx yarn pip mysqldump pg_dump \
    psql kubectl aws restic borg rclone ping xargs su runuser which";
/// Names of both a common command and a common user.
const BOTH: [&str; 5] = ["git", "mysql", "mail", "docker", "sync"];

/// Whether a system could have a user of this name.
pub(super) fn is_user_name(word: &str) -> bool {
    word.starts_with(|c: char| c.is_ascii_alphabetic() || c == '_')
        && word.chars().all(|c| c.is_ascii_alphanumeric() || matches!(c, '_' | '-' | '.' | ':'))
}

pub(super) fn is_known_command(word: &str) -> bool {
    let word = unversioned(word);
    [&CONDITIONS[..], &PREPARES, &WRAPS].iter().any(|list| list.contains(&word))
        || COMMANDS.split_whitespace().any(|command| command == word)
        || [".sh", ".py", ".pl", ".rb", ".php"].iter().any(|ending| word.ends_with(ending))
}

/// Whether the text also reads as a user and then a command.
pub(super) fn may_start_with_user(text: &str) -> bool {
    let (word, rest) = first_word(text);
    let (next, _) = first_word(rest);
    let is_path = next.contains('/') && !next.contains("://");
    let starts_command = match BOTH.contains(&word) {
        true => is_path || is_known_command(next) || BOTH.contains(&next),
        // The flags of cron itself come after the user.
        false if matches!(next, "-n" | "-q" | "-s") => rest.contains(" /"),
        false => !next.contains("://") && next.starts_with(can_start_command),
    };
    is_user_name(word) && !is_known_command(word) && starts_command && !next.starts_with(['>', '<'])
}

fn can_start_command(c: char) -> bool {
    c.is_alphabetic() || "/.~$([{!_\"'".contains(c)
}

/// `python` for `python3.12`.
fn unversioned(word: &str) -> &str {
    Some(word.trim_end_matches(|c: char| c.is_ascii_digit() || c == '.'))
        .filter(|name| !name.is_empty())
        .unwrap_or(word)
}

/// A name for a job, from the program that does its command's work. A command with no such program
/// is named for its file, and one that starts with `if`, `for` or the like for both.
pub(super) fn name_for(command: &str, file_name: Option<&str>) -> String {
    let file =
        file_name.and_then(|path| path.rsplit('/').next()?.split('.').find(|it| !it.is_empty()));
    let program = program_of(command).map(|program| match program.rsplit_once('.') {
        Some((stem, _)) if !stem.is_empty() => stem,
        _ => program,
    });
    let needs_file = program.is_none() || CONDITIONS.contains(&first_word(command).0);
    let mut parts = Vec::from_iter(file.filter(|_| needs_file).into_iter().chain(program));
    parts.dedup();
    let words =
        parts.iter().flat_map(|it| it.split(|c: char| !c.is_ascii_alphanumeric() && c != '_'));
    let mut name = words.filter(|word| !word.is_empty()).collect::<Vec<_>>().join("-");
    name.truncate(48);
    if name.is_empty() { "job".to_owned() } else { name.to_ascii_lowercase() }
}

fn program_of(command: &str) -> Option<&str> {
    let is_filler = |file: &&str| PREPARES.contains(file) || CONDITIONS.contains(file);
    let is_program = |file: &&str| {
        is_filler(file)
            || (file.contains(|c: char| c.is_ascii_alphabetic())
                && !WRAPS.contains(&unversioned(file))
                && !file.ends_with(".lock"))
    };
    // A condition may itself have several parts, so the work comes after its `then` or `do`.
    let is_compound = CONDITIONS.contains(&first_word(command).0);
    let parts = command.split([';', '&', '|', '(', '{']);
    let is_condition =
        |part: &&str| is_compound && !matches!(first_word(part.trim()).0, "then" | "do");
    parts.skip_while(is_condition).find_map(|part| {
        let words = part.split_whitespace().map(|word| word.trim_matches(['"', '\'']));
        let words = words.take_while(|word| !word.contains('>') && !word.starts_with('#'));
        let words = words.filter(|word| !word.contains('=') && !word.starts_with('-'));
        let mut files = words.map(|word| word.rsplit('/').next().unwrap_or(word));
        files.find(is_program).filter(|file| !is_filler(file))
    })
}
