//! The flags that say how a worker reaches its cluster.

use clap::error::ErrorKind;
use clap::parser::ValueSource;
use clap::{Arg, ArgAction, ArgMatches, Args, Command, FromArgMatches};
use duely_backend::BackendArgs;

const SERVER: &str = "server";
const SERVICES: [&str; 2] = ["etcd", "kafka"];

pub(crate) enum ClusterArgs {
    /// The masters' addresses.
    Direct(Vec<String>),
    Kafka(Box<BackendArgs>),
}

impl Args for ClusterArgs {
    fn augment_args(command: Command) -> Command {
        let server = Arg::new(SERVER)
            .long(SERVER)
            .value_name("ADDR,..")
            .value_delimiter(',')
            .action(ArgAction::Append)
            .help("Be a direct worker of these masters, with no --kafka and no --etcd");
        let command = BackendArgs::augment_args(command.arg(server));
        command.mut_args(|arg| match SERVICES.contains(&arg.get_id().as_str()) {
            true => arg.required(false),
            false => arg,
        })
    }

    fn augment_args_for_update(command: Command) -> Command {
        ClusterArgs::augment_args(command)
    }
}

impl FromArgMatches for ClusterArgs {
    fn from_arg_matches(matches: &ArgMatches) -> Result<ClusterArgs, clap::Error> {
        let is_flag = |id| matches.value_source(id) == Some(ValueSource::CommandLine);
        let missing: Vec<&str> =
            SERVICES.into_iter().filter(|id| !matches.contains_id(id)).collect();
        let servers = matches.get_many(SERVER).map(|servers| servers.cloned().collect());
        match servers {
            Some(_) if is_flag(SERVER) && SERVICES.into_iter().any(is_flag) => {
                let message = "--server cannot be used with --kafka or --etcd";
                Err(clap::Error::raw(ErrorKind::ArgumentConflict, message))
            }
            // DUELY_SERVER is the CLI's variable too, so it yields to any setting of the services.
            Some(servers) if is_flag(SERVER) || missing == SERVICES => {
                Ok(ClusterArgs::Direct(servers))
            }
            _ if missing.is_empty() => {
                Ok(ClusterArgs::Kafka(Box::new(BackendArgs::from_arg_matches(matches)?)))
            }
            _ => {
                let message = format!(
                    "the following required arguments were not provided:\n  --{}\n\n\
                     A worker needs either both --etcd and --kafka, or only --server.",
                    missing.join("\n  --")
                );
                Err(clap::Error::raw(ErrorKind::MissingRequiredArgument, message))
            }
        }
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        *self = ClusterArgs::from_arg_matches(matches)?;
        Ok(())
    }
}
