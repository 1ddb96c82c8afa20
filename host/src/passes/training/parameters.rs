//! Settles which weights a recipe trains.

use std::collections::{BTreeMap, HashSet};

use super::Recipe;
use crate::error::{Result, ensure, invalid};
use crate::frontend::Model;
use crate::frontend::parameters::{Doubt, Verdict, default_verdicts};

/// A message names no more weights of one kind.
const NAMES_SHOWN: usize = 20;

/// The positions in `verdicts` of the weights that `pattern` matches, and how specific it is. A weight's own name is taken as
/// it stands, whatever it holds.
fn matches(model: &Model, verdicts: &[(&str, Verdict)], pattern: &str) -> Result<(Vec<usize>, usize)> {
    let roles = &model.provenance.annotations.roles;
    let matching = |is_match: &dyn Fn(&str) -> bool| {
        let has_alias =
            |name: &str| roles.get(name).is_some_and(|role| role.aliases.iter().any(|alias| is_match(alias)));
        Vec::from_iter(
            (0..verdicts.len()).filter(|&at| is_match(verdicts[at].0) || has_alias(verdicts[at].0)),
        )
    };
    let named = matching(&|name| name == pattern);
    if !named.is_empty() {
        return Ok((named, usize::MAX));
    }
    let glob = glob::Pattern::new(pattern)
        .map_err(|cause| invalid!("it is no weight's name, and no pattern ({cause})"))?;
    let found = matching(&|name| glob.matches(name));
    let floats = verdicts.iter().filter(|(_, verdict)| *verdict != Verdict::NotFloat).map(|(name, _)| *name);
    ensure!(
        !found.is_empty(),
        "no weight's name matches; the model has {}",
        listed(&floats.collect::<Vec<_>>())
    );
    Ok((found, pattern.chars().filter(|character| !"*?".contains(*character)).count()))
}

fn listed(names: &[&str]) -> String {
    let shown: Vec<_> = names.iter().take(NAMES_SHOWN).map(|name| format!("{name:?}")).collect();
    match names.len() - shown.len() {
        0 => shown.join(", "),
        more => format!("{} and {more} more, which `anabranch inspect` lists", shown.join(", ")),
    }
}

/// Of the patterns that match a weight, the most specific decides, and in a tie, one that freezes.
fn apply_patterns(model: &Model, recipe: &Recipe, verdicts: &mut [(&str, Verdict)]) -> Result<()> {
    let mut choices = vec![None; verdicts.len()];
    for (pattern, freezes) in recipe.patterns() {
        let refuse =
            |cause| invalid!("cannot {} {pattern:?}: {cause}", if freezes { "freeze" } else { "train" });
        let (mut found, specificity) =
            matches(model, verdicts, pattern).map_err(|error| refuse(error.to_string()))?;
        if !freezes {
            // So that `*` settles every doubt without training the masks and constants.
            let takes_buffers = found.iter().all(|&at| !verdicts[at].1.is_candidate());
            let (name, first) = verdicts[found[0]];
            found.retain(|&at| match verdicts[at].1 {
                Verdict::Unsettled(Doubt::Dropped) => false,
                verdict => verdict.is_candidate() || (takes_buffers && verdict == Verdict::Buffer),
            });
            if found.is_empty() {
                return Err(refuse(format!("{name:?} {first}")));
            }
        }
        found.into_iter().for_each(|at| choices[at] = choices[at].max(Some((specificity, freezes))));
    }
    for ((_, verdict), choice) in verdicts.iter_mut().zip(choices) {
        match choice {
            Some((_, true)) if verdict.is_candidate() => *verdict = Verdict::Frozen,
            Some((_, false)) => *verdict = Verdict::Trains,
            _ => (),
        }
    }
    Ok(())
}

fn check_settled(verdicts: &[(&str, Verdict)]) -> Result<()> {
    let mut doubts = BTreeMap::<_, Vec<_>>::new();
    for &(name, verdict) in verdicts {
        if let Verdict::Unsettled(doubt) = verdict {
            doubts.entry(doubt).or_default().push(name);
        }
    }
    let describe = |(doubt, names): (&Doubt, &Vec<&str>)| {
        format!("{}{} {doubt}", if names.len() > 1 { "each of " } else { "" }, listed(names))
    };
    let advice = match doubts.keys().any(|&doubt| doubt != Doubt::Role) {
        true => ". PyTorch's exporter keeps every parameter as it is with `optimize=False`",
        false => "",
    };
    ensure!(
        doubts.is_empty(),
        "the file does not tell what trains: {}. Choose for each with --train or --freeze, which take patterns{advice}",
        doubts.iter().map(describe).collect::<Vec<_>>().join("; ")
    );
    Ok(())
}

/// The names of the weights of a restored model that `recipe` trains; there is at least one.
pub(super) fn trainable(model: &Model, prediction: &str, recipe: &Recipe) -> Result<HashSet<String>> {
    let mut verdicts = default_verdicts(model, prediction);
    apply_patterns(model, recipe, &mut verdicts)?;
    check_settled(&verdicts)?;
    let trained = verdicts.into_iter().filter(|(_, verdict)| *verdict == Verdict::Trains);
    let names: HashSet<_> = trained.map(|(name, _)| name.to_owned()).collect();
    ensure!(!names.is_empty(), "the output {prediction:?} depends on no trainable weight");
    Ok(names)
}

/// Fails if a node of `model` needs one of `names` to stay as it is.
pub(super) fn check_no_setting(model: &Model, names: &HashSet<String>) -> Result<()> {
    for node in &model.nodes {
        if let Some(name) = node.operands_and_settings().1.iter().find(|&name| names.contains(name)) {
            return Err(invalid!(
                "weight {name:?} is a parameter, but also a setting of {} that must not change; freeze it, or export the two apart",
                node.describe()
            ));
        }
    }
    Ok(())
}
