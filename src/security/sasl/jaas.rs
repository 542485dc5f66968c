//! The value of `sasl.jaas.config`: `MODULE FLAG NAME="VALUE" ...;`. No error repeats any of it, as it holds passwords.

use std::collections::BTreeMap;
use std::iter::Peekable;
use std::str::Chars;

use super::{Login, Mechanism};
use crate::security::Secret;

const FLAGS: [&str; 4] = ["required", "requisite", "sufficient", "optional"];
const USER_PREFIX: &str = "user_";

#[derive(Debug)]
pub struct Entry {
    module: String,
    options: BTreeMap<String, Secret>,
}

#[derive(PartialEq)]
enum Token {
    Word(String),
    Quoted(String),
    Equals,
    Semicolon,
}

impl Entry {
    pub fn parse(text: &str) -> Result<Self, String> {
        let mut tokens = tokens(text)?.into_iter();
        let module = match (tokens.next(), tokens.next()) {
            (Some(Token::Word(module)), Some(Token::Word(flag))) if FLAGS.contains(&&*flag.to_lowercase()) => module,
            (Some(Token::Quoted(_)), _) => return Err("leave out the quotes around the whole value".into()),
            _ => return Err("it must start with the login module's class and the word required".into()),
        };
        let mut options = BTreeMap::new();
        for number in 1.. {
            match (tokens.next(), tokens.next(), tokens.next()) {
                (Some(Token::Semicolon), None, _) => break,
                (Some(Token::Semicolon), ..) => {
                    return Err("only one login module is allowed, so ; must be last".into());
                }
                (None, ..) => return Err("it must end with ; and each line before the last with \\".into()),
                (
                    Some(Token::Word(name) | Token::Quoted(name)),
                    Some(Token::Equals),
                    Some(Token::Word(value) | Token::Quoted(value)),
                ) => drop(options.insert(name, Secret::new(value))),
                _ => return Err(format!("option {number} is not NAME=\"VALUE\"")),
            }
        }
        Ok(Self { module, options })
    }

    /// Kafka lets either module serve either mechanism, but any other would check passwords in a way of its own.
    pub fn check_module(&self) -> Result<(), String> {
        match self.module.strip_prefix("org.apache.kafka.common.security.") {
            Some("plain.PlainLoginModule" | "scram.ScramLoginModule") => Ok(()),
            _ => Err("the login module must be org.apache.kafka.common.security.plain.PlainLoginModule or \
                      org.apache.kafka.common.security.scram.ScramLoginModule"
                .into()),
        }
    }

    /// The options `user_NAME="PASSWORD"`.
    pub fn users(&self) -> impl Iterator<Item = (&str, &Secret)> {
        self.options.iter().filter_map(|(name, password)| Some((name.strip_prefix(USER_PREFIX)?, password)))
    }

    pub fn check_for_broker(&self) -> Result<(), String> {
        self.check_module()?;
        let texts = || self.options.values().map(Secret::expose);
        if self.users().any(|(name, password)| name.is_empty() || password.expose().is_empty()) {
            Err("a user's name or password is empty".into())
        } else if texts().any(|text| text.starts_with(b"${") && text.ends_with(b"}")) {
            // Or the name of the variable would be the password.
            Err("variables and config providers are not expanded; write the password itself".into())
        } else {
            Ok(())
        }
    }

    /// The options `username` and `password`.
    pub fn login(&self, mechanism: Mechanism) -> Option<Login> {
        let user = String::from_utf8_lossy(self.options.get("username")?.expose()).into();
        Some(Login { mechanism, user, password: self.options.get("password")?.clone() })
    }
}

fn tokens(text: &str) -> Result<Vec<Token>, String> {
    let is_word = |c: &char| c.is_alphanumeric() || "._-$".contains(*c);
    let (mut chars, mut tokens) = (text.chars().peekable(), Vec::new());
    while let Some(next) = chars.next() {
        let place = |chars: Peekable<Chars>| text.chars().count() - chars.count();
        match next {
            '=' => tokens.push(Token::Equals),
            ';' => tokens.push(Token::Semicolon),
            '"' | '\'' => tokens.push(Token::Quoted(quoted(&mut chars, next).ok_or("a quote is not closed")?)),
            '/' if chars.next_if_eq(&'/').is_some() => while chars.next_if(|&c| c != '\n').is_some() {},
            '/' if chars.next_if_eq(&'*').is_some() => {
                while chars.next().ok_or("a comment is not closed")? != '*' || chars.next_if_eq(&'/').is_none() {}
            }
            '“' | '”' | '„' | '‘' | '’' => {
                return Err(format!("character {} is a typographic quote; write \" instead", place(chars)));
            }
            _ if next.is_whitespace() => {}
            _ if is_word(&next) => {
                let rest = std::iter::from_fn(|| chars.next_if(is_word));
                tokens.push(Token::Word([next].into_iter().chain(rest).collect()));
            }
            _ => return Err(format!("character {} is allowed only inside double quotes", place(chars))),
        }
    }
    Ok(tokens)
}

/// With the escapes of Java's `StreamTokenizer`, so that a password means what it means to Kafka.
fn quoted(chars: &mut Peekable<Chars>, quote: char) -> Option<String> {
    let mut text = String::new();
    loop {
        text.push(match chars.next()? {
            '\n' | '\r' => return None,
            '\\' => match chars.next()? {
                'a' => '\x07',
                'b' => '\x08',
                'f' => '\x0c',
                'n' => '\n',
                'r' => '\r',
                't' => '\t',
                'v' => '\x0b',
                first @ '0'..='7' => {
                    let more = std::iter::from_fn(|| chars.next_if(|c| c.is_digit(8)));
                    let digits = [first].into_iter().chain(more.take(if first <= '3' { 2 } else { 1 }));
                    u8::from_str_radix(&digits.collect::<String>(), 8).ok()?.into()
                }
                other => other,
            },
            end if end == quote => return Some(text),
            other => other,
        });
    }
}
