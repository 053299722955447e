//! Changes to a namespace that lies in another partition than the directory.

use duely_core::{Command, Directory, NamespaceChange, RefusalKind, Reply};
use duely_proto::store::event::Kind;
use duely_proto::v1::{Namespace, NamespaceRequest};

use crate::rig::Rig;

fn placed() -> Namespace {
    Namespace { name: "team".into(), partition: 1, ..<_>::default() }
}

fn directory_with(namespace: Namespace) -> Directory {
    let mut rig = Rig::new();
    rig.forge(vec![Kind::NamespacePut(namespace)]);
    rig.node.state().directory().clone()
}

#[test]
fn a_namespace_is_placed_first_and_its_partition_takes_only_what_was_placed_there() {
    let (put, reply) = (NamespaceChange::Put(placed()), Reply::Namespace(placed()));
    let (before, after) = (Directory::default(), directory_with(placed()));
    assert_eq!((put.first_partition(&after), put.second_partition(0, &reply)), (0, Some(1)));
    assert_eq!(put.second_partition(1, &reply), None);
    assert_eq!(put.clone().command(1, &before).unwrap_err().kind, RefusalKind::NotLeader);
    assert!(put.clone().command(2, &after).is_err());
    assert_eq!([&before, &after].map(|it| put.is_shown_by(it, &reply)), [false, true]);
    assert!(matches!(put.command(1, &after), Ok(Command::PutNamespace(_))));
}

#[test]
fn a_namespace_leaves_the_directory_only_after_its_partition_has_found_it_empty() {
    let delete = NamespaceChange::Delete(NamespaceRequest { namespace: "team".into() });
    let (before, after) = (directory_with(placed()), Directory::default());
    assert_eq!(delete.first_partition(&before), 1);
    assert_eq!([1, 0].map(|it| delete.second_partition(it, &Reply::Done)), [Some(0), None]);
    assert_eq!([&before, &after].map(|it| delete.is_shown_by(it, &Reply::Done)), [false, true]);
}
