//! One attempt to learn whether some topics still exist, and which offsets they hold, in a few requests for them all.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::time::Duration;

use keyfold_log::Result;

use crate::cluster::{Cluster, attempt_limit, is_down};
use crate::futures::{join_all, unless};
use crate::native::{Code, Edge, Failure, Outcome};
use crate::progress::{Span, Survey};
use crate::topic::{Topic, if_present};

/// A topic, and the partitions of it to ask about, or else all.
pub(crate) type Target<'a> = (&'a Topic, Option<&'a [u32]>);

/// What an attempt found out about one target.
pub(crate) enum Finding {
    Survey(Survey),
    /// The broker that was asked has no such topic, or has another of that name.
    Missing,
    /// This partition has no leader.
    Leaderless(u32),
    Failed(Failure),
}

/// Gives `found` each target's index and finding, as soon as the brokers that lead its partitions have answered.
pub(crate) async fn attempt(cluster: &Cluster, targets: &[Target<'_>], found: impl Fn(usize, Finding)) {
    let (admin, limit) = (&cluster.admin, attempt_limit(cluster.read_limit));
    let asked_at = cluster.options.clock.now_ms();
    let describe = async {
        let names = targets.iter().map(|(topic, _)| &*topic.name);
        let descriptions = admin.describe(&names.collect(), limit).await?;
        let stale =
            targets.iter().filter(|(topic, _)| topic.is_config_stale()).map(|(topic, _)| &*topic.name);
        Ok((descriptions, admin.topic_configs(&stale.collect(), limit).await?))
    };
    let described: Option<Outcome<_>> = unless(|| is_down(admin, cluster.read_limit), describe).await;
    let (descriptions, configs) = match described.unwrap_or(Err(Code::OperationTimedOut.into())) {
        Ok(described) => described,
        Err(failure) => return (0..targets.len()).for_each(|at| found(at, Finding::Failed(failure.clone()))),
    };
    let locate = |&(topic, subset): &Target<'_>| {
        let now = if_present(descriptions.get(&topic.name)).map_err(Finding::Failed)?;
        now.filter(|now| topic.update(now)).ok_or(Finding::Missing)?;
        if let Some(config) = configs.find(&topic.name) {
            topic.set_config(config.map_err(Finding::Failed)?);
        }
        let partitions = subset.map_or_else(|| (0..topic.partitions()).collect(), <[u32]>::to_vec);
        let leaders = partitions.iter().map(|&it| topic.leader(it).ok_or(Finding::Leaderless(it)));
        Ok((leaders.collect::<Result<BTreeSet<_>, _>>()?, partitions))
    };
    // A request for offsets waits for every leader that it concerns. So only topics with the same leaders share one,
    // and a broker that has died holds up no topic that it does not lead.
    let mut groups = BTreeMap::<_, Vec<_>>::new();
    for (at, target) in targets.iter().enumerate() {
        match locate(target) {
            Ok((leaders, partitions)) => groups.entry(leaders).or_default().push((at, target.0, partitions)),
            Err(finding) => found(at, finding),
        }
    }
    let found = &found;
    join_all(groups.values().map(|group| async move {
        let partitions = group.iter().flat_map(|(_, topic, all)| all.iter().map(|&it| (&*topic.name, it)));
        let spans = spans(cluster, &partitions.collect(), limit).await;
        for (at, topic, partitions) in group {
            let tombstone_life = topic.retention().tombstone_life;
            let survey = |spans| Finding::Survey(Survey { asked_at, spans, tombstone_life });
            let spans = partitions.iter().map(|&partition| spans(&topic.name, partition));
            found(*at, spans.collect::<Outcome<_>>().map_or_else(Finding::Failed, survey));
        }
    }))
    .await;
}

/// Asks for both ends of `partitions`, and gives a way to look each up.
async fn spans(
    cluster: &Cluster,
    partitions: &BTreeSet<(&str, u32)>,
    limit: Duration,
) -> impl Fn(&str, u32) -> Outcome<Span> + use<> {
    let edges =
        join_all([Edge::Start, Edge::End].map(|edge| cluster.admin.offsets(partitions, edge, limit))).await;
    move |topic, partition| {
        let offset = |edge: usize| -> Outcome<u64> {
            let offsets: &HashMap<_, _> = edges[edge].as_ref().map_err(Clone::clone)?.get(topic)?;
            // A partition without an answer is never taken for an empty one.
            Ok(*offsets.get(&partition).ok_or(Code::OffsetNotAvailable)?)
        };
        Ok(Span { partition, start: offset(0)?, end: offset(1)? })
    }
}

/// Waits until every partition of a new topic has a leader that answers.
pub(crate) fn wait_for_leaders(topic: &Topic) -> Result<()> {
    let cluster = &*topic.cluster;
    topic.ask(&cluster.admin, cluster.write_limit, async |left| {
        let partitions = (0..topic.partitions()).map(|partition| (&*topic.name, partition)).collect();
        let spans = spans(cluster, &partitions, left).await;
        partitions.into_iter().try_for_each(|(name, partition)| spans(name, partition).map(drop))
    })
}
