//! Queues from the keys of capacity-scheduler.xml.

use std::collections::BTreeSet;
use std::time::Duration;

use super::{GENEROUS_MASTER_SHARE, child_problem, rounded_up};
use crate::amount::Calculator;
use crate::scheduler::{Mapping, Order, Queue, QueueIndex, QueueTree, Quota, ROOT, Share};
use keddah_config::keys::rm::*;
use keddah_config::kinds::{AccessList, Seconds};
use keddah_config::{Config, ConfigError, Key};

const HADOOPS_MASTER_SHARE: f64 = 0.1;

pub fn load(config: &Config) -> Result<QueueTree, ConfigError> {
    let calculator =
        if config.get(&CALCULATOR)? { Calculator::Dominant } else { Calculator::Memory };
    let mut tree = QueueTree::new(Queue::root(), calculator);
    let mut next = ROOT;
    // Breadth first, so that a queue is complete before its children inherit from it.
    while next < tree.queues.len() {
        let path = tree[next].path.clone();
        let mut names = config.get_for(&QUEUE_CHILDREN, &path)?;
        read_queue(config, &mut tree.queues[next], next != ROOT && names.is_empty())?;
        if next == ROOT && names.is_empty() {
            names.push("default".into());
        }
        for name in names {
            if let Some(problem) = child_problem(&tree, next, &name) {
                return Err(config.invalid(QUEUE_CHILDREN.name_for(&path), problem));
            }
            tree.add(next, &name);
        }
        read_shares(config, &mut tree, next)?;
        next += 1;
    }
    tree.mappings_override = config.get(&MAPPINGS_OVERRIDE)?;
    for rule in config.get(&MAPPINGS)? {
        let mapping =
            read_mapping(&tree, &rule).map_err(|problem| config.invalid(&MAPPINGS, problem))?;
        tree.mappings.push(mapping);
    }
    Ok(tree)
}

fn read_queue(config: &Config, queue: &mut Queue, is_leaf: bool) -> Result<(), ConfigError> {
    let path = &queue.path.clone();
    let lifetime = |key: &Key<Option<Seconds>>,
                    inherited: Option<Duration>|
     -> Result<_, ConfigError> {
        let own = config.get_for(key, path)?.map(rounded_up).filter(|lifetime| !lifetime.is_zero());
        Ok(if config.is_set(key.name_for(path)) { own } else { inherited })
    };
    queue.stopped |= config.get_for(&QUEUE_STATE, path)? == QueueState::Stopped;
    queue.order = if config.get_for(&QUEUE_ORDER, path)? == Ordering::Fair {
        Order::Fair
    } else {
        Order::Fifo
    };
    queue.preemptable =
        config.get_for(&QUEUE_UNPREEMPTABLE, path)?.map_or(queue.preemptable, |never| !never);
    if config.is_set(QUEUE_SUBMIT_ACL.name_for(path)) {
        queue.submit_acl = config.get_for(&QUEUE_SUBMIT_ACL, path)?;
    }
    queue.admin_acl = config.get_for(&QUEUE_ADMIN_ACL, path)?;
    queue.max_applications = config.get_for(&QUEUE_MAX_APPLICATIONS, path)?.unwrap_or(usize::MAX);
    queue.max_running =
        config.get_for(&QUEUE_MAX_RUNNING, path)?.or(config.get(&MAX_RUNNING)?.filter(|_| is_leaf));
    let largest = &mut queue.max_allocation;
    largest.memory_mb = config.get_for(&QUEUE_MAXIMUM_MB, path)?.unwrap_or(largest.memory_mb);
    largest.vcores = config.get_for(&QUEUE_MAXIMUM_VCORES, path)?.unwrap_or(largest.vcores);
    queue.default_priority = config.get_for(&QUEUE_DEFAULT_PRIORITY, path)?;
    queue.default_lifetime = lifetime(&QUEUE_DEFAULT_LIFETIME, queue.default_lifetime)?;
    queue.max_lifetime = lifetime(&QUEUE_MAX_LIFETIME, queue.max_lifetime)?;
    queue.user_limit_factor = config.get_for(&QUEUE_USER_FACTOR, path)?;
    queue.minimum_user_share = config.get_for(&QUEUE_USER_PERCENT, path)? / 100.0;
    let has_queues = config.is_set(QUEUE_CHILDREN.name_for("root"));
    let share = config.get_for(&QUEUE_MASTER_SHARE, path)?.or(config.get(&MASTER_SHARE)?);
    queue.master_share =
        share.or(Some(if has_queues { HADOOPS_MASTER_SHARE } else { GENEROUS_MASTER_SHARE }));
    if config.is_set(QUEUE_LABELS.name_for(path)) && queue.parent.is_some() {
        let labels: BTreeSet<String> = config.get_for(&QUEUE_LABELS, path)?.into_iter().collect();
        if let Some(closed) =
            labels.iter().find(|label| *label != "*" && !queue.allows_label(label))
        {
            return Err(config.invalid(
                QUEUE_LABELS.name_for(path),
                format!("its parent may not use label {closed}"),
            ));
        }
        if !labels.contains("*") {
            queue.labels = Some(labels);
        }
    }
    if config.is_set(QUEUE_DEFAULT_LABEL.name_for(path)) {
        queue.default_label = config.get_for(&QUEUE_DEFAULT_LABEL, path)?;
    }
    if !queue.allows_label(&queue.default_label) {
        let problem = format!(
            "label {} is not among the queue's accessible-node-labels",
            queue.default_label
        );
        return Err(config.invalid(QUEUE_DEFAULT_LABEL.name_for(path), problem));
    }
    Ok(())
}

/// The labels for which a key gives the queue a capacity or a maximum.
fn labels_with_shares(config: &Config, path: &str) -> Vec<String> {
    let prefix = format!("{}.", QUEUE_LABELS.name_for(path));
    let label = |name: &str| {
        let rest = name.strip_prefix(&prefix)?;
        Some(rest.strip_suffix(".capacity").or(rest.strip_suffix(".maximum-capacity"))?.to_owned())
    };
    config.names_under(&prefix).filter_map(label).collect()
}

fn read_shares(
    config: &Config,
    tree: &mut QueueTree,
    parent: QueueIndex,
) -> Result<(), ConfigError> {
    let children = tree[parent].children.clone();
    let labels = children.iter().flat_map(|child| labels_with_shares(config, &tree[*child].path));
    for label in labels.chain([String::new()]).collect::<BTreeSet<_>>() {
        let (mut percentages, mut others, mut last_key) = (Vec::new(), 0, String::new());
        for child in &children {
            let path = &tree[*child].path;
            let member = if label.is_empty() {
                path.clone()
            } else {
                format!("{path}.accessible-node-labels.{label}")
            };
            let mut share = Share::default();
            match config.get_for(&QUEUE_CAPACITY, &member)? {
                Some(Capacity::Percent(percent)) => {
                    (share.weight, last_key) = (percent, QUEUE_CAPACITY.name_for(&member));
                    percentages.push(percent);
                }
                Some(Capacity::Weight(weight)) => (share.weight, others) = (weight, others + 1),
                Some(Capacity::Fixed(amount)) => share.minimum = Some(Quota::Fixed(amount)),
                None if children.len() == 1 => share.weight = 100.0,
                None if label.is_empty() => {
                    let problem = "a queue with siblings needs a capacity, such as 50";
                    return Err(config.invalid(QUEUE_CAPACITY.name_for(&member), problem));
                }
                None => (),
            }
            share.maximum = read_maximum(config, &member)?;
            tree.queues[*child].shares.insert(label.clone(), share);
        }
        let sum: f64 = percentages.iter().sum();
        if others > 0 && !percentages.is_empty() {
            return Err(
                config.invalid(last_key, "siblings use either percentages or weights, not both")
            );
        }
        if sum > 0.0 && (sum - 100.0).abs() > 0.1 {
            let problem = format!(
                "the capacities of the children of {} add up to {sum}, not 100",
                tree[parent].path
            );
            return Err(config.invalid(last_key, problem));
        }
    }
    Ok(())
}

fn read_maximum(config: &Config, member: &str) -> Result<Option<Quota>, ConfigError> {
    let invalid = |problem: String| Err(config.invalid(QUEUE_MAXIMUM.name_for(member), problem));
    match (config.get_for(&QUEUE_MAXIMUM, member)?, config.get_for(&QUEUE_CAPACITY, member)?) {
        (None, _) => Ok(None),
        (Some(Capacity::Weight(_)), _) => {
            invalid("a maximum is a percentage or an amount, not a weight".into())
        }
        (Some(Capacity::Percent(most)), Some(Capacity::Percent(least))) if most < least => {
            invalid(format!("this is less than the queue's capacity of {least}"))
        }
        (Some(Capacity::Percent(percent)), _) => Ok(Some(Quota::OfParent(percent / 100.0))),
        (Some(Capacity::Fixed(amount)), _) => Ok(Some(Quota::Fixed(amount))),
    }
}

fn read_mapping(tree: &QueueTree, rule: &str) -> Result<Mapping, String> {
    let nobody = AccessList::default();
    let (who, queue) = match rule.split(':').map(str::trim).collect::<Vec<_>>()[..] {
        ["u", "%user", queue] => (AccessList { everyone: true, ..nobody }, queue),
        ["u", user, queue] => (AccessList { users: vec![user.into()], ..nobody }, queue),
        ["g", group, queue] => (AccessList { groups: vec![group.into()], ..nobody }, queue),
        _ => return Err(format!("expected u:USER:QUEUE or g:GROUP:QUEUE, found {rule:?}")),
    };
    let plain = queue.replace("%user", "").replace("%primary_group", "");
    if plain.contains('%')
        || plain == queue && !tree.find(queue).is_some_and(|found| tree[found].is_leaf())
    {
        return Err(format!("in {rule:?}, {queue} is not a leaf queue, %user or %primary_group"));
    }
    Ok(Mapping { who, queue: queue.to_owned() })
}
