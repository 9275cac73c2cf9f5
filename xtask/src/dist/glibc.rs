//! Which release of glibc a program needs, by the versions of the symbols that it uses.

use std::{fmt, path::Path, str::FromStr};

use xshell::{Shell, cmd};

use crate::Result;

/// The numbers of a release, such as 2.28 or 2.2.5.
#[derive(Clone, Debug, Eq, Ord, PartialEq, PartialOrd)]
pub struct Release(Vec<u32>);

impl FromStr for Release {
    type Err = String;

    fn from_str(text: &str) -> std::result::Result<Self, String> {
        let numbers = text.trim().split('.').map(|number| number.parse().ok()).collect::<Option<_>>();
        numbers.map(Self).ok_or(format!("`{text}` is not a release of glibc, such as 2.28"))
    }
}

impl fmt::Display for Release {
    fn fmt(&self, formatter: &mut fmt::Formatter) -> fmt::Result {
        formatter.write_str(&self.0.iter().map(u32::to_string).collect::<Vec<_>>().join("."))
    }
}

/// The oldest release whose loader accepts `program`.
pub fn needed_by(shell: &Shell, program: &Path) -> Result<Release> {
    let versions = cmd!(shell, "readelf --version-info --wide {program}").env("LC_ALL", "C").read()?;
    Ok(newest_in(&versions).map_err(|error| format!("{}: {error}", program.display()))?)
}

/// The newest release among the version needs that `readelf` has printed.
fn newest_in(versions: &str) -> std::result::Result<Release, String> {
    let names = versions.split("Name: GLIBC_").skip(1).filter_map(|rest| rest.split_whitespace().next());
    // The packed form of relocations is a need with no number.
    let releases = names.map(|name| if name == "ABI_DT_RELR" { "2.36" } else { name }.parse());
    // A static program could not load the modules through which users from LDAP or SSSD resolve.
    releases.collect::<std::result::Result<Vec<_>, _>>()?.into_iter().max().ok_or("it does not load glibc".to_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn releases_are_compared_by_their_numbers() {
        let newest = |names: &[&str]| {
            let lines: Vec<_> = names.iter().map(|name| format!("  0x10: Name: {name}  Flags: none")).collect();
            newest_in(&lines.join("\n")).map(|release| release.to_string())
        };
        assert_eq!(newest(&["GLIBC_2.3.4", "GLIBC_2.28", "GCC_4.2.0", "GLIBC_2.9"]).unwrap(), "2.28");
        assert_eq!(newest(&["GLIBC_2.28", "GLIBC_ABI_DT_RELR"]).unwrap(), "2.36");
        assert!(newest(&["GLIBC_2.28", "GLIBC_PRIVATE"]).is_err() && newest(&[]).is_err());
    }
}
