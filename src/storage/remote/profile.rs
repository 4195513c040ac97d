//! AWS profiles, which `object_store` does not read.

use std::collections::HashMap;
use std::io::{self, ErrorKind};
use std::path::PathBuf;
use std::process::{Command, Stdio};
use std::time::SystemTime;

use serde::Deserialize;

use super::settings::Settings;

/// A profile that has one of these gets its keys from the AWS command.
const DELEGATED: [&str; 4] = ["login_session", "role_arn", "sso_session", "sso_start_url"];

pub(super) struct Profile {
    name: String,
    values: HashMap<String, String>,
}

/// As a `credential_process` prints them.
#[derive(Deserialize)]
#[serde(rename_all = "PascalCase")]
pub(super) struct Keys {
    pub(super) access_key_id: String,
    pub(super) secret_access_key: String,
    pub(super) session_token: Option<String>,
    expiration: Option<String>,
}

impl Keys {
    pub(super) fn expires(&self) -> Option<SystemTime> {
        Some(chrono::DateTime::parse_from_rfc3339(self.expiration.as_ref()?).ok()?.into())
    }
}

/// The values in the sections of an INI file that have one of these titles, if any has.
fn section(text: &str, titles: &[&str]) -> Option<Vec<(String, String)>> {
    let (mut values, mut is_inside) = (None::<Vec<_>>, false);
    // Lines that are indented further than the last value belong to it, as a service's settings do.
    let mut depth = usize::MAX;
    for line in text.lines() {
        let (indent, line) = (line.len() - line.trim_start().len(), line.trim());
        if let Some((title, _)) = line.strip_prefix('[').and_then(|it| it.split_once(']')) {
            let title = Vec::from_iter(title.split_whitespace()).join(" ").replace('"', "");
            (is_inside, depth) = (titles.contains(&&*title), usize::MAX);
            if is_inside {
                values.get_or_insert_default();
            }
        } else if let Some((name, value)) = line.split_once('=')
            && is_inside
            && indent <= depth
            && !line.starts_with(['#', ';'])
        {
            depth = indent;
            let pair = (name.trim().to_ascii_lowercase(), value.trim().to_owned());
            values.get_or_insert_default().push(pair);
        }
    }
    values
}

impl Profile {
    /// The one that is named, which must exist, or else the default one, which may be empty.
    pub(super) fn read(settings: &Settings) -> io::Result<Self> {
        let named = settings.option("profile").or(settings.option("aws_profile"));
        let named = named.or(settings.variable("aws_profile"));
        let name = named.unwrap_or("default");
        let read = |variable, file| {
            let usual = || Some(std::env::home_dir()?.join(".aws").join(file));
            let path = settings.variable(variable).map(PathBuf::from).or_else(usual)?;
            section(&std::fs::read_to_string(path).ok()?, &[name, &format!("profile {name}")])
        };
        let sections =
            [read("aws_config_file", "config"), read("aws_shared_credentials_file", "credentials")];
        if name != "default" && sections.iter().all(Option::is_none) {
            let problem =
                format!("neither AWS's config nor its credentials have a profile {name:?}");
            return Err(io::Error::new(ErrorKind::InvalidInput, problem));
        }
        Ok(Self { name: name.into(), values: sections.into_iter().flatten().flatten().collect() })
    }

    pub(super) fn get(&self, name: &str) -> Option<String> {
        self.values.get(name).cloned()
    }

    /// This may run a program.
    pub(super) fn keys(&self) -> io::Result<Option<Keys>> {
        let mut command = Command::new("aws");
        if DELEGATED.iter().any(|name| self.values.contains_key(*name)) {
            command.args(["configure", "export-credentials", "--profile", &self.name]);
        } else if let Some((id, secret)) =
            self.get("aws_access_key_id").zip(self.get("aws_secret_access_key"))
        {
            return Ok(Some(Keys {
                access_key_id: id,
                secret_access_key: secret,
                session_token: self.get("aws_session_token"),
                expiration: None,
            }));
        } else if let Some(line) = self.get("credential_process") {
            command = Command::new("sh");
            command.args(["-c", &line]);
        } else {
            return Ok(None);
        }
        // What it prints may hold keys, so its complaints go to the user and into no error.
        let problem = match command.stdin(Stdio::null()).stderr(Stdio::inherit()).output() {
            Err(error) => format!("`{}` cannot be run: {error}", command.get_program().display()),
            Ok(output) if !output.status.success() => format!("it ended with {}", output.status),
            Ok(output) => match serde_json::from_slice(&output.stdout) {
                Ok(keys) => return Ok(Some(keys)),
                Err(_) => "it printed no JSON with AccessKeyId and SecretAccessKey".into(),
            },
        };
        let problem =
            format!("the AWS profile {:?} gets its keys from a program, but {problem}", self.name);
        Err(io::Error::new(ErrorKind::PermissionDenied, problem))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_section_has_its_own_values_and_not_those_of_its_services() {
        let text = "[default]\nregion=a\n[profile  work] # ours\r\n; region = b\n Region = c=d\r\n \
                    s3 =\n   region = e\n output = f\n[empty]\n";
        let pairs = [("region", "c=d"), ("s3", ""), ("output", "f")];
        let pairs = pairs.map(|(name, value)| (name.to_owned(), value.to_owned()));
        assert_eq!(section(text, &["profile work"]).unwrap(), pairs);
        assert_eq!([section(text, &["empty"]), section(text, &["work"])], [Some(vec![]), None]);
    }
}
