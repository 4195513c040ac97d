//! The parts of the help that clap does not lay out: the groups of subcommands, and the examples.

use clap::Command;
use clap::builder::styling::Styles;

/// The heading of the flags that only matter for a URL.
pub(crate) const URLS: &str = "URLs";

static STYLES: Styles = Styles::styled();

const GROUPS: [(&str, &[&str]); 6] = [
    ("Make a cache", &["ingest", "get"]),
    ("Look at it", &["info", "head", "sample", "stats"]),
    ("Use it", &["export", "eval", "bench"]),
    ("Check it", &["verify", "repair", "checksum", "diff"]),
    ("Manage it", &["tags", "copy", "drop-columns", "gc"]),
    ("Set up a shell", &["completions"]),
];

const EXAMPLES: &[(&str, &str)] = &[
    ("Make a cache of a table", "rowmap ingest train.csv --label species -o train.rowmap"),
    ("See what it holds", "rowmap info train.rowmap"),
    ("Check every byte of it", "rowmap verify train.rowmap"),
];

const NOTES: &str = "\
`rowmap COMMAND -h` lists a command's flags, and `--help` explains them.
A cache or a source may be a URL: s3://, gs://, az:// or, to read, http(s)://.
Exit status: 0 on success, 1 on bad data, 2 on bad usage.";

fn heading(text: &str) -> String {
    let style = STYLES.get_header();
    format!("{style}{text}:{style:#}")
}

/// Lays out pairs of a purpose and a command line. Clap would wrap one of over 78 characters.
pub(crate) fn examples(pairs: &[(&str, &str)]) -> String {
    let each = pairs.iter().map(|(purpose, line)| format!("  # {purpose}\n  {line}"));
    format!("{}\n{}", heading("Examples"), Vec::from_iter(each).join("\n"))
}

/// Gives the whole command a help that lists its subcommands by job.
pub(crate) fn with_groups(command: Command) -> Command {
    let width = command.get_subcommands().map(|it| it.get_name().len()).max().unwrap_or(0);
    let line = |name: &&str| {
        let (about, style) = (command.find_subcommand(name)?.get_about()?, STYLES.get_literal());
        Some(format!("  {style}{name:width$}{style:#}  {about}"))
    };
    let groups = GROUPS.map(|(job, names)| {
        format!("{}\n{}", heading(job), Vec::from_iter(names.iter().filter_map(line)).join("\n"))
    });
    let template = [
        "{about-with-newline}\n{usage-heading} {usage}\n\n{before-help}",
        &heading("Options"),
        "\n{options}{after-help}",
    ];
    command
        .help_template(template.concat())
        .before_help(groups.join("\n\n"))
        .after_help(format!("{}\n\n{NOTES}", examples(EXAMPLES)))
}
