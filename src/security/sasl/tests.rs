use super::jaas::Entry;
use super::*;
use crate::security::scram::{Credential, Users};
use crate::security::{Principal, Secret};

const NAME: &str = "a,l=2Cice";
const SCRAM: Mechanism = Mechanism::Scram(Hash::Sha256);

fn realm() -> Realm {
    let mut realm = Realm::new(Mechanism::ALL.into());
    Mechanism::ALL.into_iter().for_each(|mechanism| realm.add_user(mechanism, NAME, &Secret::new("sésame")));
    realm
}

fn login(mechanism: Mechanism, user: &str, password: &str) -> Login {
    Login { mechanism, user: user.into(), password: Secret::new(password) }
}

fn log_in(realm: &Realm, stored: &Users, login: &Login) -> Result<Principal, Failure> {
    let (mut server, (mut client, mut token)) =
        (Server::new(realm, login.mechanism.name()).unwrap(), Client::start(login));
    loop {
        match server.step(realm, stored, &token)? {
            Step::Challenge(challenge) => token = client.step(&challenge).unwrap().unwrap(),
            Step::Done { principal, reply } => {
                assert_eq!(client.step(&reply), Ok(None));
                assert!(server.step(realm, stored, &token).is_err());
                return Ok(principal);
            }
        }
    }
}

#[test]
fn only_the_right_password_gets_in_and_an_unknown_user_fails_alike() {
    let (realm, stored) = (realm(), Users::default());
    for mechanism in Mechanism::ALL {
        assert_eq!(log_in(&realm, &stored, &login(mechanism, NAME, "sésame")), Ok(Principal::user(NAME)));
        for (user, password) in [(NAME, "sesame"), (NAME, ""), ("bob", "sésame"), ("bob", "")] {
            let failure = log_in(&realm, &stored, &login(mechanism, user, password));
            assert_eq!(failure, Err(Failure::Credentials { user: user.into() }));
        }
    }
}

#[test]
fn a_stored_credential_replaces_the_one_from_the_settings() {
    let (realm, mut stored) = (realm(), Users::default());
    stored.set(NAME, vec![Credential::from_password(Hash::Sha256, b"new")]);
    assert!(log_in(&realm, &stored, &login(SCRAM, NAME, "new")).is_ok());
    assert!(log_in(&realm, &stored, &login(SCRAM, NAME, "sésame")).is_err());
    assert_eq!(stored.decoy("bob", Hash::Sha256), stored.decoy("bob", Hash::Sha256));
    assert_ne!(stored.decoy("bob", Hash::Sha256).salt, stored.decoy("eve", Hash::Sha256).salt);
}

#[test]
fn the_client_computes_the_example_of_rfc_7677() {
    let nonce = "rOprNGfwEbeRWgbNEkqO%hvYDpWUa2RaTCAfuxFIlj)hNlF$k0";
    let proven = || {
        let (mut client, _) = Client::start_with_nonce(&login(SCRAM, "user", "pencil"), nonce[..20].into());
        let proof = client.step(format!("r={nonce},s=W22ZaJ0SNY7soEsUEjb6gQ==,i=4096").as_bytes());
        assert_eq!(proof, Ok(Some(format!("c=biws,r={nonce},p=dHzbZapWIk4jUhN+Ute9ytag9zjfMHgsqmmiz7AndVQ=").into())));
        client
    };
    assert_eq!(proven().step(b"v=6rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Ok(None));
    assert_eq!(proven().step(b"v=7rriTRBi23WpRR/wtup+mMhUZUn/dB5nLTJRsjl95G4="), Err(BadServer::Unproven));
}

#[test]
fn a_proof_is_of_no_use_in_another_exchange() {
    let (realm, stored) = (realm(), Users::default());
    let (mut client, first) = Client::start(&login(SCRAM, NAME, "sésame"));
    let [mut one, mut other] = [(); 2].map(|()| Server::new(&realm, SCRAM.name()).unwrap());
    let Ok(Step::Challenge(challenge)) = one.step(&realm, &stored, &first) else { panic!("no challenge") };
    assert!(other.step(&realm, &stored, &first).is_ok());
    assert!(other.step(&realm, &stored, &client.step(&challenge).unwrap().unwrap()).is_err());
}

#[test]
fn bad_first_messages_are_refused() {
    let realm = realm();
    for (mechanism, message, failure) in [
        (Mechanism::Plain, "", Failure::Malformed(Mechanism::Plain)),
        (Mechanism::Plain, "\0a\0b\0c", Failure::Malformed(Mechanism::Plain)),
        (Mechanism::Plain, "root\0a\0b", Failure::Impersonation),
        (SCRAM, "p=tls-unique,,n=a,r=x", Failure::Malformed(SCRAM)),
        (SCRAM, "n,,n=a=,r=x", Failure::Malformed(SCRAM)),
        (SCRAM, "n,,n=a,r=", Failure::Malformed(SCRAM)),
        (SCRAM, "n,a=root,n=a,r=x", Failure::Impersonation),
        (SCRAM, "n,,n=a,r=x,tokenauth=true", Failure::DelegationToken),
    ] {
        let step = Server::new(&realm, mechanism.name()).unwrap().step(&realm, &Users::default(), message.as_bytes());
        assert_eq!(step.err(), Some(failure), "{message:?}");
    }
}

#[test]
fn jaas_options_are_read_in_every_spelling() {
    let text =
        r#"a.B /* c */ Required user_a = "x;\"y" 'user_b@c'='//\101\\' user_d=1e-3 username=u password="p" ; // e"#;
    let entry = Entry::parse(text).unwrap();
    let users: Vec<_> = entry.users().map(|(name, password)| (name, password.expose())).collect();
    assert_eq!(users, [("a", &b"x;\"y"[..]), ("b@c", b"//A\\"), ("d", b"1e-3")]);
    assert_eq!(entry.login(SCRAM), Some(login(SCRAM, "u", "p")));
    assert!(entry.check_module().is_err());
}

#[test]
fn jaas_errors_name_the_cause_and_never_the_text() {
    for (text, cause) in [
        ("M user_a=\"hush\";", "the word required"),
        ("\"M required user_a='hush';\"", "leave out the quotes"),
        ("M required user_a=\"hush\"", "must end with ;"),
        ("M required user_a=\"hush;", "not closed"),
        ("M required user_a=open hush;", "option 2"),
        ("M required user_a=“hush”;", "character 19 is a typographic"),
        ("M required user_a=hush!;", "character 23"),
        ("M required; user_a=\"hush\";", "only one"),
    ] {
        let error = Entry::parse(text).unwrap_err();
        assert!(error.contains(cause) && !error.contains("hush"), "{text}: {error}");
    }
}
