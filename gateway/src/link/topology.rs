//! Following Sentinel or Cluster, so that two nodes never use two purge logs at once.
//!
//! A primary that was replaced can go on answering for many seconds. So a node trusts one for only
//! a lease after a majority last named it, and waits a lease before it trusts another.

use std::sync::Arc;
use std::time::Duration;

use arc_swap::ArcSwapOption;
use foldhash::{HashMap, HashSet};
use tokio::sync::{mpsc, watch};
use tokio_util::task::AbortOnDropHandle;

use super::quorum::Testimonies;
use super::witness::{self, Report};
use super::{Address, Deployment, Discovery, Layout, Link, LinkError, Push, Server};
use crate::clock::{Deadline, Moment};
use crate::coherence::LEASE;

pub struct Topology {
    deployment: Arc<Deployment>,
    layout: watch::Sender<Layout>,
    tenure: ArcSwapOption<Tenure>,
}

/// The time in which one primary holds the only purge log that any node uses.
pub struct Tenure {
    pub primary: Address,
    begins: Moment,
    pub ends: Deadline,
}

/// The task that hears the witnesses.
struct Inquiry {
    topology: Arc<Topology>,
    log_tag: String,
    /// Those in the config.
    listed: Vec<Server>,
    sentinels: Vec<Address>,
    witnesses: HashMap<Address, AbortOnDropHandle<()>>,
    testimonies: Testimonies,
    reports: (mpsc::Sender<Report>, mpsc::Receiver<Report>),
}

impl Topology {
    /// Returns once the first try to find the primaries has ended. Servers that are down are no
    /// error. `log_tag` is the hash tag of the purge log's keys.
    pub async fn discover(deployment: Deployment, log_tag: &str) -> Result<Arc<Self>, LinkError> {
        let topology = Arc::new(Self {
            deployment: Arc::new(deployment),
            layout: watch::Sender::default(),
            tenure: ArcSwapOption::empty(),
        });
        let (listed, sentinels) = match &topology.deployment.discovery {
            Discovery::Sentinel { sentinels, .. } => {
                (sentinels.clone(), sentinels.iter().map(Server::address).collect())
            }
            Discovery::Cluster { seeds } => (seeds.clone(), Vec::new()),
            Discovery::None => {
                let only = topology.deployment.server.address();
                topology.appoint(&only, Moment::default(), Moment::default() + Duration::MAX);
                topology.layout.send_replace(Layout::single(only));
                return Ok(topology);
            }
        };
        let mut inquiry = Inquiry {
            topology: topology.clone(),
            log_tag: log_tag.to_owned(),
            listed,
            sentinels,
            witnesses: HashMap::default(),
            testimonies: Testimonies::default(),
            reports: mpsc::channel(64),
        };
        inquiry.hear_everyone().await?;
        tokio::spawn(async move {
            loop {
                inquiry.hear_one().await;
            }
        });
        Ok(topology)
    }

    pub fn layouts(&self) -> watch::Receiver<Layout> {
        self.layout.subscribe()
    }

    /// Waits for the present tenure to begin.
    pub async fn tenure(&self) -> Result<Arc<Tenure>, LinkError> {
        let tenure = self.running_tenure().ok_or(LinkError::NoMajority)?;
        tokio::time::sleep(tenure.begins.since(Moment::now())).await;
        Ok(tenure)
    }

    /// A link with client tracking turned on.
    pub async fn open(
        &self,
        primary: &Address,
        on_push: impl Fn(Push<'_>) + Send + Sync + 'static,
    ) -> Result<Link, LinkError> {
        let Deployment { server, discovery } = &*self.deployment;
        let mut link = Link::open(&server.at(primary), discovery.mode(), on_push).await?;
        link.track().await?;
        Ok(link)
    }

    fn running_tenure(&self) -> Option<Arc<Tenure>> {
        self.tenure.load_full().filter(|tenure| tenure.ends.is_ahead_of(Moment::now()))
    }

    fn appoint(&self, primary: &Address, begins: Moment, ends: Moment) {
        let tenure = Tenure { primary: primary.clone(), begins, ends: Deadline::default() };
        tenure.ends.set(ends);
        if let Some(earlier) = self.tenure.swap(Some(Arc::new(tenure))) {
            earlier.ends.end();
        }
    }
}

impl Inquiry {
    /// Until a majority agrees, or every witness has had its say.
    async fn hear_everyone(&mut self) -> Result<(), LinkError> {
        let (mut heard, mut refusal) = (HashSet::default(), None);
        self.summon();
        while self.topology.running_tenure().is_none() {
            if self.witnesses.keys().all(|witness| heard.contains(witness)) {
                return refusal.map_or(Ok(()), Err);
            }
            if let Some((witness, error)) = self.hear_one().await {
                heard.insert(witness);
                refusal = error.filter(|error| matches!(error, LinkError::Refused(_))).or(refusal);
            }
        }
        Ok(())
    }

    async fn hear_one(&mut self) -> Option<(Address, Option<LinkError>)> {
        let (witness, heard) = self.reports.1.recv().await?;
        let noted = heard.map(|testimony| {
            self.testimonies.0.insert(witness.clone(), testimony);
            self.weigh(&witness);
        });
        self.summon();
        Some((witness, noted.err()))
    }

    fn weigh(&self, witness: &Address) {
        let (topology, now) = (&self.topology, Moment::now());
        let agreement = self.testimonies.agreement_with(witness, &self.sentinels, &self.log_tag);
        let Some(agreed) = agreement.filter(|agreed| now < agreed.as_of + LEASE) else { return };
        let ends = agreed.as_of + LEASE;
        match topology.running_tenure() {
            Some(tenure) if tenure.primary == *agreed.primary => tenure.ends.set(ends),
            // Also after a lapse, as others may have used another primary meanwhile.
            _ => {
                tracing::info!(primary = %agreed.primary, "found the Redis that holds the purge log");
                topology.appoint(agreed.primary, now + LEASE, ends);
            }
        }
        if *topology.layout.borrow() != *agreed.layout {
            topology.layout.send_replace(agreed.layout.clone());
        }
    }

    /// In a cluster the primaries are asked or, while they do not agree, every server known.
    fn summon(&mut self) {
        let deployment = &self.topology.deployment;
        let listed = self.listed.iter().map(Server::address);
        let wanted: HashSet<Address> = match self.topology.running_tenure() {
            _ if !self.sentinels.is_empty() => listed.collect(),
            Some(_) => self.topology.layout.borrow().primaries.iter().cloned().collect(),
            None => listed.chain(self.testimonies.servers_named().cloned()).collect(),
        };
        self.testimonies.0.retain(|witness, _| wanted.contains(witness));
        self.witnesses.retain(|witness, _| wanted.contains(witness));
        for witness in wanted {
            self.witnesses.entry(witness).or_insert_with_key(|witness| {
                let listed = self.listed.iter().find(|server| server.address() == *witness);
                let server = listed.cloned().unwrap_or_else(|| deployment.server.at(witness));
                let asking = witness::question(deployment.clone(), server, self.reports.0.clone());
                AbortOnDropHandle::new(tokio::spawn(asking))
            });
        }
    }
}
