//! Moves an actor's clock on, and books the time to its rank.

use super::state::{Engine, Role};
use crate::prediction::{Activity, Span};
use crate::units::Time;

impl Engine<'_> {
    /// Lets an actor's time pass while its processor is free.
    pub(super) fn pass_until(&mut self, id: u32, activity: Activity, end: Time) {
        let actor = &mut self.actors[id];
        if actor.role == Role::Rank {
            self.book(id, activity, end);
        } else {
            actor.at.time = actor.at.time.max(end);
        }
    }

    /// Keeps an actor's processor busy for `length`, and for the interruptions that fall in it.
    pub(super) fn work(&mut self, id: u32, activity: Activity, mut length: Time) {
        if length == Time::ZERO {
            return;
        }
        let actor = &mut self.actors[id];
        if let Some(noise) = self.machine.noise {
            length += noise.delay(actor.at.rank, actor.at.time, length);
        }
        if activity == Activity::Compute {
            actor.at.compute += length;
        }
        if let Role::Operating(_) = actor.role {
            let free = &mut self.ranks[actor.at.rank as usize].processor_free;
            actor.at.time = actor.at.time.max(*free);
            *free = actor.at.time + length;
        }
        let end = actor.at.time + length;
        match actor.role {
            Role::Background(_) => actor.at.time = end,
            _ => self.book(id, activity, end),
        }
    }

    fn book(&mut self, id: u32, activity: Activity, end: Time) {
        let actor = &mut self.actors[id];
        let start = actor.at.time;
        if end <= start {
            return;
        }
        actor.at.time = end;
        let rank = actor.at.rank;
        self.ranks[rank as usize].split.0[activity as usize] += end - start;
        if activity != Activity::Compute {
            self.seconds_in_call[actor.call as usize] += (end - start).seconds();
        }
        if rank < self.options.timeline_ranks {
            self.spans.push(Span { rank, activity, call: actor.call, start, end });
        }
    }
}
