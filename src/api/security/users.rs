//! Describe- and AlterUserScramCredentials. Clients send passwords already salted, so nothing here runs PBKDF2.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;

use kafka_protocol::ResponseError::{
    DuplicateResource, InvalidRequest, ResourceNotFound, UnacceptableCredential, UnsupportedSaslMechanism,
};
use kafka_protocol::messages::alter_user_scram_credentials_request::ScramCredentialUpsertion;
use kafka_protocol::messages::alter_user_scram_credentials_response::AlterUserScramCredentialsResult;
use kafka_protocol::messages::describe_user_scram_credentials_response::{
    CredentialInfo, DescribeUserScramCredentialsResult,
};
use kafka_protocol::messages::{
    AlterUserScramCredentialsRequest, AlterUserScramCredentialsResponse, DescribeUserScramCredentialsRequest,
    DescribeUserScramCredentialsResponse,
};

use super::MAX_CHANGES;
use crate::api::admin::batch::change_each;
use crate::api::admin::wire::{error_code, error_message, text};
use crate::api::handler::{Context, Handler};
use crate::cluster::{Refusal, UserChange};
use crate::security::Secret;
use crate::security::scram::{Credential, Hash, ITERATIONS};

const NAME_BYTES: RangeInclusive<usize> = 1..=255;
const SALT_BYTES: RangeInclusive<usize> = 1..=256;

impl Handler for DescribeUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> DescribeUserScramCredentialsResponse {
        let (image, mut mentions) = (cx.image(), BTreeMap::<&str, usize>::new());
        self.users.iter().flatten().for_each(|user| *mentions.entry(&user.name).or_default() += 1);
        if mentions.is_empty() {
            mentions.extend(image.users().iter().map(|(name, _)| (name, 1)));
        }
        let results = mentions.into_iter().map(|(name, mentions)| {
            let found = match image.users().credentials(name) {
                _ if mentions > 1 => Err(Refusal::new(DuplicateResource, "The request names the user twice.")),
                [] => Err(Refusal::new(ResourceNotFound, "The user has no SCRAM credential.")),
                credentials => Ok(credentials),
            };
            let infos = found.iter().copied().flatten().map(|credential| {
                let info = CredentialInfo::default().with_mechanism(credential.hash.code());
                info.with_iterations(credential.iterations as i32)
            });
            DescribeUserScramCredentialsResult::default()
                .with_user(text(name))
                .with_credential_infos(infos.collect())
                .with_error_code(error_code(&found))
                .with_error_message(error_message(&found))
        });
        DescribeUserScramCredentialsResponse::default().with_error_message(None).with_results(results.collect())
    }
}

impl Handler for AlterUserScramCredentialsRequest {
    const VERSIONS: RangeInclusive<i16> = 0..=0;

    async fn handle(self, cx: &Context) -> AlterUserScramCredentialsResponse {
        let is_too_large = self.deletions.len() + self.upsertions.len() > MAX_CHANGES;
        let deletions = self.deletions.iter().map(|it| (&it.name, it.mechanism, None));
        let upsertions = self.upsertions.iter().map(|it| (&it.name, it.mechanism, Some(it)));
        let changes = deletions.chain(upsertions).map(|(name, mechanism, upsertion)| match is_too_large {
            true => (name, Err(super::too_many_changes())),
            false => (name, change(name, mechanism, upsertion)),
        });
        let results = change_each(changes, async |changes| cx.controller().alter_users(changes).await).await;
        let results = results.into_iter().map(|(name, result)| {
            // Only a repeated name gives that code here, and this request has one of its own for it.
            let is_repeated = error_code(&result) == InvalidRequest.code();
            AlterUserScramCredentialsResult::default()
                .with_user(name.clone())
                .with_error_code(if is_repeated { DuplicateResource.code() } else { error_code(&result) })
                .with_error_message(error_message(&result))
        });
        AlterUserScramCredentialsResponse::default().with_results(results.collect())
    }
}

fn change(name: &str, mechanism: i8, upsertion: Option<&ScramCredentialUpsertion>) -> Result<UserChange, Refusal> {
    if !NAME_BYTES.contains(&name.len()) {
        return Err(Refusal::new(UnacceptableCredential, "A user's name must have 1 to 255 bytes."));
    }
    let unknown = || Refusal::new(UnsupportedSaslMechanism, format!("There is no SCRAM mechanism {mechanism}."));
    let hash = Hash::from_wire(mechanism).ok_or_else(unknown)?;
    let credential = upsertion.map(|upsertion| credential(hash, upsertion)).transpose();
    let credential = credential.map_err(|problem| Refusal::new(UnacceptableCredential, problem))?;
    Ok(UserChange { name: name.into(), hash, credential })
}

fn credential(hash: Hash, upsertion: &ScramCredentialUpsertion) -> Result<Credential, &'static str> {
    let ScramCredentialUpsertion { iterations, salt, salted_password, .. } = upsertion;
    let iterations = u32::try_from(*iterations).ok().filter(|count| ITERATIONS.contains(count));
    let iterations = iterations.ok_or("The iterations must number from 4096 to 16384.")?;
    if !SALT_BYTES.contains(&salt.len()) {
        return Err("The salt must have 1 to 256 bytes.");
    }
    if salted_password.len() != hash.bytes() {
        return Err("The salted password is not as long as the mechanism's hash.");
    }
    Ok(Credential::new(hash, salt.to_vec(), iterations, &Secret::new(&salted_password[..])))
}
