//! Delivers the alerts that the store has queued.
//!
//! Each channel gets its messages one at a time and in order, so a recovery never overtakes its difference. A lock in
//! the state folder keeps two processes from sending the same one. A crash between sending a message and noting that
//! sends it again: delivery is at least once.

mod email;
mod policy;
mod services;
mod web;

use std::collections::{BTreeMap, HashSet};
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use jiff::Timestamp;
use policy::Failure;
use rowcall_common::alert::{Delivery, DeliveryState};
use rowcall_common::config::Channel;
use rowcall_common::{Code, Result};

use crate::notice::Notice;
use crate::store::{Fate, Head};
use crate::{Coordinator, hook};

/// Another process may have queued an alert, so the store is asked.
const LOOK_EVERY: Duration = Duration::from_millis(200);
const AFTER_TROUBLE: Duration = Duration::from_secs(5);

impl Coordinator {
    /// The alerts of all of the job's runs, oldest first.
    pub async fn deliveries(&self, job: &str) -> Result<Vec<Delivery>> {
        self.read_job(job, |_, store, key| store.deliveries(key)).await
    }

    /// For an embedded coordinator, once it has run a job that has alerts. It delivers those and any that are left from
    /// before, and returns those of the run that did not arrive. It begins no attempt after `patience`.
    pub async fn deliver_alerts(&self, patience: Duration, stop: impl Future<Output = ()>) -> Result<Vec<Delivery>> {
        let Some(key) = self.dispatcher.call(|dispatcher| Ok(dispatcher.announced)).await? else {
            return Ok(Vec::new());
        };
        tokio::select! {
            delivered = self.deliver(Timestamp::now().checked_add(patience).ok()) => delivered?,
            () = stop => {}
        }
        let (run, mut deliveries) =
            self.read(move |_, store| Ok((store.job(key)?.run, store.deliveries(key)?))).await?;
        deliveries.retain(|delivery| delivery.run == run as u64 && delivery.state != DeliveryState::Delivered);
        Ok(deliveries)
    }

    pub(crate) async fn deliver_for_ever(self) {
        while let Err(error) = self.deliver(None).await {
            tracing::warn!("cannot deliver alerts: {error}");
            tokio::time::sleep(AFTER_TROUBLE).await;
        }
    }

    /// The file, and its channels unless it is wrong.
    pub(crate) async fn channels(&self) -> Result<(String, Option<BTreeMap<String, Channel>>)> {
        let asking = self.dispatcher.call(|dispatcher| {
            let config = dispatcher.registry().config;
            Ok((config.identity(), config.contents().ok().map(|config| config.channels.clone())))
        });
        asking.await
    }

    /// Returns once no more attempts can begin before the `horizon`, and so never without one.
    async fn deliver(&self, horizon: Option<Timestamp>) -> Result<()> {
        let (file, _) = self.channels().await?;
        let (mut attempts, mut busy) = (FuturesUnordered::new(), HashSet::new());
        loop {
            let mut heads = self.heads(&file).await?;
            heads.retain(|head| horizon.is_none_or(|horizon| head.due.max(Timestamp::now()) <= horizon));
            if horizon.is_some() && heads.is_empty() && busy.is_empty() {
                return Ok(());
            }
            for Head { channel, due, .. } in heads {
                if due <= Timestamp::now() && busy.insert(channel.clone()) {
                    attempts.push(async move { self.attempt(&channel).await.map(|()| channel) });
                }
            }
            tokio::select! {
                Some(channel) = attempts.next() => drop(busy.remove(&channel?)),
                () = tokio::time::sleep(LOOK_EVERY) => {}
            }
        }
    }

    async fn heads(&self, file: &str) -> Result<Vec<Head>> {
        let file = file.to_owned();
        self.read(move |_, store| store.delivery_heads(&file)).await
    }

    /// Sends the channel's oldest message, if it is still due and no other process is at it.
    async fn attempt(&self, name: &str) -> Result<()> {
        let (file, channels) = self.channels().await?;
        let (Some(mut channels), Some(_alone)) = (channels, self.folder.lock_named("channel", &file, name)?) else {
            tokio::time::sleep(LOOK_EVERY).await;
            return Ok(());
        };
        let is_next = |head: &Head| head.channel == name && head.due <= Timestamp::now();
        let Some(head) = self.heads(&file).await?.into_iter().find(is_next) else { return Ok(()) };
        let (key, channel) = (head.key, channels.remove(name));
        if let Some(channel) = &channel {
            tokio::time::sleep(policy::pause(channel, head.channel_tried, Timestamp::now())).await;
        }
        let begun = self.dispatcher.call(move |dispatcher| dispatcher.store.begin_attempt(key, Timestamp::now()));
        let Some(notice) = begun.await? else { return Ok(()) };

        let sent = send(channel.as_ref(), &notice).await;
        let now = Timestamp::now();
        let fate = policy::fate(sent, head.attempts + 1, head.queued, now);
        let job = &notice.job;
        match &fate {
            Fate::Delivered => tracing::info!(job, channel = name, "alert delivered"),
            Fate::Retry { error, .. } => tracing::warn!(job, channel = name, "alert will be tried again: {error}"),
            Fate::Failed { error } => tracing::warn!(job, channel = name, "alert not delivered: {error}"),
        }
        self.dispatcher.call(move |dispatcher| dispatcher.store.end_attempt(key, &fate, now)).await
    }
}

/// Refuses what is wrong whatever the secrets hold.
pub(crate) fn check_channel(channel: &Channel) -> Result<()> {
    match channel {
        Channel::Email(channel) => email::check(channel),
        Channel::Web(_) | Channel::Command(_) => Ok(()),
    }
}

async fn send(channel: Option<&Channel>, notice: &Notice) -> Result<(), Failure> {
    match channel {
        Some(Channel::Web(channel)) => web::send(channel, notice).await,
        Some(Channel::Email(channel)) => email::send(channel, notice).await,
        Some(Channel::Command(command)) => {
            hook::notify(command, notice.document().into_bytes()).await.map_err(|error| match error.code {
                Code::Invalid => Failure::lasting(error),
                _ => Failure::doubtful(error),
            })
        }
        None => Err(Failure::lasting("rowcall.yaml no longer has this channel")),
    }
}
