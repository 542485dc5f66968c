//! Listing, describing and deleting groups.

use kafka_protocol::ResponseError;
use kafka_protocol::messages::list_groups_response::ListedGroup;
use kafka_protocol::messages::{GroupId, consumer_group_describe_response, describe_groups_response};

use super::coordinator::Groups;
use super::state::{CONSUMER_PROTOCOL_TYPE, Membership};
use super::{Refusal, check_group_id};

impl Groups {
    pub fn list(&self) -> Vec<ListedGroup> {
        let listed = self.groups.iter().map(|(id, group)| {
            let (kind, state, protocol_type) = match &group.membership {
                Membership::Classic(group) => ("classic", group.state_name(), group.protocol_type.wire()),
                Membership::Consumer(group) => ("consumer", group.state_name(), CONSUMER_PROTOCOL_TYPE.into()),
            };
            ListedGroup::default()
                .with_group_id(GroupId(id.wire()))
                .with_group_type(kind.into())
                .with_group_state(state.into())
                .with_protocol_type(protocol_type)
        });
        listed.collect()
    }

    pub fn describe_classic(&self, id: &str) -> Result<describe_groups_response::DescribedGroup, Refusal> {
        match self.membership(id)? {
            Membership::Classic(group) => Ok(group.describe()),
            Membership::Consumer(_) => Err(Refusal::not_found(format!("Group {id} is not a classic group."))),
        }
    }

    pub fn describe_consumer(&self, id: &str) -> Result<consumer_group_describe_response::DescribedGroup, Refusal> {
        check_group_id(id)?;
        match self.membership(id)? {
            Membership::Consumer(group) => Ok(group.describe(&self.env)),
            Membership::Classic(_) => Err(Refusal::not_found(format!("Group {id} is not a consumer group."))),
        }
    }

    pub fn delete(&mut self, id: &str) -> Result<(), ResponseError> {
        let group = self.groups.get_mut(id).ok_or(ResponseError::GroupIdNotFound)?;
        if !group.is_empty() {
            return Err(ResponseError::NonEmptyGroup);
        }
        group.erase(&mut self.env);
        self.groups.remove(id);
        Ok(())
    }

    fn membership(&self, id: &str) -> Result<&Membership, Refusal> {
        let group = self.groups.get(id).ok_or_else(|| Refusal::not_found(format!("Group {id} not found.")))?;
        Ok(&group.membership)
    }
}
