//! The order in which the host moves from one set of items to another. No system calls.

use std::collections::BTreeSet;

use super::Item;

/// Which way a change goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verb {
    Add,
    Remove,
}

/// Items of one kind. Adding what is there already, or removing what is not, is no error.
#[derive(Debug, PartialEq, Eq)]
pub(crate) struct Step<'a> {
    pub(crate) verb: Verb,
    pub(crate) items: Vec<&'a Item>,
}

/// New items come before stale ones go, so that nothing leaks between the two.
///
/// `lost` has those of `current` that the host no longer has.
pub(crate) fn steps<'a>(
    current: &'a BTreeSet<Item>,
    wanted: &'a BTreeSet<Item>,
    lost: &BTreeSet<&Item>,
) -> Vec<Step<'a>> {
    let replacers: Vec<_> = wanted.iter().filter(|item| replaces(item, item)).collect();
    let stale =
        current.difference(wanted).filter(|old| !replacers.iter().any(|new| replaces(new, old)));
    let (addresses, stale): (Vec<_>, Vec<_>) =
        stale.partition(|old| matches!(old, Item::Address(_)));
    // Removing one of these after its successor came would harm the successor.
    let (early, late): (Vec<_>, Vec<_>) =
        stale.into_iter().partition(|old| matches!(old, Item::Bypass { .. } | Item::Gate(_)));
    // The kernel may take other addresses and routes away with a stale address.
    let is_at_risk = |item: &Item| !addresses.is_empty() && item.goes_with_device();
    let is_missing =
        |item: &&Item| !current.contains(item) || lost.contains(item) || is_at_risk(item);
    let (device, routing): (Vec<_>, Vec<_>) =
        wanted.iter().filter(is_missing).partition(|new| is_beneath_routes(new));

    let mut steps = Vec::from_iter(by_kind(Verb::Remove, &early));
    steps.extend(by_kind(Verb::Add, &device));
    if !addresses.is_empty() {
        steps.extend(by_kind(Verb::Remove, &addresses));
        let again = by_kind(Verb::Add, &device);
        steps.extend(again.filter(|step| matches!(step.items[..], [Item::Address(_), ..])));
    }
    steps.extend(by_kind(Verb::Add, &routing));
    steps.extend(by_kind(Verb::Remove, &late).rev());
    steps
}

fn by_kind<'a>(verb: Verb, items: &[&'a Item]) -> impl DoubleEndedIterator<Item = Step<'a>> {
    let kinds = items.chunk_by(|a, b| std::mem::discriminant(*a) == std::mem::discriminant(*b));
    kinds.map(move |items| Step { verb, items: items.to_vec() })
}

fn is_beneath_routes(item: &Item) -> bool {
    matches!(
        item,
        Item::Firewall { .. }
            | Item::Iptables { .. }
            | Item::Unreachable { .. }
            | Item::DeviceUp { .. }
            | Item::Address(_)
    )
}

/// Whether adding `new` overwrites `old`, leaving no gap between the two.
fn replaces(new: &Item, old: &Item) -> bool {
    match (new, old) {
        (Item::DeviceUp { .. }, Item::DeviceUp { .. }) | (Item::Names(_), Item::Names(_)) => true,
        (Item::Dns(new), Item::Dns(old)) => new.manager == old.manager,
        (Item::Firewall { table: new, .. }, Item::Firewall { table: old, .. }) => new == old,
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::footprint::Rule;
    use crate::prefixes::tests::net;

    fn firewall(chains: &str) -> Item {
        Item::Firewall { table: "inet pqwg-wg0".into(), chains: chains.into() }
    }

    fn route(prefix: &str) -> Item {
        Item::Route { table: 7, prefix: net(prefix) }
    }

    fn moves(current: &[&Item], wanted: &[&Item], lost: &[&Item]) -> Vec<(Verb, Item)> {
        let set = |items: &[&Item]| items.iter().copied().cloned().collect::<BTreeSet<_>>();
        let (current, wanted) = (set(current), set(wanted));
        let steps = steps(&current, &wanted, &lost.iter().copied().collect());
        steps.iter().flat_map(|step| step.items.iter().map(|&it| (step.verb, it.clone()))).collect()
    }

    #[test]
    fn the_firewall_comes_first_and_goes_last() {
        let items = [firewall(""), route("::/0"), Item::Rule(Rule::default())];
        let all = Vec::from_iter(&items);
        assert_eq!(moves(&[], &all, &[]), items.clone().map(|item| (Verb::Add, item)));
        let removals = items.iter().rev().map(|item| (Verb::Remove, item.clone()));
        assert_eq!(moves(&all, &[], &[]), Vec::from_iter(removals));
    }

    #[test]
    fn a_successor_comes_before_its_predecessor_goes_and_a_table_is_only_replaced() {
        let (old, new) = (route("10.0.0.0/8"), route("10.0.0.0/9"));
        assert_eq!(
            moves(&[&firewall("a"), &old], &[&firewall("b"), &new], &[]),
            [(Verb::Add, firewall("b")), (Verb::Add, new), (Verb::Remove, old)]
        );
    }

    #[test]
    fn of_what_is_unchanged_only_the_lost_is_added_again() {
        let (wall, route) = (firewall(""), route("::/0"));
        assert_eq!(moves(&[&wall, &route], &[&wall, &route], &[]), []);
        assert_eq!(moves(&[&wall, &route], &[&wall, &route], &[&route]), [(Verb::Add, route)]);
    }

    #[test]
    fn what_may_go_with_a_stale_address_is_added_again_after_it() {
        let [old, kept] = ["10.7.0.1/24", "10.7.0.2/24"].map(|it| Item::Address(net(it)));
        let route = route("10.0.0.0/8");
        assert_eq!(
            moves(&[&old, &kept, &route], &[&kept, &route], &[])[1..],
            [(Verb::Remove, old), (Verb::Add, kept), (Verb::Add, route)]
        );
    }
}
