//! Policy rules.

use std::collections::BTreeSet;
use std::io;

use ipnet::IpNet;
use netlink_packet_core::{NLM_F_CREATE, NLM_F_DUMP};
use netlink_packet_route::route::RouteProtocol;
use netlink_packet_route::rule::{
    RuleAction, RuleAttribute, RuleFlags, RuleMessage, RulePortRange,
};

use super::{Message, Netlink, family};
use crate::footprint::{Action, Rule, Verb};

/// A rule that the host has, as far as we could have written it.
pub(in crate::linux) struct SeenRule {
    pub(in crate::linux) rule: Rule,
    /// Kernels that say who added a rule can also match ports.
    pub(in crate::linux) has_owner: bool,
    /// Whether it is labelled as ours are, or the kernel has no labels.
    pub(in crate::linux) is_kernels: bool,
}

impl Netlink {
    /// Those of IPv4 and IPv6.
    pub(in crate::linux) fn rules(&self) -> io::Result<Vec<SeenRule>> {
        let mut rules = Vec::new();
        self.query(
            Message::GetRule(RuleMessage::default()),
            NLM_F_DUMP,
            |message| match message {
                Message::NewRule(found)
                    if [false, true].map(family).contains(&found.header.family) =>
                {
                    rules.push(read(found));
                }
                _ => {}
            },
        )?;
        Ok(rules)
    }

    /// The kernel takes what a request leaves out as a wildcard, and could so refuse or delete
    /// another rule. Only what is really missing, or really there, is asked for.
    pub(in crate::linux) fn change_rules<'a>(
        &self,
        verb: Verb,
        rules: impl Iterator<Item = &'a Rule>,
    ) -> io::Result<()> {
        let present: BTreeSet<_> = self.rules()?.into_iter().map(|seen| seen.rule).collect();
        let mut rules: Vec<_> =
            rules.filter(|rule| present.contains(rule) == (verb == Verb::Remove)).collect();
        // A jump to a rule that is not there does nothing, so the last comes first and goes last.
        rules.sort_by_key(|rule| (rule.action != Action::Nothing, rule.priority));
        if verb == Verb::Remove {
            rules.reverse();
        }
        let messages = rules.into_iter().map(|rule| message(verb, rule));
        let flags = if verb == Verb::Add { NLM_F_CREATE } else { 0 };
        self.change_all(messages, flags, &[libc::ENOENT]).map_err(|refusal| refusal.cause)
    }
}

fn message(verb: Verb, rule: &Rule) -> Message {
    let mut message = RuleMessage::default();
    let (header, attributes) = (&mut message.header, &mut message.attributes);
    header.family = family(rule.ipv6);
    header.flags.set(RuleFlags::Invert, rule.is_inverted);
    header.src_len = rule.from.map_or(0, |from| from.prefix_len());
    header.dst_len = rule.to.map_or(0, |to| to.prefix_len());
    let port = |port| RulePortRange { start: port, end: port };
    let selectors = [
        Some(RuleAttribute::Priority(rule.priority)),
        rule.mark.map(RuleAttribute::FwMark),
        rule.from.map(|from| RuleAttribute::Source(from.addr())),
        rule.to.map(|to| RuleAttribute::Destination(to.addr())),
        rule.arrived_by.clone().map(RuleAttribute::Iifname),
        rule.protocol.map(|protocol| RuleAttribute::IpProtocol(protocol.into())),
        rule.source_port.map(port).map(RuleAttribute::SourcePortRange),
        rule.destination_port.map(port).map(RuleAttribute::DestinationPortRange),
    ];
    attributes.extend(selectors.into_iter().flatten());
    header.action = match rule.action {
        Action::Nothing => RuleAction::Nop,
        Action::Unreachable => RuleAction::Unreachable,
        Action::Blackhole => RuleAction::Blackhole,
        Action::Goto(priority) => {
            attributes.push(RuleAttribute::Goto(priority));
            RuleAction::Goto
        }
        Action::Lookup { table, longer_than } => {
            attributes.push(RuleAttribute::Table(table));
            attributes
                .extend(longer_than.map(|length| RuleAttribute::SuppressPrefixLen(length.into())));
            RuleAction::ToTable
        }
    };
    if verb == Verb::Remove {
        return Message::DelRule(message);
    }
    // systemd-networkd removes all rules but its own and the kernel's.
    attributes.push(RuleAttribute::Protocol(RouteProtocol::Kernel));
    Message::NewRule(message)
}

fn read(RuleMessage { header, attributes, .. }: RuleMessage) -> SeenRule {
    let (ipv6, is_inverted) =
        (header.family == family(true), header.flags.contains(RuleFlags::Invert));
    let mut rule = Rule { ipv6, is_inverted, ..Rule::default() };
    let (mut table, mut longer_than, mut target, mut owner) = (header.table.into(), None, 0, None);
    for attribute in attributes {
        match attribute {
            RuleAttribute::Priority(priority) => rule.priority = priority,
            RuleAttribute::FwMark(mark) => rule.mark = Some(mark),
            RuleAttribute::Source(from) => rule.from = IpNet::new(from, header.src_len).ok(),
            RuleAttribute::Destination(to) => rule.to = IpNet::new(to, header.dst_len).ok(),
            RuleAttribute::Iifname(device) => rule.arrived_by = Some(device),
            RuleAttribute::IpProtocol(protocol) => rule.protocol = Some(protocol.into()),
            RuleAttribute::SourcePortRange(ports) => rule.source_port = Some(ports.start),
            RuleAttribute::DestinationPortRange(ports) => rule.destination_port = Some(ports.start),
            RuleAttribute::Table(number) => table = number,
            RuleAttribute::SuppressPrefixLen(length) => longer_than = length.try_into().ok(),
            RuleAttribute::Goto(priority) => target = priority,
            RuleAttribute::Protocol(protocol) => owner = Some(protocol),
            _ => {}
        }
    }
    rule.action = match header.action {
        RuleAction::ToTable => Action::Lookup { table, longer_than },
        RuleAction::Goto => Action::Goto(target),
        RuleAction::Unreachable | RuleAction::Prohibit => Action::Unreachable,
        RuleAction::Blackhole => Action::Blackhole,
        _ => Action::Nothing,
    };
    let is_kernels = owner.is_none_or(|owner| owner == RouteProtocol::Kernel);
    SeenRule { rule, has_owner: owner.is_some(), is_kernels }
}
