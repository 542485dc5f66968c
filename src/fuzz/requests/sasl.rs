//! The tokens of a login. The input is a mechanism, then tokens with a newline between them.

use std::sync::LazyLock;

use crate::security::sasl::{Mechanism, Realm, Server, Step};
use crate::security::scram::Users;
use crate::security::{Principal, Secret};

/// Stands for the nonce of the server's last challenge, which no input could guess.
const NONCE: u8 = b'$';

static REALM: LazyLock<Realm> = LazyLock::new(|| {
    let mut realm = Realm::new(Mechanism::ALL.into());
    Mechanism::ALL.into_iter().for_each(|mechanism| realm.add_user(mechanism, "alice", &Secret::new("sesame")));
    realm
});

pub fn run(input: &[u8]) {
    let Some((&number, tokens)) = input.split_first() else { return };
    let mechanism = Mechanism::ALL[usize::from(number) % Mechanism::ALL.len()];
    let (mut server, mut nonce) = (Server::new(&REALM, mechanism.name()).unwrap(), Vec::new());
    for token in tokens.split(|&byte| byte == b'\n') {
        let token = token.splitn(2, |&byte| byte == NONCE).collect::<Vec<_>>().join(&nonce[..]);
        match super::in_proportion(&token, || server.step(&REALM, &Users::default(), &token)) {
            Ok(Step::Challenge(text)) => nonce = text[2..].iter().copied().take_while(|&byte| byte != b',').collect(),
            Ok(Step::Done { principal, .. }) => {
                assert!(mechanism == Mechanism::Plain && token.ends_with(b"\0alice\0sesame"), "it got in unproven");
                assert_eq!(principal, Principal::user("alice"));
            }
            Err(_) => {}
        }
    }
}

pub fn seeds() -> Vec<Vec<u8>> {
    let seeds = [
        "\0alice\0alice\0sesame".into(),
        format!("\x01n,,n=alice,r=abc\nc=biws,r=$,p={}=", "A".repeat(43)),
        format!("\x02n,,n=alice,r=abc\nc=biws,r=$,p={}==", "A".repeat(86)),
        "\x01y,a=b=2C=3D,n=b=2C=3D,r=abc,tokenauth=true".into(),
    ];
    seeds.map(String::into_bytes).into()
}
