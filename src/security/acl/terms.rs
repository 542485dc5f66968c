//! The words of an ACL, with the protocol's numbers. Records number them by position, so add new ones at the end.

use std::fmt;
use std::ops::BitOr;

use serde::{Deserialize, Serialize};

macro_rules! terms {
    ($name:ident { $($variant:ident = $code:literal),+ $(,)? }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        pub enum $name {
            $($variant = $code),+
        }

        impl $name {
            pub const VALUES: &[Self] = &[$(Self::$variant),+];

            pub fn from_wire(code: i8) -> Option<Self> {
                Self::VALUES.iter().copied().find(|&value| value as i8 == code)
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                fmt::Debug::fmt(self, f)
            }
        }
    };
}

terms!(ResourceType { Topic = 2, Group = 3, Cluster = 4, TransactionalId = 5, DelegationToken = 6, User = 7 });
terms!(Pattern { Literal = 3, Prefixed = 4 });
terms!(Permission { Deny = 2, Allow = 3 });
terms!(Operation {
    All = 2,
    Read = 3,
    Write = 4,
    Create = 5,
    Delete = 6,
    Alter = 7,
    Describe = 8,
    ClusterAction = 9,
    DescribeConfigs = 10,
    AlterConfigs = 11,
    IdempotentWrite = 12,
    CreateTokens = 13,
    DescribeTokens = 14,
    TwoPhaseCommit = 15,
});

impl ResourceType {
    /// The operations that mean something for it.
    pub fn operations(self) -> Operations {
        use Operation::*;
        Operations::of(match self {
            Self::Topic => &[Read, Write, Create, Delete, Alter, Describe, DescribeConfigs, AlterConfigs],
            Self::Group => &[Read, Delete, Describe, DescribeConfigs, AlterConfigs],
            Self::Cluster => &[Create, Alter, Describe, ClusterAction, DescribeConfigs, AlterConfigs, IdempotentWrite],
            Self::TransactionalId => &[Write, Describe, TwoPhaseCommit],
            Self::DelegationToken => &[Describe],
            Self::User => &[CreateTokens, DescribeTokens],
        })
    }
}

/// A set, with the bits of a response's "authorized operations".
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Operations(u16);

impl Operations {
    pub const EVERY: Self = Self(u16::MAX);

    pub fn of(operations: &[Operation]) -> Self {
        Self(operations.iter().fold(0, |bits, &operation| bits | 1 << operation as u16))
    }

    pub fn has(self, operation: Operation) -> bool {
        self.0 & 1 << operation as u16 != 0
    }

    pub fn without(self, other: Self) -> Self {
        Self(self.0 & !other.0)
    }

    pub fn bits_for(self, kind: ResourceType) -> i32 {
        (self.0 & kind.operations().0).into()
    }
}

impl BitOr for Operations {
    type Output = Self;

    fn bitor(self, other: Self) -> Self {
        Self(self.0 | other.0)
    }
}
