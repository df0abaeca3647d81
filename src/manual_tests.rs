//! Checks that every command line in the help text and the manual parses.

use std::path::Path;

use clap::{Command, CommandFactory, Parser};

use crate::Cli;

/// Returns the arguments of each `meterbook …` that starts a line or follows a pipe, up to a comment or a redirection.
fn extract_command_lines(text: &str) -> Vec<Vec<String>> {
    let stages = text.lines().flat_map(|line| line.split(" | ")).map(str::trim);
    let arguments = stages.filter(|stage| stage.starts_with("meterbook ")).map(|stage| shlex::split(stage).unwrap());
    arguments.map(|arguments| arguments.into_iter().take_while(|argument| argument != ">").collect()).collect()
}

fn assert_parses(arguments: &[String]) {
    if let Err(error) = Cli::try_parse_from(arguments) {
        panic!("{}: {error}", arguments.join(" "));
    }
}

fn assert_has_example(command: &Command, path: &str) {
    let examples = extract_command_lines(&command.get_after_help().map(ToString::to_string).unwrap_or_default());
    assert!(examples.iter().any(|arguments| arguments.join(" ").starts_with(path)), "`{path} --help` has no example");
    examples.iter().for_each(|arguments| assert_parses(arguments));
    command
        .get_subcommands()
        .for_each(|subcommand| assert_has_example(subcommand, &format!("{path} {}", subcommand.get_name())));
}

#[test]
fn help_of_every_command_has_a_valid_example() {
    assert_has_example(&Cli::command(), "meterbook");
}

#[test]
fn every_command_in_the_manual_parses() {
    let root = Path::new(env!("CARGO_MANIFEST_DIR"));
    let pages = root.join("docs").read_dir().unwrap().map(|entry| entry.unwrap().path());
    let mut command_count = 0;
    for page in pages.filter(|path| path.extension().unwrap_or_default() == "md").chain([root.join("README.md")]) {
        let text = std::fs::read_to_string(page).unwrap().replace("\\\n", " ");
        let blocks = text.split("```sh\n").skip(1).filter_map(|rest| rest.split("```").next());
        command_count += blocks.flat_map(extract_command_lines).inspect(|arguments| assert_parses(arguments)).count();
    }
    assert!(command_count > 40, "only {command_count} commands were found");
}
