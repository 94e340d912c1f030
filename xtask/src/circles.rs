//! No two files of a crate import each other, directly or through others.

use std::collections::{BTreeMap, BTreeSet};

use anyhow::ensure;
use xshell::Shell;

use crate::sources;

/// The segments of a path, such as `["csv", "split"]`.
type Segments<'a> = Vec<&'a str>;

pub(crate) fn check(shell: &Shell) -> anyhow::Result<()> {
    let mut circles = Vec::new();
    for (name, files) in sources::by_package(shell)? {
        circles.extend(in_circles(&files).iter().map(|file| format!("{name}: {file}")));
    }
    ensure!(circles.is_empty(), "these files import each other in a circle:\n{}", circles.join("\n"));
    Ok(())
}

/// The files whose imports lead back to themselves. A re-export is followed, but is not itself an import.
fn in_circles(files: &sources::Files) -> Vec<&str> {
    let files = files.iter().filter(|(file, _)| !module_of(file).contains(&"tests"));
    let modules: BTreeMap<_, _> =
        files.map(|(file, text)| (module_of(file), (file, paths_in(text)))).collect();
    let mut imports = BTreeMap::<_, BTreeSet<_>>::new();
    for (module, (_, paths)) in &modules {
        for (path, _) in paths.iter().filter(|(_, is_public)| !is_public) {
            let (mut at, mut rest, mut hops) = (module.clone(), path.clone(), 0);
            while hops < 100 && !rest.is_empty() {
                let (first, is_start) = (rest.remove(0), hops == 0);
                hops += 1;
                let brings_it = |(path, _): &&(Segments, bool)| path.last() == Some(&first);
                match first {
                    "crate" => at.clear(),
                    "super" => drop(at.pop()),
                    "self" => {}
                    _ if modules.contains_key(&[&at[..], &[first]].concat()) => at.push(first),
                    _ => match modules.get(&at).and_then(|(_, paths)| paths.iter().find(brings_it)) {
                        Some((original, _)) if !is_start => rest = original.clone(),
                        _ => break,
                    },
                }
            }
            imports.entry(module).or_default().extend(Some(at).filter(|at| at != module));
        }
    }
    let leads_back = |start: &Segments| {
        let (mut seen, mut next) = (BTreeSet::new(), vec![start]);
        while let Some(module) = next.pop() {
            next.extend(imports.get(module).into_iter().flatten().filter(|&found| seen.insert(found)));
        }
        seen.contains(start)
    };
    modules.iter().filter(|(module, _)| leads_back(module)).map(|(_, (file, _))| file.as_str()).collect()
}

fn module_of(file: &str) -> Segments<'_> {
    file.trim_end_matches(".rs").split('/').filter(|name| !["mod", "lib", "main"].contains(name)).collect()
}

/// Each path outside comments and tests, with braces expanded, and whether it is in a `pub use`.
fn paths_in(text: &str) -> Vec<(Segments<'_>, bool)> {
    let (mut paths, mut groups, mut path, mut is_public) = (Vec::new(), Vec::new(), Vec::new(), false);
    for line in text.lines().take_while(|line| !line.ends_with("mod tests {")) {
        let code = line.split("//").next().unwrap_or_default();
        is_public |= code.starts_with("pub") && code.contains(" use ");
        for piece in code.split_inclusive(|next: char| !next.is_alphanumeric() && next != '_') {
            let word = piece.trim_end_matches(|last: char| !last.is_alphanumeric() && last != '_');
            path.extend(Some(word).filter(|word| !word.is_empty()));
            match &piece[word.len()..] {
                ":" => {}
                "{" => groups.push(std::mem::take(&mut path)),
                end => {
                    let whole = [groups.concat(), std::mem::take(&mut path)].concat();
                    paths.extend((!word.is_empty() && whole.len() > 1).then_some((whole, is_public)));
                    groups.truncate(groups.len().saturating_sub(usize::from(end == "}")));
                    is_public &= end != ";";
                }
            }
        }
    }
    paths
}

#[test]
fn a_circle_is_found_through_a_re_export() {
    let files = [
        ("lib.rs", "pub use a::A;\npub use b::B;"),
        ("a.rs", "use crate::{B, c::C};"),
        ("b/mod.rs", "fn f() { super::A::new() }"),
        ("c.rs", "// crate::A\nmod tests {\nuse crate::A; }"),
    ];
    assert_eq!(
        in_circles(&files.map(|(file, text)| (file.into(), text.into())).into()),
        ["a.rs", "b/mod.rs"]
    );
}
