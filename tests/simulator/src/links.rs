//! The streams from workers to masters. Each keeps its order, and loses its tail when it breaks.

use duely_core::LinkId;
use duely_ledger::Input;
use duely_proto::time::SECOND;
use duely_proto::wire::{FromWorker, Hello, ToWorker, from_worker};

use crate::world::{ETCD, Pid, World};

/// A worker gives up a link that has been quiet for this long.
const QUIET: i64 = 2 * SECOND;

pub struct Link {
    master: Pid,
    worker: Pid,
    open_at_master: bool,
    /// When the last message sent each way arrives.
    up_by: i64,
    down_by: i64,
    heard: i64,
}

impl World {
    /// A worker asks etcd who leads, or else tries any master.
    pub fn connect(&mut self, pid: Pid) {
        let named = self.etcd.leader.filter(|_| self.blocked(pid, ETCD) == 0);
        let named = named.map(|(master, _)| master).filter(|_| self.dice.percent(85));
        let master = named.or_else(|| self.dice.any(self.masters.keys().copied()));
        let Some(master) = master.filter(|master| self.masters.contains_key(master)) else {
            return self.reconnect(pid);
        };
        let (id, heard) = (LinkId(self.links.len() as u64), self.now);
        self.links.push(Link {
            master,
            worker: pid,
            open_at_master: true,
            up_by: 0,
            down_by: 0,
            heard,
        });
        let worker = self.worker(pid);
        worker.link = Some(id);
        let hello = Hello { worker: Some(worker.info.clone()), stream: id.0 + 1 };
        self.send_up(id, FromWorker { kind: Some(from_worker::Kind::Hello(hello)) });
        self.watch_link(pid, id);
    }

    fn reconnect(&mut self, pid: Pid) {
        let pause = self.dice.millis(20, 400);
        self.on(pid, pause, move |world| world.connect(pid));
    }

    fn watch_link(&mut self, pid: Pid, id: LinkId) {
        let left = self.links[id.0 as usize].heard + QUIET - self.now;
        if left <= 0 {
            self.close_at_worker(id);
        } else if self.workers[&pid].link == Some(id) {
            self.on(pid, left, move |world| world.watch_link(pid, id));
        }
    }

    /// Takes a step at the master, after all that the worker sent before.
    fn upstream(&mut self, id: LinkId, step: impl FnOnce(&mut World, Pid) + 'static) {
        let Link { master, worker, up_by, .. } = self.links[id.0 as usize];
        let at = up_by.max(self.now + self.transit(worker, master));
        self.links[id.0 as usize].up_by = at;
        self.on(master, at - self.now, move |world| {
            if world.links[id.0 as usize].open_at_master {
                step(world, master);
            }
        });
    }

    fn downstream(&mut self, id: LinkId, step: impl FnOnce(&mut World, Pid) + 'static) {
        let Link { master, worker, down_by, .. } = self.links[id.0 as usize];
        let at = down_by.max(self.now + self.transit(master, worker));
        self.links[id.0 as usize].down_by = at;
        self.on(worker, at - self.now, move |world| {
            if world.workers[&worker].link == Some(id) {
                world.links[id.0 as usize].heard = world.now;
                step(world, worker);
            }
        });
    }

    pub fn send_up(&mut self, link: LinkId, message: FromWorker) {
        self.upstream(link, move |world, master| {
            trace!(
                world,
                "{} to {master}: {:?}", world.links[link.0 as usize].worker, message.kind
            );
            world.tell(master, duely_core::Input::Link { link, message });
        });
    }

    pub fn send_down(&mut self, link: LinkId, message: ToWorker) {
        if !self.links[link.0 as usize].open_at_master {
            return;
        }
        // A stream that breaks as an answer is on its way makes the worker repeat its claims.
        if self.now < self.weather.brittle_links_until && self.dice.percent(20) {
            return self.close_at_master(link);
        }
        self.downstream(link, move |world, worker| {
            trace!(
                world,
                "{} to {worker}: {:?}", world.links[link.0 as usize].master, message.kind
            );
            world.inform(worker, Input::Link(message));
        });
    }

    pub fn close_at_master(&mut self, id: LinkId) {
        let link = &mut self.links[id.0 as usize];
        if std::mem::take(&mut link.open_at_master) {
            let master = link.master;
            self.on(master, 0, move |world| world.tell(master, duely_core::Input::LinkClosed(id)));
            self.downstream(id, move |world, _| world.close_at_worker(id));
        }
    }

    pub fn close_links_of(&mut self, master: Pid) {
        for id in 0..self.links.len() {
            if self.links[id].master == master {
                self.close_at_master(LinkId(id as u64));
            }
        }
    }

    fn close_at_worker(&mut self, id: LinkId) {
        let pid = self.links[id.0 as usize].worker;
        if self.worker(pid).link.take_if(|link| *link == id).is_some() {
            trace!(self, "worker {pid} has lost its link");
            self.hang_up(id);
            self.reconnect(pid);
            self.inform(pid, Input::Unlinked);
        }
    }

    /// The worker's end is gone. The master does not always find out.
    pub fn hang_up(&mut self, id: LinkId) {
        if self.dice.percent(80) {
            self.upstream(id, move |world, _| world.close_at_master(id));
        }
    }
}
